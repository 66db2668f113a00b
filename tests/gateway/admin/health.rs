use super::*;

/// The gateway's own file has port 0, so the command gets one with the ports that they became.
async fn health(text: String) -> Finished {
    let folder = Folder::with_config(&text);
    tokio::task::spawn_blocking(move || folder.run(&["health"])).await.unwrap()
}

fn listening_on(address: impl std::fmt::Display) -> String {
    format!("{NEEDS_NOTHING}[[listeners]]\naddress = '{address}'\n")
}

#[tokio::test]
async fn it_asks_the_admin_listener_even_at_a_wildcard_address_and_despite_a_mistake() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(&format!("[[routes]]\nupstream = '{}'", api.url))).await;
    let port = gateway.admin_address().port();
    let file =
        format!("[admin]\naddress = '0.0.0.0:{port}'\ntoken = '${{NOT_SET}}'\n{NEEDS_NOTHING}");
    let ready = health(file.clone()).await;
    assert_eq!((ready.code, ready.stdout), (0, format!("ready at 127.0.0.1:{port}\n")));

    let _held = gateway.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    gateway.signal(Signal::TERM);
    gateway.wait_for_log("draining").await;
    let draining = health(file).await;
    assert_eq!(draining.code, 1);
    assert!(draining.stderr.contains("503"), "{}", draining.stderr);
}

#[tokio::test]
async fn without_an_admin_listener_it_tries_the_first_listener_and_is_charged_nothing() {
    let limited = format!("[limits.a]\nrate = '1/h'\n{NEEDS_NOTHING}limits = ['a']");
    let gateway = Gateway::start(&limited).await;
    assert_eq!(health(listening_on(gateway.address)).await.code, 0);
    assert_eq!(gateway.get("/").status().await, 200);

    gateway.signal(Signal::STOP);
    let hung = health(listening_on(gateway.address)).await;
    assert_eq!(hung.code, 1);
    assert!(hung.stderr.contains("no answer within"), "{}", hung.stderr);
}

#[tokio::test]
async fn it_fails_when_nothing_listens_or_the_port_is_not_known() {
    let bound = tokio::net::TcpSocket::new_v4().unwrap();
    bound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    assert_eq!(health(listening_on(bound.local_addr().unwrap())).await.code, 1);
    let unknown = health(NEEDS_NOTHING.into()).await;
    assert_eq!(unknown.code, 1);
    assert!(unknown.stderr.contains("fixed port"));
    let unreadable = health("[".into()).await;
    assert_eq!((unreadable.code, unreadable.stderr.contains("fixed port")), (1, false));
}
