//! Who may connect, and who gives way at `max_connections`.

use rustls::version::TLS13;

use super::*;
use crate::fleet::servers::Redis;
use crate::proxy::kit::http2::{Client, request};

const HELD: &str = "GET / HTTP/1.1\r\nHost: a\r\nX-Hold: 1\r\n\r\n";
const PROXIED: &str = "server.trusted_proxies = ['127.0.0.1']\n\
    listeners = [{ address = '127.0.0.1:0', proxy_protocol = true }]";

async fn served(host: u8, gateway: &Gateway, before: &str) -> Wire {
    let mut wire = sending(host, gateway, &format!("{before}{GET}")).await;
    assert_eq!(wire.answer().await.status, 200);
    wire
}

#[tokio::test]
async fn an_address_has_only_so_many_connections_but_a_load_balancer_has_any_number() {
    let api = Api::start().await;
    let settings = "shield.connections_per_ip = 2\nserver.trusted_proxies = ['127.0.0.9']";
    let gateway = front(&api.url, settings).await;
    let mut open = Vec::new();
    for host in [9, 9, 9, 9, 3, 2, 2] {
        open.push(served(host, &gateway, "").await);
    }
    assert_eq!(status_from(2, &gateway, "").await, 429);
    open.pop();
    eventually("there is room", async || status_from(2, &gateway, "").await == 200).await;
}

#[tokio::test]
async fn a_connection_rate_counts_the_named_client_and_ipv6_by_prefix() {
    let api = Api::start().await;
    let gateway = front(&api.url, &format!("{PROXIED}\nshield.connection_rate = '2/h'")).await;
    let header = |client: &str| format!("PROXY TCP6 {client} 2001:db8::9 1 2\r\n");
    for (client, status) in
        [("2001:db8::1", 200), ("2001:db8::2", 200), ("2001:db8::3", 429), ("2001:db8:1::1", 200)]
    {
        assert_eq!(status_from(1, &gateway, &header(client)).await, status, "{client}");
    }
    let refusal = sending(1, &gateway, &header("2001:db8::1")).await.answer().await;
    assert!((1700..=1800).contains(&refusal.number("retry-after")));
    assert_eq!(refusal.json()["retry_after"], refusal.number("retry-after"));
    for _ in 0..4 {
        assert_eq!(status_from(1, &gateway, "PROXY UNKNOWN\r\n").await, 200);
    }
}

#[tokio::test]
async fn a_banned_address_gets_no_handshake() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let ban = "limits.once = { rate = '1/h', ban = { after = 1, within = '1h', duration = '1h', \
        scope = 'address' } }\nroute_defaults.limits = ['once']";
    let gateway = secure(&ca, &api, ban).await;
    let client = ca.client(&TLS13, "http/1.1");
    let connect =
        async |host| client.over(stream_from(host, gateway.address).await, "a.test").await;
    for status in ["200", "429"] {
        assert_eq!(&pki::get(&mut connect(2).await.unwrap()).await[9..12], status);
    }
    assert!(connect(2).await.is_err());
    assert!(connect(3).await.is_ok());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_address_banned_in_redis_gets_no_handshake_from_any_gateway() {
    let (ca, api, redis) = (Ca::new(), Api::start().await, Redis::start("").await);
    let settings = format!(
        "limits.once = {{ rate = '1/h', ban = {{ after = 1, duration = '1h', scope = 'address' }} }}
         route_defaults.limits = ['once']\nredis.timeout = '10s'\nredis.{}",
        redis.setting()
    );
    let [one, two] = [secure(&ca, &api, &settings).await, secure(&ca, &api, &settings).await];
    one.wait_for_log("limits are shared").await;
    let client = ca.client(&TLS13, "http/1.1");
    let connect =
        async |host, to: &Gateway| client.over(stream_from(host, to.address).await, "a.test").await;
    for status in ["200", "429"] {
        assert_eq!(&pki::get(&mut connect(2, &one).await.unwrap()).await[9..12], status);
    }
    assert!(connect(2, &one).await.is_err());
    eventually("the ban to get round", async || connect(2, &two).await.is_err()).await;
    assert!(connect(3, &two).await.is_ok());
}

