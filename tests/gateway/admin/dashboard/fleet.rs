//! Two gateways on one Redis, and a page behind a proxy.

use serde_json::json;
use tokio::process::Child;

use super::*;
use crate::proxy::kit::serve;

/// It serves the admin listener with TLS, under `/ops/gateway/`.
struct Proxy {
    url: String,
    folder: Folder,
    _nginx: Child,
}

impl Proxy {
    async fn in_front_of(gateway: &Gateway) -> Self {
        let (folder, port) = (Folder::new(), free_port());
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        folder.write("a.pem", made.cert.pem() + &made.signing_key.serialize_pem());
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        let server = format!(
            "listen 127.0.0.1:{port} ssl; ssl_certificate a.pem; ssl_certificate_key a.pem;
             location /ops/gateway/ {{ proxy_pass http://{}/; proxy_set_header Host $http_host; }}",
            gateway.admin_address()
        );
        let http = format!("access_log access.log; {} server {{ {server} }}", paths.concat());
        folder.write(
            "nginx.conf",
            format!("daemon off; master_process off; pid pid; events {{}} http {{ {http} }}"),
        );
        let arguments = ["-e", "error.log", "-c", "nginx.conf", "-p", "."];
        let nginx = serve(&folder, "nginx", &arguments, ([127, 0, 0, 1], port).into()).await;
        Self { url: format!("https://127.0.0.1:{port}/ops/gateway/"), folder, _nginx: nginx }
    }
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver, nginx and redis-server"]
async fn behind_a_tls_proxy_and_a_prefix_one_gateways_page_unblocks_and_bans_for_both() {
    let (redis, browser) = (Redis::start("").await, Browser::start().await);
    let more = format!("{}key_secret = 'pepper'", in_redis(&redis.setting()));
    let text = limited("rate = '2/day'\nkey = 'header:X-Api-Key'", &more);
    let desk = start_shared(&text.replace("[admin]", "[admin]\ntoken = 'sesame'")).await;
    let (front, proxy) = (start_shared(&text).await, Proxy::in_front_of(&desk).await);
    browser.go_to(&proxy.url).await;
    browser.submit("#token", "sesame").await;
    browser.sees("#fleet", "Gateways 2").await;

    let call = front.get("/").from(CLIENT).header("X-Api-Key", "sk_live_0123/456789");
    assert_eq!(call.statuses(5).await, [200, 200, 429, 429, 429]);
    browser.sees("#refused", "3 a · over 2/day from 192.0.2.7").await;
    browser.submit("#lookup-client", "sk_live_0123/456789").await;
    browser.sees("#found", "Refused now The limit “a” is used up").await;
    browser.press("#refused .unblock").await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", "is unblocked.").await;
    browser.sees("#found", "2 of 2 left in a").await;
    eventually("it gets through", async || call.status().await == 200).await;

    browser.press("#refused .danger").await;
    browser.keys(ENTER).await;
    browser.click("#confirm-yes").await;
    eventually("it is banned", async || call.status().await == 403).await;
    browser.press("#bans button").await;
    browser.click("#confirm-yes").await;
    browser.sees("#bans", "Nobody is banned").await;

    let log = std::fs::read_to_string(proxy.folder.path("access.log")).unwrap();
    assert!(
        log.lines().all(|line| line.contains(" /ops/gateway/") && !line.contains("sk_live")),
        "{log}"
    );
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and redis-server"]
async fn the_page_adds_up_the_fleet_shows_each_gateway_and_owns_up_to_one_that_is_silent() {
    let redis = Redis::start("").await;
    let text = limited("rate = '3/day'", &in_redis(&redis.setting()));
    let (desk, browser) = watch(&text).await;
    assert_eq!([browser.text("#fleet").await, browser.text("#scope").await], ["", ""]);
    let other = start_shared(&text).await;
    let status = other.ask("GET", "status").await;
    let [id, name] = ["id", "name"].map(|field| status["gateway"][field].as_str().unwrap());
    desk.get("/").from(CLIENT).statuses(4).await;
    other.get("/").from(CLIENT).statuses(6).await;
    browser.sees("#tiles .refused", "7 since start").await;
    browser.sees("#refused", "192.0.2.7 7 a · over 3/day").await;
    browser.sees("#limits", "192.0.2.7 7 refused of 10").await;
    browser.sees("#networks", "192.0.2.0/24 7 refused of 10").await;
    browser.wait_until("$('#chart .refused .area')?.getBBox().height > 0").await;

    let button = format!("#gateways [data-key='{id}'] button");
    browser.press(&button).await;
    browser.sees("#tiles .refused", "6 since start").await;
    assert_eq!(browser.value("$('#scope').value").await, json!(id));
    browser.press(&button).await;
    let refused = async || drop(other.get("/").from(CLIENT).await);
    browser
        .sees_while("#verdict", "Refusing 100% of requests, mostly by the limit “a”", refused)
        .await;
    assert!(!other.reload("nonsense").await);
    browser.sees("#alerts", &format!("{name}: The last reload failed")).await;

    other.signal(Signal::STOP);
    browser.sees("#alerts", &format!("left out of the figures: {name}")).await;
    browser.sees("#verdict", "at the gateways that report").await;
    other.signal(Signal::CONT);
    browser.sees("#gateways", "reload failed").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and redis-server"]
async fn unblock_says_that_a_limit_in_memory_is_cleared_at_this_gateway_alone() {
    let redis = Redis::start("").await;
    let text = limited("rate = '1/day'\nstore = 'memory'", &in_redis(&redis.setting()));
    let (desk, browser) = watch(&text).await;
    let _other = start_shared(&text).await;
    browser.sees("#fleet", "Gateways 2").await;
    assert_eq!(desk.get("/").from(CLIENT).statuses(2).await, [200, 429]);
    browser.press("#refused .unblock").await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", "192.0.2.7 is unblocked. Each gateway counts “a” alone").await;
    browser.assert_no_errors().await;
}
