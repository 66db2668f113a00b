//! Neither a resumed session nor an open connection outlasts the rules that it began under.

use std::time::Duration;

use super::*;

/// Whether a new connection resumed a session, and what it got.
async fn visit(client: &TlsClient, address: SocketAddr) -> (bool, String) {
    let mut connection = Connection::open(client, address).await;
    (connection.is_resumed, connection.get("/").await)
}

/// One of each kind, which has been served `expected`.
async fn served(clients: &[TlsClient], address: SocketAddr, expected: &str) -> Vec<Connection> {
    let mut all = Vec::new();
    for client in clients {
        let mut connection = Connection::open(client, address).await;
        assert_eq!(connection.get("/").await, expected);
        all.push(connection);
    }
    all
}

async fn assert_last_answer(connections: Vec<Connection>, expected: &str) {
    for mut connection in connections {
        assert_eq!(connection.get("/").await, expected);
        connection.wait_until_closed().await;
    }
}

#[tokio::test]
async fn a_session_keeps_its_name_and_a_reload_that_changes_nothing_keeps_the_session() {
    let site = Site::new();
    let gateway = site.start(ROUTES, &[REQUIRED]).await;
    let clients = site.clients(Some(&site.a.sign(named("acme"))));
    let open = served(&clients, gateway.address, "acme").await;
    assert!(gateway.reload(&config(ROUTES, &[REQUIRED])).await);
    for (client, mut connection) in clients.iter().zip(open) {
        assert_eq!(visit(client, gateway.address).await, (true, "acme".into()));
        assert_eq!([connection.get("/").await, connection.get("/").await], ["acme", "acme"]);
    }
}

#[tokio::test]
async fn a_session_from_one_listener_is_worth_nothing_on_another() {
    let site = Site::new();
    let routes = "routes.respond.body = '{client_cert}'";
    let gateway = site.start(routes, &[REQUIRED, "", OPTIONAL, "client_ca = 'b.pem'"]).await;
    let foreign = site.b.sign(named("acme"));
    for (pair, listener, name) in [(None, 1, ""), (None, 2, ""), (Some(&foreign), 3, "acme")] {
        for client in site.clients(pair) {
            let lax = gateway.addresses()[listener];
            assert_eq!(visit(&client, lax).await, (false, name.into()));
            assert_eq!(visit(&client, lax).await, (true, name.into()));
            assert_eq!(visit(&client, gateway.address).await, (false, "closed".into()));
        }
    }
}

#[tokio::test]
async fn a_reload_that_asks_for_more_reaches_sessions_and_open_connections() {
    let site = Site::new();
    let acme = site.a.sign(named("acme"));
    site.folder.write("a.crl", site.a.revoking(&[&acme], 4000));
    let revoking = format!("{REQUIRED}\nclient_crl = 'a.crl'");
    for (before, after, pair, name) in [
        ("", REQUIRED, None, ""),
        (OPTIONAL, REQUIRED, None, ""),
        (REQUIRED, "client_ca = 'b.pem'", Some(&acme), "acme"),
        (REQUIRED, &revoking, Some(&acme), "acme"),
    ] {
        let (gateway, clients) = (site.start(ROUTES, &[before]).await, site.clients(pair));
        let open = served(&clients, gateway.address, name).await;
        assert!(gateway.reload(&config(ROUTES, &[after])).await);
        assert_last_answer(open, "421").await;
        for client in &clients {
            assert_eq!(visit(client, gateway.address).await, (false, "closed".into()), "{after}");
        }
    }
}

#[tokio::test]
async fn a_plain_connection_does_not_outlast_its_listeners_change_or_removal() {
    let (site, routes) = (Site::new(), "routes.respond.body = 'in'");
    site.folder.write_config(&format!("{routes}\n{LISTENER}{LISTENER}"));
    let gateway = Gateway::start_in(&site.folder).await;
    let mut wires = Vec::new();
    for address in gateway.addresses() {
        wires.push(Call::new(address, "GET", "/").begin().await);
        assert_eq!(wires.last_mut().unwrap().answer().await.status, 200);
    }
    assert!(gateway.reload(&config(routes, &[REQUIRED])).await);
    for wire in &mut wires {
        wire.send(gateway.get("/").text().repeat(2)).await;
        assert_eq!((wire.answer().await.status, wire.rest().await), (421, String::new()));
    }
}

#[tokio::test]
async fn a_client_that_was_never_asked_is_served_and_then_asked() {
    let site = Site::new();
    let gateway = site.start(ROUTES, &[""]).await;
    let clients = site.clients(Some(&site.a.sign(named("acme"))));
    let open = served(&clients, gateway.address, "").await;
    assert!(gateway.reload(&config(ROUTES, &[OPTIONAL])).await);
    assert_last_answer(open, "").await;
    let open = served(&clients, gateway.address, "acme").await;
    // And a name ends with the CA that vouched for it.
    assert!(gateway.reload(&config(ROUTES, &[""])).await);
    assert_last_answer(open, "421").await;
    served(&clients, gateway.address, "").await;
}

#[tokio::test]
async fn changed_files_are_taken_without_a_reload_and_broken_ones_are_not() {
    let site = Site::new();
    let [kept, gone] = ["kept", "gone"].map(|name| site.a.sign(named(name)));
    site.folder.write("a.crl", site.a.revoking(&[], 4000));
    let gateway = site.start(ROUTES, &[&format!("{REQUIRED}\nclient_crl = 'a.crl'")]).await;
    site.folder.write("a.pem", &site.a.pem()[..100]);
    gateway.wait_for_log("keeping the `client_ca` and `client_crl` in use").await;
    let (keeping, going) = (site.clients(Some(&kept)), site.clients(Some(&gone)));
    let open = served(&keeping, gateway.address, "kept").await;
    let doomed = served(&going, gateway.address, "gone").await;

    site.folder.write("a.crl", site.a.revoking(&[&gone], 4000) + &site.b.revoking(&[], 4000));
    site.folder.write("a.pem", site.a.pem() + &site.b.pem());
    gateway.wait_for_log("using the changed `client_ca` or `client_crl`").await;
    assert_last_answer(doomed, "421").await;
    for (mut connection, client) in open.into_iter().zip(&going) {
        assert_eq!([connection.get("/").await, connection.get("/").await], ["kept", "kept"]);
        assert_eq!(visit(client, gateway.address).await, (false, "closed".into()));
    }
    assert_eq!(site.outcome(Some(&site.b.sign(named("new"))), gateway.address, "/").await, "new");
}

#[tokio::test]
async fn sessions_and_connections_end_with_their_certificate() {
    let (site, life) = (Site::new(), Duration::from_secs(8));
    let gateway = site.start(ROUTES, &[REQUIRED]).await;
    let (mut brief, now) = (named("brief"), std::time::UNIX_EPOCH.elapsed().unwrap());
    brief.not_after = rcgen::date_time_ymd(1970, 1, 1) + now + life;
    let clients = site.clients(Some(&site.a.sign(brief)));
    let open = served(&clients, gateway.address, "brief").await;
    tokio::time::sleep(life + Duration::from_secs(1)).await;
    assert_last_answer(open, "421").await;
    for client in &clients {
        // Not resumed, so a client that has a new certificate would have sent it.
        assert_eq!(visit(client, gateway.address).await, (false, "closed".into()));
    }
}
