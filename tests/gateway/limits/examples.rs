//! Each file in `examples/`, as it is shipped.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::*;
use crate::attributes::address_lists::Publisher;
use crate::proxy::kit::{Script, websocket};

const QUESTION: &str = r#"{"model":"m","stream":true}"#;
const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";
const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";

async fn example(name: &str, upstream: &str, environment: &[(&str, &str)]) -> Gateway {
    let folder = Folder::new();
    std::fs::copy(
        format!("{}/examples/{name}.toml", env!("CARGO_MANIFEST_DIR")),
        folder.path("gateway.toml"),
    )
    .unwrap();
    let mut command = folder.command(&["run"]);
    command
        .env("LISTEN", "127.0.0.1:0")
        .env("UPSTREAM", upstream)
        .envs(environment.iter().copied());
    let gateway = Gateway::spawn(&folder, command).await;
    assert!(!gateway.log().contains("warning:"), "{}", gateway.log());
    gateway
}

/// `examples/plans_app.py`, until it is dropped, and its URL.
async fn sample_application(admin: &str) -> (Child, String) {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plans_app.py"));
    command.env("PORT", "0").env("ADMIN", admin).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut child, mut line) = (command.kill_on_drop(true).spawn().unwrap(), String::new());
    in_time(BufReader::new(child.stdout.take().unwrap()).read_line(&mut line)).await.unwrap();
    (child, line.trim().strip_prefix("serving ").unwrap().into())
}

#[tokio::test]
#[ignore = "needs python3"]
async fn plans() {
    clear_of_midnight().await;
    let admin = format!("127.0.0.1:{}", crate::fleet::servers::free_port());
    let (_application, url) = sample_application(&admin).await;
    let environment = [("ADMIN", &*admin)];
    let mut gateway = example("plans", &url, &environment).await;
    let call = |gateway: &Gateway, method, target, key| {
        Call::new(gateway.address, method, target).header("X-Api-Key", key)
    };
    let free = |method, target| call(&gateway, method, target, "free-key-1");

    let stranger = call(&gateway, "GET", "/", "made-up").await;
    assert_eq!((stranger.status, stranger.header("www-authenticate")), (401, "Bearer"));
    assert_eq!(gateway.get("/usage").await.status, 401);
    for internal in ["/internal/whoami", "/Internal//whoami"] {
        assert_eq!(free("GET", internal).await.status, 404);
    }
    assert_eq!(free("DELETE", "/export").await.status, 404, "which costs nothing");
    assert_eq!(free("GET", "/export").statuses(5).await, [200, 200, 200, 200, 402]);
    assert_eq!(free("GET", "/").await.json()["error"], "The monthly quota is used up");

    let pro = gateway.get("/export").header("Authorization", "Bearer pro-key-1");
    assert_eq!(pro.passes_at_once(50).await, 50);
    let greeting = pro.header("X-Consumer", "hobbyist").await.json();
    assert_eq!(greeting, serde_json::json!({ "hello": "acme", "plan": "pro" }));
    let own = call(&gateway, "GET", "/usage", "pro-key-2").await.json();
    assert_eq!([&own["limits"][0]["limit"], &own["limits"][1]["limit"]], [500, 5_000_000]);

    gateway.stop().await;
    let mut command = gateway.folder.command(&["run"]);
    command.env("LISTEN", "127.0.0.1:0").env("UPSTREAM", &url).envs(environment);
    let gateway = Gateway::spawn(&gateway.folder, command).await;
    let free = |method, target| call(&gateway, method, target, "free-key-1");
    assert_eq!(free("GET", "/usage").await.json()["limits"][1]["used"], 1000);
    let billed = gateway.ask("GET", "usage?consumer=acme").await["consumers"][0].take();
    assert_eq!([&billed["requests"], &billed["units"]["cost"]], [51, 51 * 250]);
    assert_eq!(free("DELETE", "/key").await.json()["at_once"], true);
    assert_eq!(free("GET", "/usage").await.status, 401);
}

