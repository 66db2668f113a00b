//! What the gateway makes of a proxy's questions.

use super::config;
use crate::support::*;

const LOGIN: &str = "
    limits.login = { rate = '2/h' }
    routes = [{ path = '/login', methods = ['POST'], hosts = ['shop.test'], limits = ['login'] }]";

fn ask(gateway: &Gateway, method: &str, target: &str) -> Call {
    ask_for(gateway, "203.0.113.7", method, target)
}

fn ask_for(gateway: &Gateway, client: &str, method: &str, target: &str) -> Call {
    let call = gateway.get("/ignored").header("X-Forwarded-Host", "shop.test").from(client);
    call.header("X-Forwarded-Method", method).header("X-Forwarded-Uri", target)
}

#[tokio::test]
async fn the_described_request_meets_the_routes_and_limits() {
    let gateway =
        Gateway::start(&config("forward_auth", &format!("log.access = 'stdout'{LOGIN}"))).await;
    let first = ask(&gateway, "POST", "/login?next=1").await;
    assert_eq!((first.status, first.number("x-ratelimit-remaining"), &*first.body), (200, 1, ""));
    assert_eq!(ask(&gateway, "POST", "/login").status().await, 200);
    let refused = ask(&gateway, "POST", "/login").await;
    assert_eq!((refused.status, &refused.json()["limit"]), (429, &"login".into()));
    assert!((1700..=1800).contains(&refused.number("retry-after")));

    assert_eq!(ask_for(&gateway, "203.0.113.8", "POST", "/login").status().await, 200);
    assert_eq!(ask(&gateway, "GET", "/login").statuses(3).await, [200; 3]);
    assert_eq!(ask(&gateway, "GET", "/search?q=\"<caf\u{e9}>\"").status().await, 200);
    assert_eq!(ask(&gateway, "CONNECT", "/chat").status().await, 200);
    gateway.wait_for_log("/chat").await;
    let log = gateway.log();
    let line = log.lines().find(|line| line.contains("limited")).unwrap();
    assert!(["203.0.113.7", "POST", "/login", "429"].iter().all(|it| line.contains(it)), "{line}");
}

#[tokio::test]
async fn no_spelling_of_a_request_earns_a_yes() {
    let cors = LOGIN.replace("limits = [", "cors = { origins = ['*'] }, limits = [");
    let gateway = Gateway::start(&config("forward_auth", &cors)).await;
    assert_eq!(ask(&gateway, "POST", "/login").statuses(2).await, [200; 2]);
    for target in
        ["/LOGIN", "//login", "/%6cogin", "/login.json", "/login;a", "http://shop.test/login"]
    {
        assert_eq!(ask(&gateway, "POST", target).status().await, 429, "{target}");
    }
    for target in ["/login/../other", "/other#/login", "login", "/%"] {
        assert_eq!(ask(&gateway, "POST", target).status().await, 400, "{target}");
    }
    let login = || ask(&gateway, "POST", "/login");
    assert_eq!(login().header("Content-Type", "application/grpc").status().await, 429);
    assert_eq!(login().header("X-HTTP-Method-Override", "PUT").status().await, 429);
    assert_eq!(login().header("X-Forwarded-Uri", "/other").status().await, 400);
}

#[tokio::test]
async fn a_preflight_costs_as_any_request_since_it_reaches_the_application() {
    let rest = "limits.all = { rate = '1/h' }
        routes = [{ limits = ['all'], cors = { origins = ['*'] } }]";
    let gateway = Gateway::start(&config("forward_auth", rest)).await;
    let preflight = ask(&gateway, "OPTIONS", "/").header("Origin", "https://app.test");
    let preflight = preflight.header("Access-Control-Request-Method", "PUT");
    assert_eq!(preflight.statuses(2).await, [200, 429]);
}

#[tokio::test]
async fn only_a_trusted_proxy_with_a_whole_question_is_answered() {
    let stranger = config("nginx", LOGIN).replace("['127.0.0.1']", "['10.0.0.1']");
    let gateway = Gateway::start(&stranger).await;
    assert_eq!(ask(&gateway, "GET", "/").await.number("x-sluicegate-status"), 403);
    gateway.wait_for_log("only trusted_proxies are answered").await;

    let gateway = Gateway::start(&config("forward_auth", LOGIN)).await;
    let answer = gateway.get("/").from("203.0.113.7").await;
    assert_eq!(answer.status, 400);
    assert!(answer.body.contains("X-Forwarded-Method"), "{answer:?}");
    gateway.wait_for_log("X-Forwarded-Method").await;
    assert!(gateway.get("/").await.body.contains("the client's address"));
}

