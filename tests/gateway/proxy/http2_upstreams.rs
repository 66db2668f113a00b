//! Upstreams that speak HTTP/2 or TLS.

use h2::Reason;
use http::{Response, Version};
use tokio::io::AsyncReadExt;

use super::kit::http2::{Client, Server, request};
use super::kit::pki::Ca;
use super::kit::*;
use crate::support::*;

const KEEP: &str = "upstreams.api.idle_timeout = '1h'";

#[tokio::test]
async fn a_request_beyond_the_servers_stream_cap_uses_a_new_connection() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "").await;
    let serving = async {
        let mut first = Server::accept(&script, 2).await;
        let held = [first.next().await, first.next().await];
        Server::accept(&script, 2).await.agree().await;
        for (_, mut reply) in held {
            reply.send_response(Response::new(()), true).unwrap();
        }
    };
    let call = gateway.get("/");
    assert_eq!(tokio::join!(call.passes_at_once(3), serving).0, 3);
    assert!(script.has_no_caller());
}

/// A gateway whose one client has three streams open at the server, and what keeps them open.
async fn with_three_streams(script: &Script) -> (Gateway, Server, impl Sized + use<>) {
    let settings = format!("{KEEP}\nserver.trusted_proxies = ['127.0.0.1']");
    let gateway = front(&script.url_as("h2c"), &settings).await;
    let call = gateway.get("/");
    let clients = [call.begin().await, call.begin().await, call.begin().await];
    let mut server = Server::accept(script, 99).await;
    let streams = [server.next().await, server.next().await, server.next().await];
    (gateway, server, (clients, streams))
}

#[tokio::test]
async fn a_clients_fourth_stream_stays_off_the_connection_that_others_use() {
    let script = Script::start().await;
    let (gateway, mut common, _open) = with_three_streams(&script).await;
    let _fourth = gateway.get("/").begin().await;
    let mut apart = Server::accept(&script, 99).await;
    let _asked = apart.next().await;
    let (heavy, light) = (gateway.get("/"), gateway.get("/").from("192.0.2.2"));
    assert_eq!(tokio::join!(light.status(), common.agree()).0, 200);
    assert_eq!(tokio::join!(heavy.status(), apart.agree()).0, 200);
    assert!(script.has_no_caller());
}

#[tokio::test]
async fn a_fourth_stream_shares_after_all_if_the_server_takes_no_other_connection() {
    let script = Script::start().await;
    let (gateway, mut common, _open) = with_three_streams(&script).await;
    let mut fourth = gateway.post("/", "body").begin().await;
    drop(script.stream().await);
    common.agree().await;
    assert_eq!(fourth.answer().await.status, 200);
}

#[tokio::test]
async fn a_burst_of_quick_requests_opens_at_most_one_connection_for_each_tier() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), KEEP).await;
    let (call, mut connections) = (gateway.get("/"), 0);
    let serving = async {
        loop {
            let mut server = Server::accept(&script, 256).await;
            connections += 1;
            tokio::spawn(async move {
                loop {
                    server.agree().await;
                }
            });
        }
    };
    tokio::select! {
        passed = call.passes_at_once(200) => assert_eq!(passed, 200),
        () = serving => {}
    }
    assert!((1..=4).contains(&connections), "{connections}");
}

#[tokio::test]
async fn a_post_is_sent_again_only_if_its_stream_was_refused() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), KEEP).await;
    let mut client = gateway.post("/", "body").begin().await;
    let mut server = Server::accept(&script, 9).await;
    server.next().await.1.send_reset(Reason::REFUSED_STREAM);
    let (mut asked, mut reply) = server.next().await;
    assert_eq!(http2::text(asked.body_mut()).await.unwrap(), "body");
    reply.send_reset(Reason::INTERNAL_ERROR);
    assert_eq!(client.answer().await.status, 502);

    let mut client = gateway.post("/", "body").begin().await;
    let _asked = server.next().await;
    server.task.abort();
    assert_eq!(client.answer().await.status, 502);
    assert!(script.has_no_caller());
}

