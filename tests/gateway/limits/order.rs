//! Limits by address come before anything that costs, and a request is charged in all or in none.

use super::*;
use crate::fleet::servers::Redis;

async fn an_address_is_asked_before_the_body_is_read(store: &str) {
    let api = Api::start().await;
    let gateway = Gateway::start(&format!(
        "{TRUSTING}{store}
         limits.address.rate = '3/h'
         limits.account = {{ rate = '1/h', key = 'json:name' }}
         limits.everyone = {{ rate = '3/h', key = 'global' }}
         routes = {{ upstream = '{}', limits = ['address', 'account', 'everyone'] }}",
        api.url
    ))
    .await;
    let login = |name: &str| gateway.post("/", &format!(r#"{{"name":"{name}"}}"#));
    let unfinished = || Call::new(gateway.address, "POST", "/").header("Content-Length", 12);
    // What a later step refuses is not charged to the address.
    assert_eq!(statuses([login("a"), login("a"), gateway.post("/", "{")]).await, [200, 429, 400]);

    // Bodies that are on their way hold the address's room, and none of everyone's.
    let mut slow = Vec::new();
    for _ in 0..2 {
        slow.push(unfinished().header("Expect", "100-continue").begin().await);
        assert_eq!(slow.last_mut().unwrap().head().await.status, 100);
    }
    assert_eq!(unfinished().await.json()["limit"], "address");
    assert_eq!(login("b").from("192.0.2.1").await.status, 200);

    slow.pop();
    slow[0].send(r#"{"name":"c"}"#).await;
    assert_eq!(slow[0].answer().await.status, 200);
    let refuser = async || login("d").await.json()["limit"].clone();
    eventually("the body that never came gives its room back", async || {
        refuser().await == "everyone"
    })
    .await;
}

#[tokio::test]
async fn in_memory() {
    an_address_is_asked_before_the_body_is_read("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn in_redis() {
    let redis = Redis::start("").await;
    let store = format!("redis = {{ url = '{}', timeout = '10s' }}", redis.url());
    an_address_is_asked_before_the_body_is_read(&store).await;
}

#[tokio::test]
async fn an_address_is_asked_before_a_token_is_verified() {
    let gateway = Gateway::start(
        "jwt.secret = '0123456789abcdef0123456789abcdef'
         limits.address.rate = '1/h'
         limits.user = { rate = '9/h', key = 'jwt:sub', on_missing_key = 'reject' }
         route_defaults = { respond = {}, limits = 'address' }
         routes = [{}, { path = '/private', limits = 'user' }]",
    )
    .await;
    let calls = ["/private", "/", "/private"]
        .map(|path| gateway.get(path).header("Authorization", "Bearer a.b.c"));
    assert_eq!(statuses(calls).await, [401, 200, 429]);
}

async fn a_cost_in_the_trailers_is_charged(store: &str) {
    let script = crate::proxy::kit::Script::start().await;
    let gateway = Gateway::start(&format!(
        "{store}\nlimits.a = {{ rate = '100/h', cost_header = 'X-Cost' }}
         routes = [{{ upstream = '{}', limits = 'a' }}, {{ path = '/usage', usage = true }}]",
        script.url
    ))
    .await;
    let mut client = gateway.get("/").begin().await;
    let chunked =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nX-Cost: 40\r\n\r\n";
    let _upstream = script.reply(chunked).await;
    assert_eq!(client.answer().await.number("x-ratelimit-remaining"), 99);
    let used = async || gateway.get("/usage").await.json()["limits"][0]["used"].clone();
    eventually("the rest is charged", async || used().await == 40).await;
}

#[tokio::test]
async fn the_permit_lasts_to_the_trailers_in_memory() {
    a_cost_in_the_trailers_is_charged("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_permit_lasts_to_the_trailers_in_redis() {
    let redis = Redis::start("").await;
    a_cost_in_the_trailers_is_charged(&format!(
        "redis = {{ url = '{}', timeout = '10s' }}",
        redis.url()
    ))
    .await;
}

#[tokio::test]
async fn a_cost_in_http2_trailers_is_charged_after_a_body_of_stated_length() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Gateway::start(&format!(
        "limits.a = {{ rate = '100/h', cost_header = 'X-Cost' }}
         routes = [{{ upstream = 'h2c://{}', limits = 'a' }}, {{ path = '/usage', usage = true }}]",
        listener.local_addr().unwrap()
    ))
    .await;
    tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((_, mut sender))) = connection.accept().await {
            let head = http::Response::builder().header("content-length", 1).body(()).unwrap();
            let mut body = sender.send_response(head, false).unwrap();
            body.send_data("x".into(), false).unwrap();
            let cost = ("x-cost".parse().unwrap(), http::HeaderValue::from(40));
            body.send_trailers(http::HeaderMap::from_iter([cost])).unwrap();
        }
    });
    assert_eq!(gateway.get("/").await.body, "x");
    assert_eq!(gateway.get("/usage").await.json()["limits"][0]["used"], 40);
}