#[tokio::test]
async fn nginx_gets_a_403_with_the_real_refusal_in_headers() {
    let gateway = Gateway::start(&config("nginx", LOGIN)).await;
    assert_eq!(ask(&gateway, "POST", "/login").statuses(2).await, [200; 2]);
    let refused = ask(&gateway, "POST", "/login").await;
    assert_eq!((refused.status, refused.number("x-sluicegate-status")), (403, 429));
    assert!(refused.header("x-sluicegate-body").contains("\"limit\":\"login\""));
    assert_eq!((refused.number("content-length"), refused.number("x-ratelimit-limit")), (0, 2));
}

#[tokio::test]
async fn envoy_sends_the_request_itself() {
    let gateway = Gateway::start(&config("envoy", LOGIN)).await;
    let login = gateway.post("/login", "").header("Host", "shop.test").from("203.0.113.7");
    // They are the client's own here.
    let login = login.header("X-Forwarded-Uri", "/other").header("X-Forwarded-Method", "GET");
    assert_eq!(login.statuses(3).await, [200, 200, 429]);
}

#[tokio::test]
async fn queues_and_bans_work_as_they_do_for_forwarded_requests() {
    let rest = "limits.slow = { rate = '20/s', burst = 1, queue = 10, max_wait = '20s' }
        limits.strict = { rate = '1/h', ban = { after = 2, within = '1h', duration = '1h', scope = 'address' } }
        routes = [{ path = '/slow', limits = ['slow'] }, { path = '/strict', limits = ['strict'] }]";
    let gateway = Gateway::start(&config("forward_auth", rest)).await;
    assert_eq!(ask(&gateway, "GET", "/slow").passes_at_once(6).await, 6);
    assert_eq!(ask(&gateway, "GET", "/strict").statuses(3).await, [200, 429, 429]);
    assert_eq!(ask(&gateway, "GET", "/anything").status().await, 429);
    assert_eq!(ask_for(&gateway, "203.0.113.8", "GET", "/anything").status().await, 200);
}

#[tokio::test]
async fn one_gateway_decides_and_forwards_on_the_same_counts() {
    let api = Api::start().await;
    let gateway = Gateway::start(&format!(
        "server.trusted_proxies = ['127.0.0.1']
         listeners = [{{ address = '127.0.0.1:0', decide = 'forward_auth' }}, {{ address = '127.0.0.1:0' }}]
         upstreams.api = {{ servers = ['{}'], max_in_flight = 1 }}
         limits.all = {{ rate = '3/h' }}
         routes = [{{ upstream = 'api', limits = ['all'] }}]",
        api.url
    ))
    .await;
    let forwarded = Call::new(gateway.addresses()[1], "GET", "/").from("203.0.113.7");
    let _holds_the_only_slot = forwarded.clone().header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    assert_eq!(ask(&gateway, "GET", "/").statuses(3).await, [200, 200, 429]);
    assert_eq!((forwarded.status().await, api.count()), (429, 1));
}

#[tokio::test]
async fn an_auth_service_is_asked_about_the_described_request() {
    let service = Api::start().await;
    let rest = format!(
        "auth.app = {{ url = '{}/whoami', copy_headers = ['X-User'] }}\nroutes = [{{ auth = 'app' }}]",
        service.url
    );
    let gateway = Gateway::start(&config("forward_auth", &rest)).await;
    let admitted = ask(&gateway, "PUT", "/a?b").header("X-Reply-X-User", "7").await;
    assert_eq!((admitted.status, admitted.header("x-user")), (200, "7"));
    let asked = service.last().headers;
    assert_eq!([&asked["x-forwarded-method"], &asked["x-forwarded-uri"]], ["PUT", "/a?b"]);
    assert_eq!(ask(&gateway, "PUT", "/").header("X-Status", 401).status().await, 401);
}