#[tokio::test]
async fn crawlers() {
    let ranges = |network| format!(r#"{{"prefixes": [{{"ipv4Prefix": "{network}"}}]}}"#);
    let google = Publisher::start(&ranges("192.0.2.0/25")).await;
    let (bing, api) = (Publisher::start(&ranges("192.0.2.128/25")).await, Api::start().await);
    let folder = Folder::with_config(&format!(
        "{TRUSTING}{}",
        include_str!("../../../examples/crawlers.toml")
    ));
    let mut command = folder.command(&["run"]);
    command.env("LISTEN", "127.0.0.1:0").env("UPSTREAM", &api.url);
    command.env("GOOGLE_RANGES", &google.url).env("BING_RANGES", &bing.url);
    let gateway = Gateway::spawn(&folder, command).await;
    assert!(!gateway.log().contains("warning:"), "{}", gateway.log());

    let call = |client, name| {
        gateway.get("/").from(client).header("User-Agent", format!("Mozilla/5.0 ({name}/2.1)"))
    };
    assert_eq!(call("192.0.2.1", "Googlebot").passes_at_once(100).await, 100);
    assert_eq!(call("192.0.2.129", "bingbot").passes_at_once(100).await, 100);
    let impostor = call("198.51.100.1", "Googlebot");
    assert_eq!(impostor.statuses(6).await, [200, 200, 200, 200, 200, 429]);
    for (client, name) in [("192.0.2.2", "Firefox"), ("192.0.2.3", "bingbot")] {
        assert_eq!(call(client, name).await.number("x-ratelimit-limit"), 60, "{name}");
    }
}

#[tokio::test]
async fn login() {
    let api = Api::start().await;
    let gateway = example("login", &api.url, &[]).await;
    let login = |name: &str| gateway.post("/login", &format!(r#"{{"username":"{name}"}}"#));
    assert_eq!(login("al").statuses(25).await, [200; 25]);
    assert_eq!(
        login("al").header("X-Status", 401).statuses(6).await,
        [401, 401, 401, 401, 401, 429]
    );

    let phone = r#"{"phone":"555"}"#;
    assert_eq!(gateway.post("/otp/send", phone).statuses(4).await, [200, 200, 200, 429]);
    assert_eq!(
        gateway.post("/otp/verify", phone).header("X-Status", 400).statuses(6).await[4..],
        [400, 429]
    );

    let spraying =
        statuses((0..25).map(|user| login(&format!("user{user}")).header("X-Status", 401))).await;
    assert_eq!(spraying, [[401; 15].to_vec(), [429; 10].to_vec()].concat());
    assert_eq!(gateway.get("/").await.status, 429, "the address is banned everywhere");
}

/// The example, behind a proxy so that a test can speak for many addresses.
fn login_example(api: &Api, before: &str) -> String {
    let example =
        include_str!("../../../examples/login.toml").replace("127.0.0.1:8080", "127.0.0.1:0");
    format!("{TRUSTING}{before}\n{}", example.replace("http://127.0.0.1:3000", &api.url))
}

async fn the_owner_gets_in_while_others_guess(mut gateway: Gateway, next: Option<Gateway>) {
    let login = |gateway: &Gateway, path, from: &str| {
        gateway.post(path, r#"{"username":"pat"}"#).from(from)
    };
    assert_eq!(login(&gateway, "/login", "192.0.2.1").await.status, 200);
    // An odd path that the application answers with its front page is no success.
    assert_eq!(login(&gateway, "/login.html", "198.51.100.9").await.status, 200);
    assert_eq!(login(&gateway, "/login", "198.51.100.9").header("X-Status", 307).await.status, 307);
    gateway.stop().await;
    let gateway = match next {
        Some(other) => other,
        None => Gateway::start_in(&gateway.folder).await,
    };

    let guess = |from: &str| login(&gateway, "/login", from).header("X-Status", 401);
    let guesses = (4..10).map(|host| guess(&format!("198.51.100.{host}")));
    assert_eq!(statuses(guesses).await, [401, 401, 401, 401, 401, 429]);
    assert_eq!(login(&gateway, "/login", "192.0.2.1").await.status, 200);
    assert_eq!(guess("192.0.2.1").statuses(6).await, [401, 401, 401, 401, 401, 429]);
}

#[tokio::test]
async fn login_spares_an_owner_over_a_restart() {
    let api = Api::start().await;
    the_owner_gets_in_while_others_guess(Gateway::start(&login_example(&api, "")).await, None)
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn login_spares_an_owner_at_every_gateway_of_a_fleet() {
    let (api, redis) = (Api::start().await, crate::fleet::servers::Redis::start("").await);
    let config =
        login_example(&api, &format!("redis = {{ url = '{}', timeout = '10s' }}", redis.url()));
    let (one, other) = (Gateway::start(&config).await, Gateway::start(&config).await);
    the_owner_gets_in_while_others_guess(one, Some(other)).await;
}

#[tokio::test]
async fn login_sends_three_codes_to_a_number_however_it_is_written() {
    let api = Api::start().await;
    let gateway = Gateway::start(&login_example(&api, "")).await;
    let numbers = [
        "+1 202-555-0143",
        "12025550143",
        "+1 (202) 555.0143",
        "＋１ 202 555 0143",
        "+1 202-555-0144",
    ];
    let calls = numbers.map(|it| gateway.post("/otp/send", &format!(r#"{{"phone":"{it}"}}"#)));
    assert_eq!(statuses(calls).await, [200, 200, 200, 429, 200]);
}

/// Answers every request with a chat stream that states this usage at its end.
async fn model(tokens: u64) -> String {
    let Script { listener, url } = Script::start().await;
    let events = format!(
        "{WORD}data: {{\"choices\":[],\"usage\":{{\"total_tokens\":{tokens}}}}}\n\ndata: [DONE]\n\n"
    );
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut wire = Wire(BufReader::new(stream));
            wire.0.read_until(b'}', &mut Vec::new()).await.unwrap();
            wire.send(format!("{STREAM_HEAD}{events}")).await;
            wire.0.shutdown().await.unwrap();
            wire.rest().await;
        }
    });
    url
}

#[tokio::test]
async fn chat() {
    let api = Api::start().await;
    let gateway = example("chat", &api.url, &[]).await;
    let chat = gateway.post("/chat", "hi").header("X-Hold", 1);
    let _streams = [chat.begin().await, chat.begin().await];
    api.wait_for(2).await;
    assert_eq!(gateway.post("/chat", "hi").await.json()["limit"], "streams");
    assert_eq!(gateway.get("/socket").await.json()["limit"], "streams");

    let large = "x".repeat(2_000_000);
    assert_eq!(gateway.post("/upload", &large).passes_at_once(3).await, 3);
    assert_eq!(gateway.post("/", &large).await.status, 413);
}

#[tokio::test]
async fn chat_charges_what_a_stream_states() {
    let gateway = example("chat", &model(15_000).await, &[]).await;
    let chat = gateway.post("/chat", QUESTION);
    assert_eq!(chat.statuses(2).await, [200, 200]);
    assert_eq!(chat.await.json()["limit"], "tokens");
}

/// A busy machine can only make these waits longer.
#[tokio::test]
async fn chat_holds_back_many_messages_and_huge_ones() {
    let upstream = websocket::serve().await;
    for (count, length) in [(11, 1), (1, (1024 + 64) * 1024)] {
        let gateway = example("chat", &upstream, &[]).await;
        let mut socket = websocket::Client::over(Wire::connect(gateway.address).await.0).await;
        let began = Instant::now();
        for _ in 0..count {
            assert!(socket.echoes(&"x".repeat(length)).await);
        }
        assert!(began.elapsed() > Duration::from_millis(900), "{count} of {length} bytes");
    }
}

fn ask(gateway: &Gateway, key: &str) -> Call {
    gateway.post("/v1/chat/completions", QUESTION).header("Authorization", format!("Bearer {key}"))
}

#[tokio::test]
async fn llm_counts_each_plans_tokens() {
    clear_of_midnight().await;
    let gateway = example("llm", &model(100_000).await, &[]).await;
    assert_eq!(ask(&gateway, "free-key-1").await.body, format!("{WORD}data: [DONE]\n\n"));
    assert_eq!(ask(&gateway, "free-key-1").await.json()["limit"], "tokens");
    assert_eq!(ask(&gateway, "pro-key-1").statuses(3).await, [200; 3]);

    for (key, used) in [("free-key-1", 100_000), ("pro-key-1", 300_000)] {
        let usage = gateway.get("/usage").header("Authorization", format!("Bearer {key}"));
        let usage = usage.await.json();
        let monthly = usage["limits"].as_array().unwrap().iter().find(|it| it["name"] == "monthly");
        assert_eq!(monthly.expect("it is reported")["used"], used);
    }
}

#[tokio::test]
async fn llm_lets_only_consumers_and_counted_paths_reach_the_model() {
    let api = Api::start().await;
    let gateway = example("llm", &api.url, &[("UPSTREAM_KEY", "operator")]).await;
    let free = |call: Call| call.header("Authorization", "Bearer free-key-1");
    assert_eq!(ask(&gateway, "made-up").await.json()["error"]["type"], "authentication_error");
    assert_eq!(gateway.get("/v1/models").await.status, 401);
    assert_eq!(gateway.post("/v1/messages/count_tokens", "{}").await.status, 401);
    assert_eq!(free(gateway.post("/v1/batches", "{}")).await.status, 404);
    assert_eq!(api.count(), 0);
    assert_eq!(free(gateway.get("/v1/models")).await.status, 200);
    assert_eq!(api.last().headers["authorization"], "Bearer operator");
    assert_eq!(free(gateway.post("/v1/messages/count_tokens", "{}")).await.status, 200);

    let held = ask(&gateway, "free-key-1").header("X-Hold", 1);
    let _answers = [held.begin().await, held.begin().await];
    api.wait_for(4).await;
    assert_eq!(ask(&gateway, "free-key-1").await.json()["limit"], "in_progress");
    assert_eq!(ask(&gateway, "pro-key-1").await.status, 200);
}

/// With one timeout cut short at a time, to show that it is the one that ends that wait.
#[tokio::test]
async fn llm_sets_the_timeouts_that_apply_to_a_slow_model() {
    for setting in ["response_timeout", "stream_timeout", "drain_timeout"] {
        let Script { listener, url } = Script::start().await;
        let config = include_str!("../../../examples/llm.toml")
            .replace(&format!("{setting} = \"10min\""), &format!("{setting} = '300ms'"))
            .replace("127.0.0.1:8080", "127.0.0.1:0")
            .replace("http://127.0.0.1:8000", &url);
        let gateway = Gateway::start(&config).await;
        let mut client = ask(&gateway, "free-key-1").begin().await;
        let mut model = Wire(BufReader::new(in_time(listener.accept()).await.unwrap().0));
        if setting == "response_timeout" {
            assert_eq!(client.answer().await.json()["error"]["type"], "timeout_error");
            continue;
        }
        model.0.read_until(b'}', &mut Vec::new()).await.unwrap();
        model.send(format!("{STREAM_HEAD}{WORD}")).await;
        assert_eq!(client.head().await.status, 200);
        if setting == "drain_timeout" {
            gateway.signal(Signal::TERM);
        }
        // Less than any of their defaults.
        let rest = tokio::time::timeout(Duration::from_secs(20), client.rest()).await;
        assert!(!rest.expect(setting).ends_with("0\r\n\r\n"), "{setting}");
    }
}

/// Ends TLS for `localhost` in front of the API, and returns its URL and its certificate.
async fn over_tls(api: &Api) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![made.cert.der().clone()],
            made.signing_key.serialize_der().try_into().unwrap(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, behind) =
        (format!("https://localhost:{}", listener.local_addr().unwrap().port()), api.address);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            tokio::spawn(async move {
                let mut plain = tokio::net::TcpStream::connect(behind).await?;
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut plain).await
            });
        }
    });
    (url, made.cert.pem())
}

#[tokio::test]
async fn outbound() {
    let (api, folder) = (Api::start().await, Folder::new());
    let (url, certificate) = over_tls(&api).await;
    folder.write("ca.pem", certificate);
    let gateway =
        example("outbound", &url, &[("SSL_CERT_FILE", folder.path("ca.pem").to_str().unwrap())])
            .await;

    let refused =
        gateway.post("/", "job").header("X-Status", 429).header("X-Reply-Retry-After", 2).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "2"));
    let jobs = (0..4).map(|job| gateway.post("/", &job.to_string()).into_future());
    assert!(futures_util::future::join_all(jobs).await.iter().all(|answer| answer.status == 200));

    let seen = api.seen();
    let mut bodies: Vec<_> = seen[1..].iter().map(|seen| seen.body.clone()).collect();
    bodies.sort();
    assert_eq!(bodies, ["0", "1", "2", "3"], "each job is sent once");
    for (turn, job) in seen[1..].iter().enumerate() {
        assert!(job.at - seen[0].at >= Duration::from_millis(2000 + 600 * turn as u64));
        assert_eq!(job.headers["host"], url["https://".len()..]);
        assert!(!job.headers.contains_key("x-forwarded-for"));
    }
}