#[tokio::test]
async fn a_server_that_goes_away_finishes_what_it_began_and_no_post_is_repeated() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), KEEP).await;
    let mut answered = gateway.post("/", "body").begin().await;
    let mut server = Server::accept(&script, 9).await;
    let (_first, mut reply) = server.next().await;
    let mut abandoned = gateway.post("/", "body").begin().await;
    let _second = server.next().await;
    server.go_away();
    pause(100).await;
    reply.send_response(Response::new(()), true).unwrap();
    assert_eq!(answered.answer().await.status, 200);

    let mut later = gateway.post("/", "body").begin().await;
    Server::accept(&script, 9).await.agree().await;
    assert_eq!(later.answer().await.status, 200);
    server.task.abort();
    assert_eq!(abandoned.answer().await.status, 502);
}

#[tokio::test]
async fn a_connection_on_which_a_request_timed_out_takes_no_more() {
    let script = Script::start().await;
    let settings = format!("{KEEP}\nupstreams.api.response_timeout = '2s'");
    let gateway = front(&script.url_as("h2c"), &settings).await;
    let mut client = gateway.get("/").begin().await;
    let mut silent = Server::accept(&script, 9).await;
    let _asked = silent.next().await;
    assert_eq!(client.answer().await.status, 504);
    let mut client = gateway.get("/").begin().await;
    Server::accept(&script, 9).await.agree().await;
    assert_eq!(client.answer().await.status, 200);
}

#[tokio::test]
async fn an_early_answer_that_ends_the_stream_arrives_whole() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "").await;
    let post = Call::new(gateway.address, "POST", "/").header("Content-Length", 1_000_000);
    let mut client = post.begin().await;
    let (asked, mut reply) = Server::accept(&script, 9).await.next().await;
    let head = Response::builder().status(413).header("proxy-authenticate", "a").body(()).unwrap();
    reply.send_response(head, false).unwrap().send_data("no".into(), true).unwrap();
    drop((asked, reply));
    let answer = client.answer().await;
    assert_eq!((answer.status, &*answer.body), (413, "no"));
    assert!(!answer.headers.contains_key("proxy-authenticate"));
}

#[tokio::test]
async fn a_whole_body_whose_stream_ends_late_is_not_taken_for_cut_short() {
    const LENGTH: usize = 2_000_000;
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "").await;
    let mut client = gateway.get("/").header("Connection", "close").begin().await;
    let (_asked, mut reply) = Server::accept(&script, 9).await.next().await;
    let head = Response::builder().header("content-length", LENGTH).body(()).unwrap();
    let mut body = reply.send_response(head, false).unwrap();
    body.send_data(vec![0; LENGTH].into(), false).unwrap();
    client.head().await;
    pause(1000).await;
    assert_eq!(in_time(client.0.read_to_end(&mut Vec::new())).await.unwrap(), LENGTH);
}

#[tokio::test]
async fn trailers_follow_a_body_of_stated_length() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "").await;
    let client = Client::connect(gateway.address).await;
    let response = client.begin(request("GET", "/")).await;
    let (_asked, mut reply) = Server::accept(&script, 9).await.next().await;
    let head = Response::builder().header("content-length", 2).body(()).unwrap();
    let mut sent = reply.send_response(head, false).unwrap();
    sent.send_data("ok".into(), false).unwrap();
    let mut body = in_time(response).await.unwrap().into_body();
    assert_eq!(in_time(body.data()).await.unwrap().unwrap(), "ok");
    sent.send_trailers([("x-sum".parse().unwrap(), 1.into())].into_iter().collect()).unwrap();
    assert_eq!(in_time(body.trailers()).await.unwrap().unwrap()["x-sum"], "1");
}

