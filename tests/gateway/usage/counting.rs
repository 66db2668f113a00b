//! Which requests are served, which are refused, and what they cost.

use jsonwebtoken::{EncodingKey, Header};
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::*;
use crate::admin::access_log::lines;
use crate::fleet::servers::free_port;
use crate::proxy::kit::websocket;

#[tokio::test]
async fn unlimited_plans_and_routes_without_limits_are_counted_and_refusals_apart() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(
        &api,
        &format!(
            "limits = ['a']\n[limits.a]\nrate = '2/day'\nkey = 'consumer'\nplans.pro = 'unlimited'
             [[routes]]\nname = 'open'\npath = '/open'\nupstream = '{}'",
            api.url
        ),
    ))
    .await;
    assert_eq!(gateway.by("acme", "/").statuses(3).await, [200; 3]);
    assert_eq!(gateway.by("bo", "/").statuses(3).await, [200, 200, 429]);
    assert_eq!(gateway.by("bo", "/open").header("X-Status", 500).status().await, 500);
    assert_eq!(gateway.by("nobody", "/open").status().await, 200);

    assert_eq!(gateway.usage("").await["consumers"], json!([row("acme", 3, 0), row("bo", 3, 1)]));
    let csv = gateway
        .api("GET", &format!("usage?{ALWAYS}&by=plan,route&anonymous=true&format=csv"))
        .await;
    assert_eq!(
        csv.body,
        "consumer,plan,route,requests,refused,cost,llm_tokens,bytes,messages\n\
         ,anonymous,open,1,0,0,0,0,0\nacme,pro,api,3,0,0,0,0,0\nbo,free,api,2,1,0,0,0,0\n\
         bo,free,open,1,0,0,0,0,0\n"
    );
}

#[tokio::test]
async fn a_502_a_preflight_the_usage_route_and_two_keys_at_once_are_not_counted() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(
        &api,
        &format!(
            "cors.origins = ['https://a.test']\n[limits.a]\nrate = '9/day'
             [[routes]]\npath = '/usage'\nusage = true\nlimits = ['a']
             [[routes]]\npath = '/down'\nupstream = 'http://127.0.0.1:{}'
             [[routes]]\npath = '/gone'\nrespond.status = 410
             [[routes]]\npath = '/closed'\nrespond.status = 403
             [[routes]]\npath = '/own'\nrespond.body = 'ok'",
            free_port()
        ),
    ))
    .await;
    let preflight = Call::new(gateway.address, "OPTIONS", "/")
        .header("X-Api-Key", "acme")
        .header("Origin", "https://a.test")
        .header("Access-Control-Request-Method", "GET");
    assert_eq!(preflight.status().await, 204);
    for (path, status) in [("/usage", 200), ("/down", 502), ("/gone", 410)] {
        assert_eq!(gateway.by("acme", path).status().await, status);
    }
    assert_eq!(gateway.by("acme", "/").header("X-Api-Key", "bo").status().await, 400);
    assert_eq!((gateway.whole_usage("&anonymous=true").await, api.count()), (json!([]), 0));

    assert_eq!(gateway.by("acme", "/closed").status().await, 403);
    assert_eq!(gateway.by("acme", "/own").status().await, 200);
    assert_eq!(gateway.whole_usage("").await, json!([row("acme", 1, 1)]));
}

#[tokio::test]
async fn a_client_that_leaves_pays_only_if_the_upstream_has_its_whole_request() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(&api, "[log]\naccess = 'access.log'")).await;
    let held = |call: Call| call.header("X-Api-Key", "acme").header("X-Hold", 1);
    assert_eq!(gateway.by("acme", "/").status().await, 200);
    let wires =
        [held(gateway.get("/")).begin().await, held(gateway.post("/", "whole")).begin().await];
    api.wait_for(3).await;
    drop(wires);
    let mut wire = Wire::connect(gateway.address).await;
    wire.send("POST / HTTP/1.1\r\nHost: a\r\nX-Api-Key: bo\r\nContent-Length: 9\r\n\r\nhalf").await;
    drop(wire);
    lines(&gateway, "access.log", 4).await;
    assert_eq!(gateway.whole_usage("").await, json!([row("acme", 3, 0)]));
}

