use super::*;

#[tokio::test]
async fn a_reload_takes_the_file_or_answers_with_its_mistakes() {
    let gateway = Gateway::start(&limited("rate = '1/h'", "")).await;
    gateway.folder.write_config(&limited("rate = 'fast'\nbrust = 2", ""));
    let refused = gateway.api("POST", "reload").await;
    assert_eq!((refused.status, &refused.json()["reloaded"]), (422, &false.into()));
    let mistakes = refused.json()["mistakes"].clone();
    assert!(mistakes[0].as_str().unwrap().contains("this is not a rate"));
    assert!(mistakes[1].as_str().unwrap().contains("did you mean `burst`?"));
    assert_eq!(gateway.metrics().await.count("last_reload_successful"), 0);

    gateway.folder.write_config(&limited("rate = '3/h'", "").replace("workers = 2", "workers = 3"));
    let taken = gateway.ask("POST", "reload").await;
    assert_eq!((&taken["reloaded"], &taken["needs_restart"][0]), (&true.into(), &"workers".into()));
    assert_eq!(gateway.get("/").await.number("x-ratelimit-limit"), 3);
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.count("reloads_total{result='taken'}"), 1);
    assert_eq!(metrics.count("reloads_total{result='failed'}"), 1);
}

#[tokio::test]
async fn a_reload_starts_moves_and_stops_the_listener() {
    let gateway = Gateway::start(NEEDS_NOTHING).await;
    assert!(gateway.reload(&config(NEEDS_NOTHING)).await);
    let (first, call) = (gateway.admin_address(), gateway.api("GET", "bans"));
    let mut kept = call.begin().await;
    assert_eq!(kept.answer().await.status, 200);

    assert!(gateway.reload(&config(NEEDS_NOTHING).replace("'127.0.0.1:0'", "'127.0.0.2:0'")).await);
    assert_ne!(gateway.admin_address().ip(), first.ip());
    assert_eq!(gateway.api("GET", "bans").status().await, 200);
    kept.send(call.text()).await;
    assert_eq!(kept.answer().await.status, 503);

    let second = gateway.admin_address();
    assert!(gateway.reload(NEEDS_NOTHING).await);
    eventually("it is closed", async || std::net::TcpStream::connect(second).is_err()).await;
}

#[tokio::test]
async fn an_address_in_use_is_a_mistake_that_changes_nothing() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let moved =
        config(NEEDS_NOTHING).replace("127.0.0.1:0", &taken.local_addr().unwrap().to_string());
    assert!(!gateway.reload(&moved).await);
    gateway.wait_for_log("cannot listen on").await;
    assert_eq!(gateway.admin("GET", "/readyz").status().await, 200);
}

#[tokio::test]
async fn during_a_drain_it_is_alive_and_not_ready() {
    let api = Api::start().await;
    let mut gateway =
        Gateway::start(&config(&format!("[[routes]]\nupstream = '{}'", api.url))).await;
    let mut held = gateway.get("/").header("X-Hold", 1).header("Connection", "close").begin().await;
    api.wait_for(1).await;
    gateway.signal(Signal::TERM);
    gateway.wait_for_log("draining").await;
    let ready = gateway.admin("GET", "/readyz").await;
    assert_eq!((ready.status, &ready.json()["status"]), (503, &"draining".into()));
    assert_eq!(gateway.admin("GET", "/healthz").status().await, 200);
    assert_eq!(gateway.metrics().await.count("connections"), 1);
    assert_eq!(gateway.api("POST", "reload").status().await, 503);
    api.release();
    assert_eq!(held.answer().await.status, 200);
    assert!(gateway.exit_status().await.success());
}
