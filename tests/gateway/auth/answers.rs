//! What the service is asked, and what becomes of its answer.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

fn names(seen: &Seen) -> Vec<&str> {
    seen.headers.keys().map(|name| name.as_str()).collect()
}

#[tokio::test]
async fn the_service_gets_a_get_that_describes_the_request_truly() {
    let rig = Rig::start("request_headers.set.X-Secret = 's'", "").await;
    let mut call =
        rig.gateway.post("/a/../b?c=d", "body").from("192.0.2.7").header("Cookie", "a=1");
    for forged in ["X-Forwarded-Uri", "X_Forwarded_Method", "X-Forwarded-Host", "X-Original-URI"] {
        call = call.header(forged, "forged");
    }
    for forged in ["X-Consumer", "x_consumer", "X.Plan", "X-Secret", "If-None-Match"] {
        call = call.header(forged, "forged");
    }
    assert_eq!(call.header("Cookie", "b=2").await.status, 200);
    let asked = rig.service.last();
    assert_eq!((&*asked.method, &*asked.target, asked.body.len()), ("GET", "/whoami?v=1", 0));
    let address = rig.service.address.to_string();
    let expected = [
        ("host", &*address),
        ("cookie", "a=1; b=2"),
        ("x-forwarded-method", "POST"),
        ("x-forwarded-uri", "/b?c=d"),
        ("x-forwarded-proto", "http"),
        ("x-forwarded-for", "192.0.2.7"),
        ("x-forwarded-host", "gateway.test"),
        ("x-secret", "s"),
    ];
    let got: Vec<_> =
        asked.headers.iter().map(|(n, v)| (n.as_str(), v.to_str().unwrap())).collect();
    assert_eq!((got, &*rig.api.last().body), (expected.to_vec(), &b"body"[..]));
}

#[tokio::test]
async fn a_refusal_goes_to_the_client_and_anything_else_is_a_503() {
    let rig = Rig::start("", "[log]\naccess = 'stdout'").await;
    let call = |status: u16| rig.gateway.get("/").header("X-Status", status);
    for status in [302, 401, 403, 429] {
        let mut call = call(status).header("X-Reply-Location", "https://id.test/in");
        call = call.header("X-Reply-WWW-Authenticate", "Bearer");
        let answer = call.header("X-Reply-Set-Cookie", "a").header("X-Reply-Set-Cookie", "b").await;
        assert_eq!((answer.status, &*answer.body), (status, "ok"));
        let said = ["location", "www-authenticate"].map(|name| answer.header(name));
        assert_eq!(said, ["https://id.test/in", "Bearer"]);
        assert_eq!(answer.headers.get_all("set-cookie").iter().count(), 2);
    }
    let two_names = rig.call("k", "ann").header("X-Reply-X-Consumer", "bob");
    for call in [call(500), call(503), two_names, rig.call("k", &"n".repeat(257))] {
        let answer = call.await;
        assert_eq!((answer.status, answer.number("retry-after")), (503, 1));
    }
    assert_eq!((rig.metric("calls", "refused").await, rig.metric("calls", "failed").await), (4, 4));
    for line in
        ["it answers 500", r#""decision":"unauthorized""#, r#""decision":"auth_unavailable""#]
    {
        rig.gateway.wait_for_log(line).await;
    }
    assert_eq!(rig.api.count(), 0);
}

#[tokio::test]
async fn a_service_that_hangs_or_is_gone_admits_nobody() {
    let Rig { gateway, service, api } = Rig::start("timeout = '200ms'", "").await;
    assert_eq!(gateway.get("/").header("X-Hold", 1).await.status, 503);
    drop(service);
    assert_eq!((gateway.get("/").await.status, api.count()), (503, 0));
}

#[tokio::test]
async fn a_refusal_with_an_overlong_body_goes_on_without_it() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let gateway =
        Gateway::start(&format!("auth.a.url = '{url}'\nroutes = {{ auth = 'a', respond = {{}} }}"))
            .await;
    let serve = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
        let head = "HTTP/1.1 403 No\r\nContent-Type: text/html\r\nContent-Length: 100000\r\n\r\n";
        stream.write_all(format!("{head}{}", "x".repeat(100_000)).as_bytes()).await.ok();
        stream
    };
    let (answer, _stream) = tokio::join!(gateway.get("/").into_future(), serve);
    assert_eq!((answer.status, answer.number("content-length")), (403, 0));
    assert!(!answer.headers.contains_key("content-type"));
}

#[tokio::test]
async fn only_the_service_sets_the_copied_headers_on_any_route() {
    let copies =
        "copy_headers = { X-User = 'X-Auth-User', X-Role = 'X-Role', Authorization = 'X-Token' }";
    let rig = Rig::start(copies, "[[routes]]\npath = '/open'\nauth = false").await;
    let forged = |target| {
        let all = ["X-User", "x_user", "X.Role", "X-Role", "X-Consumer", "Authorization"];
        all.into_iter().fold(rig.gateway.get(target), |call, name| call.header(name, "forged"))
    };
    let is_forged = |seen: Seen| -> Vec<_> {
        seen.headers.iter().filter(|it| it.1 == "forged").map(|it| it.0.to_string()).collect()
    };
    forged("/").header("X-Reply-X-Auth-User", "ann").header("Connection", "X-User").await;
    assert_eq!(rig.api.last().headers["x-user"], "ann");
    assert!(is_forged(rig.api.last()).is_empty());
    assert_eq!(is_forged(rig.service.last()), ["authorization"]);

    assert_eq!((forged("/open").await.status, rig.service.count()), (200, 1));
    assert_eq!(is_forged(rig.api.last()), ["authorization"]);
    assert!(!names(&rig.api.last()).contains(&"x-user"));
}