#[tokio::test]
async fn a_stream_and_a_tunnel_are_counted_once_while_they_are_still_open() {
    let (api, listener) = (Api::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let route = format!(
        "[[routes]]\npath = '/long'\nupstream = 'http://{}'",
        listener.local_addr().unwrap()
    );
    let mut gateway = Gateway::start(&config(&api, &route)).await;
    let mut open = Vec::new();
    for (call, head) in [
        (gateway.by("acme", "/long"), "200 OK\r\nContent-Type: text/event-stream"),
        (
            gateway
                .by("bo", "/long")
                .header("Connection", "upgrade")
                .header("Upgrade", "websocket"),
            "101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket",
        ),
    ] {
        let mut near = call.begin().await;
        let mut far = Wire(tokio::io::BufReader::new(in_time(listener.accept()).await.unwrap().0));
        in_time(far.0.fill_buf()).await.unwrap();
        far.send(format!("HTTP/1.1 {head}\r\n\r\n")).await;
        assert_eq!(near.head().await.status.to_string(), head[..3]);
        open.push((near, far));
    }
    let both = json!([row("acme", 1, 0), row("bo", 1, 0)]);
    assert_eq!(gateway.whole_usage("").await, both);
    drop(open);
    gateway.restart().await;
    assert_eq!(gateway.whole_usage("").await, both);
}

#[tokio::test]
async fn a_cost_is_counted_once_on_any_plan_and_is_in_the_access_log_with_the_id() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(
        &api,
        &format!(
            "limits = ['a']\n[log]\naccess = 'access.log'
             [limits.a]\nrate = '99/day'\nkey = 'consumer'\nplans.pro = 'unlimited'
             [limits.b]\nrate = '99/day'\ncost_header = 'X-Cost'\ncount_statuses = [200]
             [[routes]]\npath = '/dear'\nupstream = '{0}'\nlimits = ['a']\ncost = 5
             [[routes]]\npath = '/stated'\nupstream = '{0}'\nlimits = ['a', 'b']",
            api.url
        ),
    ))
    .await;
    for consumer in ["acme", "bo"] {
        let stated = gateway.by(consumer, "/stated").header("X-Reply-X-Cost", 20);
        let dear = gateway.by(consumer, "/dear").header("X-Request-Id", "from-the-proxy");
        for call in
            [gateway.by(consumer, "/"), dear, stated.clone(), stated.header("X-Status", 404)]
        {
            call.await;
        }
    }
    let rows = gateway.whole_usage("").await;
    assert_eq!([&rows[0]["units"], &rows[1]["units"]], [&json!({ "cost": 1 + 5 + 20 + 1 }); 2]);

    let lines = lines(&gateway, "access.log", 8).await;
    let lines: Vec<Value> = lines.iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.iter().map(|line| line["units"]["cost"].as_u64().unwrap()).sum::<u64>(), 54);
    let ids: std::collections::BTreeSet<_> =
        lines.iter().map(|it| it["request_id"].as_str().unwrap()).collect();
    assert_eq!((ids.len(), ids.contains("from-the-proxy")), (7, true));
}

#[tokio::test]
async fn a_token_names_the_consumer_but_is_not_verified_for_a_refusal_by_address() {
    const SECRET: &str = "a secret that is long enough to be safe";
    let api = Api::start().await;
    let settings = format!(
        "limits = ['a']\n[limits.a]\nrate = '2/day'\n[jwt]\nsecret = '{SECRET}'\nconsumer_claim = 'sub'"
    );
    let gateway = Gateway::start(&config(&api, &settings)).await;
    let claims = json!({ "sub": "=é & co", "exp": 9_999_999_999_u64 });
    let key = EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
    let token = jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap();
    let call = gateway.get("/").header("Authorization", format!("Bearer {token}"));
    assert_eq!(call.statuses(3).await, [200, 200, 429]);
    assert_eq!(
        gateway.whole_usage("&consumer=%3D%C3%A9+%26+co").await,
        json!([row("=é & co", 2, 0)])
    );
    let anonymous = json!({ "consumer": null, "requests": 0, "refused": 1, "units": {} });
    assert_eq!(gateway.whole_usage("&anonymous=true").await[0], anonymous);
}

#[tokio::test]
async fn an_unlimited_plans_bytes_and_an_open_sockets_messages_are_counted() {
    let (api, socket) = (Api::start().await, websocket::serve().await);
    let unlimited = "key = 'consumer'\nplans.pro = 'unlimited'";
    let gateway = Gateway::start(&config(
        &api,
        &format!(
            "limits = ['bytes']\n[limits.bytes]\nunit = 'bytes'\nrate = '1MB/s'\n{unlimited}
             [limits.chat]\nunit = 'messages'\nrate = '100/s'\n{unlimited}
             [[routes]]\nname = 'chat'\npath = '/chat'\nupstream = '{socket}'\nlimits = ['chat']"
        ),
    ))
    .await;
    assert_eq!(gateway.by("acme", "/").await.body, "ok");
    let mut request = "ws://gateway.test/chat".into_client_request().unwrap();
    request.headers_mut().insert("x-api-key", "acme".parse().unwrap());
    let stream = tokio::net::TcpStream::connect(gateway.address).await.unwrap();
    let mut client =
        websocket::Client(tokio_tungstenite::client_async(request, stream).await.unwrap().0);
    assert!(client.echoes("one").await && client.echoes("two").await);
    let rows = gateway.whole_usage("&by=route").await;
    assert_eq!(
        [&rows[0]["units"], &rows[1]["units"]],
        [&json!({ "bytes": 2 }), &json!({ "messages": 2 })]
    );
}

#[tokio::test]
async fn an_upload_is_in_the_ledger_before_it_is_answered() {
    let (api, limit) =
        (Api::start().await, "limits = ['a']\n[limits.a]\nunit = 'bytes'\nrate = '1GB/day'");
    let gateway = Gateway::start(&config(&api, limit)).await;
    let call = Call::new(gateway.address, "POST", "/").header("X-Api-Key", "acme");
    let mut client = call.header("Content-Length", 9000).begin().await;
    client.send([0; 5000]).await;
    eventually("the bytes are counted", async || {
        gateway.whole_usage("").await[0]["units"]["bytes"] == 5000
    })
    .await;
}

#[tokio::test]
async fn a_tokens_owner_is_not_billed_to_a_listed_consumer_of_the_same_name() {
    let (api, secret) = (Api::start().await, "a secret of at least thirty-two bytes");
    let gateway = Gateway::start(&config(
        &api,
        &format!("[jwt]\nsecret = '{secret}'\nconsumer_claim = 'sub'"),
    ))
    .await;
    gateway.by("acme", "/").await;
    for name in ["acme", "cy"] {
        let (claims, key) = (
            json!({ "sub": name, "exp": 1u64 << 33 }),
            jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()),
        );
        let token = jsonwebtoken::encode(&Default::default(), &claims, &key.unwrap()).unwrap();
        gateway.get("/").header("Authorization", format!("Bearer {token}")).await;
    }
    assert_eq!(gateway.served().await, ["acme", "cy", "jwt:acme"].map(|it| (it.into(), 1)).into());
}
