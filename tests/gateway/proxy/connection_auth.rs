//! NTLM and Negotiate, which sign in a connection.

use http::Version;

use super::kit::http2::{Client, request};
use super::kit::pki::Ca;
use super::kit::*;
use crate::support::*;

const KEEP: &str = "upstreams.api.idle_timeout = '1h'";

/// The upstream's connection that the call takes.
async fn carrier(client: &mut Wire, call: Call, api: &Api) -> usize {
    client.send(call.text()).await;
    client.answer().await;
    api.last().connection
}

async fn strangers_carrier(gateway: &Gateway, api: &Api) -> usize {
    carrier(&mut Wire::connect(gateway.address).await, gateway.get("/"), api).await
}

#[tokio::test]
async fn a_signed_in_connection_serves_its_client_and_nobody_else() {
    for scheme in ["http", "h2c"] {
        let api = Api::start().await;
        let url = api.url.replace("http", scheme);
        let gateway = front(&url, KEEP).await;
        for credentials in ["NTLM abc", "ntlm abc", "NEGOTIATE\tabc", "Kerberos abc"] {
            let shared = strangers_carrier(&gateway, &api).await;
            let mut user = Wire::connect(gateway.address).await;
            let sign_in = gateway.get("/").header("Authorization", credentials);
            let own = carrier(&mut user, sign_in.clone(), &api).await;
            assert_ne!(own, shared);
            assert_eq!(strangers_carrier(&gateway, &api).await, shared);
            assert_eq!(carrier(&mut user, sign_in, &api).await, own);
            assert!(gateway.reload(&config(&[&url], KEEP)).await);
            assert_eq!(strangers_carrier(&gateway, &api).await, shared);
            assert_eq!(carrier(&mut user, gateway.get("/"), &api).await, own);
        }
    }
}

#[tokio::test]
async fn other_schemes_share_connections() {
    let api = Api::start().await;
    let gateway = front(&api.url, KEEP).await;
    for credentials in ["Bearer ntlm", "Basic abc", "Digest realm=\"a\""] {
        gateway.get("/").header("Authorization", credentials).await;
        assert_eq!(api.last().connection, 0);
    }
}

#[tokio::test]
async fn a_handshake_stays_with_the_server_and_connection_that_challenged() {
    let (api, other) = (Api::start().await, Api::start().await);
    let gateway = Gateway::start(&config(&[&api.url, &other.url], KEEP)).await;
    let mut user = Wire::connect(gateway.address).await;
    let challenged = gateway.get("/").header("X-Status", 401);
    let challenged = challenged.header("X-Reply-WWW-Authenticate", "Basic realm=a, Negotiate");
    let sign_in = gateway.get("/").header("Authorization", "Negotiate abc");
    for call in [challenged, sign_in.clone(), sign_in, gateway.get("/")] {
        assert_eq!(carrier(&mut user, call, &api).await, 0);
    }
    assert_eq!((api.count(), other.count()), (4, 0));
    gateway.get("/").statuses(2).await;
    assert_eq!((api.count(), api.last().connection), (5, 1));
}

#[tokio::test]
async fn it_closes_with_its_client_or_when_idle() {
    for (settings, leaves) in [(KEEP, true), ("upstreams.api.idle_timeout = '100ms'", false)] {
        let script = Script::start().await;
        let gateway = front(&script.url, settings).await;
        let mut user = gateway.get("/").header("Authorization", "NTLM abc").begin().await;
        let mut upstream = script.reply(OK).await;
        user.answer().await;
        let _user = (!leaves).then_some(user);
        assert_eq!(upstream.rest().await, "");
    }
}

#[tokio::test]
async fn a_retry_signs_in_no_shared_connection() {
    let (dead, api) = (Port::new(), Api::start().await);
    let gateway = Gateway::start(&config(&[&dead.url, &api.url], KEEP)).await;
    let mut user = Wire::connect(gateway.address).await;
    let own = carrier(&mut user, gateway.get("/").header("Authorization", "NTLM a"), &api).await;
    assert_ne!(strangers_carrier(&gateway, &api).await, own);
    assert_eq!(carrier(&mut user, gateway.get("/"), &api).await, own);
}

#[tokio::test]
async fn the_clients_on_one_connection_of_a_proxy_are_kept_apart() {
    let api = Api::start().await;
    let gateway = front(&api.url, &format!("{KEEP}\nserver.trusted_proxies = ['127.0.0.1']")).await;
    let mut proxy = Wire::connect(gateway.address).await;
    let (user, stranger) = (gateway.get("/").from("192.0.2.1"), gateway.get("/").from("192.0.2.2"));
    let own = carrier(&mut proxy, user.clone().header("Authorization", "NTLM a"), &api).await;
    assert_ne!(carrier(&mut proxy, stranger, &api).await, own);
    assert_eq!(carrier(&mut proxy, user, &api).await, own);
}

#[tokio::test]
async fn an_http2_client_signs_in_over_http1_to_a_server_that_offers_both() {
    let (ca, api, port) = (Ca::new(), Api::start().await, Port::new());
    let _server = port.serve(&api, Some(ca.server("127.0.0.1", "h2 http/1.1", false)));
    let settings = format!("{KEEP}\nupstreams.api.ca = 'ca.pem'");
    let folder = Folder::with_config(&config(&[&format!("https://{}", port.address)], &settings));
    folder.write("ca.pem", ca.pem());
    let gateway = Gateway::start_in(&folder).await;
    let user = Client::connect(gateway.address).await;
    user.call(request("GET", "/").header("authorization", "NTLM a")).await;
    gateway.get("/").await;
    user.call(request("GET", "/")).await;
    let seen: Vec<_> = api.seen().iter().map(|seen| (seen.version, seen.connection)).collect();
    assert_eq!(seen, [(Version::HTTP_11, 0), (Version::HTTP_2, 1), (Version::HTTP_11, 0)]);
}