#[tokio::test]
async fn a_refreshed_cookie_reaches_the_client_even_with_a_refusal() {
    let rig = Rig::start("", "limits = 'a'\n[limits.a]\nrate = '1/h'\nkey = 'consumer'").await;
    for status in [200, 429] {
        let answer = rig.call("k", "ann").header("X-Reply-Set-Cookie", "session=new").await;
        assert_eq!((answer.status, answer.header("set-cookie")), (status, "session=new"));
    }
}

#[tokio::test]
async fn the_named_consumer_is_that_of_keys_conditions_placeholders_usage_and_the_log() {
    let more =
        "limits = ['a', 'b']\nrewrite = '/{consumer}'\n[[routes]]\npath = '/usage'\nusage = true
        [limits.a]\nrate = '1/h'\nkey = 'consumer'\nplans.pro.rate = '3/h'
        [limits.b]\nrate = '1/h'\nwhen.plans = 'trial'\nplans.trial = {}\n[log]\naccess = 'stdout'";
    let rig = Rig::start("", more).await;
    let on = |key, consumer, plan| rig.call(key, consumer).header("X-Reply-X-Plan", plan);
    assert_eq!(rig.who(on("one", "acme", "pro")).await, "acme on pro");
    assert_eq!(rig.api.last().target, "/acme");
    assert_eq!(on("two", "acme", "pro").statuses(3).await, [200, 200, 429]);
    assert_eq!(
        [on("3", "x", "trial").await.status, on("4", "y", "trial").await.status],
        [200, 429]
    );
    assert_eq!(on("5", "typo", "Pro").statuses(2).await, [200, 429]);
    rig.gateway.wait_for_log(r#"no setting names the plan "Pro""#).await;
    rig.gateway.wait_for_log(r#""consumer":"acme","plan":"pro""#).await;

    let usage = rig.gateway.get("/usage").header("X-Reply-X-Consumer", "acme");
    let usage = usage.header("X-Reply-X-Plan", "pro").await.json();
    assert_eq!((&usage["consumer"], &usage["limits"][0]["used"]), (&json!("acme"), &json!(3)));
    assert_eq!(rig.gateway.get("/usage").header("X-Status", 401).await.status, 401);
    let key = rig.gateway.admin("GET", "/api/v1/limits/a/keys/acme").await.json();
    assert_eq!(
        [&key["plan"], &key["limit"], &key["remaining"]],
        [&json!("pro"), &json!(3), &json!(0)]
    );
}

#[tokio::test]
async fn the_list_fills_in_what_the_service_leaves_out() {
    let more = "limits = 'a'\n[limits.a]\nrate = '1/h'\nkey = 'consumer'
        [[consumers.list]]\nname = 'acme'\nplan = 'pro'\nlimits.a.rate = '3/h'
        [[consumers.list]]\nname = 'old'\nkeys = 'listed'";
    let rig = Rig::start("", more).await;
    assert_eq!(rig.who(rig.call("k", "acme")).await, "acme on pro");
    assert_eq!(rig.who(rig.call("k", "acme").header("X-Reply-X-Plan", "max")).await, "acme on max");
    assert_eq!(rig.call("k", "acme").statuses(2).await, [200, 429]);
    assert_eq!(rig.who(rig.call("listed", "")).await, "old on default");
    assert_eq!(rig.call("other", "old").await.status, 429, "one name is one count");
    assert_eq!(rig.call("listed", "").header("X-Status", 401).await.status, 401);
}

#[tokio::test]
async fn limits_by_address_come_first() {
    let rig = Rig::start("", "limits = 'a'\n[limits.a]\nrate = '2/h'").await;
    assert_eq!(rig.gateway.get("/").statuses(4).await, [200, 200, 429, 429]);
    assert_eq!(rig.service.count(), 2);
}

#[tokio::test]
async fn no_spelling_of_a_path_or_method_gets_round_the_service() {
    let more = "auth = false\n[[routes]]\npath = '/admin'\n[[routes]]\npath = '/items'\nmethods = 'DELETE'";
    let rig = Rig::start("", more).await;
    let status = async |call: Call| call.header("X-Status", 401).await.status;
    for path in ["/admin", "/ADMIN/x", "//admin", "/admin%2Fx", "/admin;a"] {
        assert_eq!(status(rig.gateway.get(path)).await, 401, "{path}");
    }
    let post = |body| rig.gateway.post("/items", body);
    assert_eq!(status(post("").header("X-HTTP-Method-Override", "DELETE")).await, 401);
    let form = |body| post(body).header("Content-Type", "application/x-www-form-urlencoded");
    assert_eq!((status(form("_method=DELETE")).await, rig.api.count()), (403, 0));
    assert_eq!(status(form("a=b")).await, 200);
}

#[tokio::test]
async fn a_connection_that_one_lookup_signs_in_carries_no_other() {
    let rig = Rig::start("", "").await;
    let mut wire = rig.gateway.get("/").header("Authorization", "NTLM abc").begin().await;
    wire.answer().await;
    wire.send(rig.gateway.get("/").text()).await;
    wire.answer().await;
    assert_eq!(rig.service.seen().iter().map(|it| it.connection).collect::<Vec<_>>(), [0, 1]);
}

#[tokio::test]
async fn the_service_gets_no_clients_copy_of_a_header_that_the_route_sets() {
    let rig = Rig::start("", "").await;
    rig.call("key", "ann").header("X-Who", "bob").header("X_Who", "bob").await;
    assert!(rig.service.last().headers.values().all(|value| value != "bob"));
}