/// A gateway that trusts `ca`, and has a certificate from it in `client.pem`.
async fn secure_front(ca: &Ca, url: &str, settings: &str) -> Gateway {
    let settings = format!("upstreams.api.ca = 'ca.pem'\n{KEEP}\n{settings}");
    let folder = Folder::with_config(&config(&[url], &settings));
    folder.write("ca.pem", ca.pem());
    folder.write("client.pem", ca.issue(&["client.test"]).combined());
    Gateway::start_in(&folder).await
}

#[tokio::test]
async fn an_https_upstream_chooses_its_protocol_by_alpn() {
    let (ca, api) = (Ca::new(), Api::start().await);
    for (offered, settings, version) in [
        ("h2 http/1.1", "", Version::HTTP_2),
        ("h2 http/1.1", "upstreams.api.http2 = false", Version::HTTP_11),
        ("http/1.1", "", Version::HTTP_11),
        ("", "", Version::HTTP_11),
    ] {
        let port = Port::new();
        let _server = port.serve(&api, Some(ca.server("127.0.0.1", offered, false)));
        let gateway = secure_front(&ca, &format!("https://{}", port.address), settings).await;
        assert_eq!(gateway.post("/", "body").await.body, "ok");
        let first = api.last();
        assert_eq!(gateway.get("/").await.body, "ok");
        assert_eq!((first.version, first.connection), (version, api.last().connection));
    }
}

#[tokio::test]
async fn a_declined_upgrade_does_not_take_later_requests_off_http2() {
    let (ca, api, port) = (Ca::new(), Api::start().await, Port::new());
    let _server = port.serve(&api, Some(ca.server("127.0.0.1", "h2 http/1.1", false)));
    let gateway = secure_front(&ca, &format!("https://{}", port.address), "").await;
    for _ in 0..2 {
        gateway.get("/").header("Connection", "upgrade").header("Upgrade", "websocket").await;
        assert_eq!(api.last().version, Version::HTTP_11);
        gateway.get("/").await;
        assert_eq!(api.last().version, Version::HTTP_2);
    }
}

#[tokio::test]
async fn an_upstream_is_verified_by_its_ca_and_its_name() {
    let (ca, stranger, api, port) = (Ca::new(), Ca::new(), Api::start().await, Port::new());
    let _server = port.serve(&api, Some(ca.server("api.test", "", false)));
    let (url, named) =
        (format!("https://{}", port.address), "upstreams.api.server_name = 'api.test'");
    for (trusted, settings) in [(&stranger, named), (&ca, "")] {
        let gateway = secure_front(trusted, &url, settings).await;
        assert_eq!(gateway.get("/").await.status, 502);
        gateway.wait_for_log("invalid peer certificate").await;
    }
    assert_eq!(api.count(), 0);
    assert_eq!(secure_front(&ca, &url, named).await.get("/").await.status, 200);
}

#[tokio::test]
async fn an_https_upstream_with_a_name_gets_that_name_as_its_host() {
    let (ca, api, port) = (Ca::new(), Api::start().await, Port::new());
    let _server = port.serve(&api, Some(ca.server("localhost", "", false)));
    let host = format!("localhost:{}", port.address.port());
    let gateway = secure_front(&ca, &format!("https://{host}"), "").await;
    assert_eq!(gateway.get("/").await.status, 200);
    assert_eq!(api.last().headers["host"], host);
}

#[tokio::test]
async fn a_client_certificate_is_shown_to_an_upstream_that_demands_one() {
    let (ca, api, port) = (Ca::new(), Api::start().await, Port::new());
    let _server = port.serve(&api, Some(ca.server("127.0.0.1", "h2", true)));
    for (settings, status) in [("", 502), ("upstreams.api.cert = 'client.pem'", 200)] {
        let gateway = secure_front(&ca, &format!("https://{}", port.address), settings).await;
        assert_eq!(gateway.get("/").await.status, status);
    }
}