#[tokio::test]
async fn behind_a_load_balancer_nobody_gives_way_before_the_newcomer_is_known() {
    let api = Api::start().await;
    let gateway = front(&api.url, &format!("{PROXIED}\nserver.max_connections = 3")).await;
    let header = |host| format!("PROXY TCP4 192.0.2.{host} 192.0.2.9 1 2\r\n");
    let mut polite = served(1, &gateway, &header(1)).await;
    let _heavy = [served(1, &gateway, &header(2)).await, served(1, &gateway, &header(2)).await];
    let mut unnamed = Vec::new();
    for _ in 0..10 {
        unnamed.push(sending(1, &gateway, "").await);
    }
    assert_eq!(status_from(1, &gateway, &header(3)).await, 200);
    polite.send(GET).await;
    assert_eq!(polite.answer().await.status, 200);
}

#[tokio::test]
async fn with_every_connection_at_work_a_new_one_gets_503() {
    let api = Api::start().await;
    let gateway = front(&api.url, "server.max_connections = 2").await;
    let mut held = [sending(2, &gateway, HELD).await, sending(2, &gateway, HELD).await];
    api.wait_for(2).await;
    pause(600).await;
    let answer = gateway.get("/").await;
    assert_eq!((answer.status, answer.number("retry-after")), (503, 1));
    assert_eq!(answer.json()["error"], "Service Unavailable");
    api.release();
    for client in &mut held {
        assert_eq!(client.answer().await.status, 200);
    }
}

#[tokio::test]
async fn idle_and_slow_connections_of_the_heaviest_address_make_room() {
    let slow_body = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\na";
    for start in ["", GET, "GET / HTTP/1.1\r\nHost", slow_body] {
        let api = Api::start().await;
        let gateway = Gateway::start(
            &config(&[&api.url], "server.max_connections = 6")
                .replace("workers = 1", "workers = 2"),
        )
        .await;
        let mut light = served(3, &gateway, "").await;
        let mut heavy = Vec::new();
        for _ in 0..5 {
            heavy.push(sending(2, &gateway, start).await);
        }
        // The light one stays at work, or it would go while the others are not yet stalled.
        light.send(HELD).await;
        let is_held = async || api.seen().iter().any(|seen| seen.headers.contains_key("x-hold"));
        eventually("it is held", is_held).await;
        eventually("there is room", async || status_from(4, &gateway, "").await == 200).await;
        api.release();
        assert_eq!(light.answer().await.status, 200);
        in_time(futures_util::future::select_all(heavy.iter_mut().map(|w| Box::pin(w.rest()))))
            .await;
    }
}

#[tokio::test]
async fn a_refused_request_that_withholds_its_body_is_closed_when_it_gives_way() {
    let api = Api::start().await;
    let settings = "server.max_connections = 1\nroute_defaults.max_body = 9";
    let gateway = front(&api.url, settings).await;
    let mut slow =
        sending(2, &gateway, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\na").await;
    assert_eq!(slow.answer().await.status, 413);
    eventually("there is room", async || status_from(4, &gateway, "").await == 200).await;
    assert_eq!(slow.rest().await, "");
}

#[tokio::test]
async fn a_light_address_keeps_its_idle_connection_though_it_is_the_oldest() {
    let api = Api::start().await;
    let gateway = front(&api.url, "server.max_connections = 8").await;
    let mut open = vec![served(3, &gateway, "").await];
    for host in [2, 2, 2, 2, 2, 2, 2, 4] {
        open.push(served(host, &gateway, "").await);
    }
    assert_eq!(open[1].rest().await, "");
    open[0].send(GET).await;
    assert_eq!(open[0].answer().await.status, 200);
}

#[tokio::test]
async fn a_client_that_never_reads_makes_room_on_either_protocol() {
    for is_http2 in [false, true] {
        let script = Script::start().await;
        let gateway = front(&script.url, "server.max_connections = 1").await;
        let (mut _wire, mut _stream) = (None, None);
        if is_http2 {
            let client = Client::connect(gateway.address).await;
            _stream = Some((client.begin(request("GET", "/")).await, client));
        } else {
            _wire = Some(gateway.get("/").begin().await);
        }
        let mut upstream =
            script.reply("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n").await;
        let endless = tokio::spawn(async move {
            tokio::io::copy(&mut tokio::io::repeat(0), &mut upstream.0).await.unwrap_err()
        });
        let is_taken_up = async || {
            let answer = sending(2, &gateway, "GET /\0 HTTP/1.1\r\n\r\n").await.rest().await;
            answer.starts_with("HTTP/1.1 400")
        };
        eventually("there is room", is_taken_up).await;
        in_time(endless).await.unwrap();
    }
}
