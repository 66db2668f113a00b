//! Reloading, by signal and by watching.

use std::cell::Cell;

use futures_util::future::join_all;
use tokio::net::TcpStream;

use super::kit::*;
use crate::support::*;

fn saying(text: &str) -> String {
    format!("[[routes]]\npath = '/word'\nrespond = {{ status = 200, body = '{text}' }}\n")
}

#[tokio::test]
async fn an_exhausted_limit_stays_exhausted_when_the_file_is_reordered() {
    let (one, other) = ("[limits.one]\nrate = '1/h'\n", "[limits.other]\nrate = '9/h'\n");
    let route =
        |path, limit| saying("ok").replace("/word", path) + &format!("limits = ['{limit}']\n");
    let gateway = Gateway::start(&[one, &route("/a", "one")].concat()).await;
    assert_eq!(gateway.get("/a").statuses(2).await, [200, 429]);
    assert!(
        gateway.reload(&[&route("/b", "other"), &route("/a", "one"), other, one].concat()).await
    );
    assert_eq!((gateway.get("/a").await.status, gateway.get("/b").await.status), (429, 200));
}

#[tokio::test]
async fn websocket_event_and_grpc_streams_survive_ten_reloads() {
    let (events, sockets, calls) =
        (Script::start().await, websocket::serve().await, grpc::serve().await);
    let routes = [("/events", &events.url), ("/socket", &sockets), ("/echo", &calls)]
        .map(|(path, url)| format!("[[routes]]\npath = '{path}'\nupstream = '{url}'\n"))
        .concat();
    let gateway = Gateway::start(&routes).await;
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    let mut socket = websocket::Client::over(stream).await;
    let mut chat = grpc::Client::connect(gateway.address).await.chat().await;
    let mut listener = gateway.get("/events").begin().await;
    let mut source = events.reply(CHUNKED).await;
    for round in 0..10 {
        // Every other file has none of the streams' routes and upstreams.
        assert!(
            gateway.reload(&if round % 2 == 0 { saying("other") } else { routes.clone() }).await
        );
        assert!(socket.echoes("hello").await);
        assert_eq!(chat.say("hello").await.unwrap(), "hello");
        source.send("9\r\ndata: 1\n\n\r\n").await;
        listener.until("data: 1").await;
    }
    assert_eq!(chat.end().await, "0");
}

#[tokio::test]
async fn a_hundred_reloads_under_load_lose_no_request_and_no_count() {
    let apis = [Api::start().await, Api::start().await];
    let file = |round: usize| {
        let limit = "limits.l = { rate = '1/day', burst = 10000 }\nroute_defaults.limits = ['l']";
        let url = apis[round % 2].url.replace("http", ["http", "h2c", "http"][round % 3]);
        config(&[&url], limit).replace("workers = 1", "workers = 2")
    };
    let gateway = Gateway::start(&file(0)).await;
    let (round, sent) = (Cell::new(0), Cell::new(0));
    let load = async |style: usize| {
        let (post, mut kept) = (gateway.post("/", "body"), Wire::connect(gateway.address).await);
        let shared = http2::Client::connect(gateway.address).await;
        // Each round has its share of the limit, so that the load lasts to the last reload.
        while round.get() < 100 {
            if sent.get() > 90 * (round.get() + 1) {
                pause(1).await;
                continue;
            }
            sent.update(|sent| sent + 1);
            let answer = match style % 3 {
                0 => post.clone().await,
                1 => shared.call(http2::request("POST", "/")).await,
                _ => {
                    kept.send(post.text()).await;
                    kept.answer().await
                }
            };
            assert_eq!((answer.status, &*answer.body), (200, "ok"));
        }
    };
    let reloading = async {
        while round.get() < 100 {
            assert!(gateway.reload(&file(round.get() + 1)).await);
            round.update(|round| round + 1);
        }
    };
    tokio::join!(join_all((0..6).map(load)), reloading);
    assert_eq!(apis[0].count() + apis[1].count(), sent.get());
    let remaining = gateway.get("/").await.number("x-ratelimit-remaining");
    assert_eq!(remaining as usize, 10_000 - sent.get() - 1);
}

#[tokio::test]
async fn a_request_under_way_finishes_with_its_old_upstream() {
    let (old, new) = (Api::start().await, Api::start().await);
    let gateway = front(&old.url, "").await;
    let mut client = gateway.get("/").header("X-Hold", 1).begin().await;
    old.wait_for(1).await;
    assert!(gateway.reload(&config(&[&new.url], "")).await);
    old.release();
    assert_eq!(client.answer().await.status, 200);
    client.send(gateway.get("/").text()).await;
    assert_eq!(client.answer().await.status, 200);
    assert_eq!((old.count(), new.count()), (1, 1));
}

#[tokio::test]
async fn listeners_come_and_go_and_their_connections_stay() {
    let gateway = Gateway::start(&saying("ok")).await;
    assert!(gateway.reload(&[&saying("ok"), LISTENER, LISTENER].concat()).await);
    let added = gateway.addresses()[1];
    let call = Call::new(added, "GET", "/word");
    let mut client = call.begin().await;
    assert_eq!(client.answer().await.body, "ok");

    assert!(gateway.reload(&saying("still")).await);
    assert!(gateway.log().contains(&format!("no longer listening on {added}")));
    // While this connection lasts, no other test can be given the port.
    eventually("the port closes", async || TcpStream::connect(added).await.is_err()).await;
    client.send(call.text()).await;
    assert_eq!(client.answer().await.body, "still");
    assert_eq!(gateway.get("/word").await.body, "still");
}

#[tokio::test]
async fn a_bad_file_is_logged_and_changes_nothing() {
    let (gateway, taken) = (Gateway::start(&saying("old")).await, Script::start().await);
    let in_use = LISTENER.replace("127.0.0.1:0", &taken.url["http://".len()..]);
    for (rest, complaint) in [
        ("limits = ['missing']", "missing"),
        ("not toml", "gateway.toml:4"),
        (&in_use, "cannot listen on"),
        (&format!("{LISTENER}tls = [{{ cert = 'absent.pem' }}]"), "absent.pem"),
    ] {
        assert!(!gateway.reload(&(saying("new") + rest)).await, "{rest}");
        gateway.wait_for_log(complaint).await;
        assert_eq!(gateway.get("/word").await.body, "old");
    }
    assert!(gateway.reload(&saying("new")).await);
    assert_eq!(gateway.get("/word").await.body, "new");
}

#[tokio::test]
async fn a_setting_that_needs_a_restart_is_named_and_the_rest_is_taken() {
    let gateway = Gateway::start(&(saying("old") + "[server]\nworkers = 1")).await;
    assert!(gateway.reload(&(saying("new") + "[server]\nworkers = 2\nstate_file = 's'")).await);
    for name in ["workers", "state_file"] {
        assert!(gateway.log().contains(&format!("`{name}` has changed, and needs a restart")));
    }
    assert_eq!(gateway.get("/word").await.body, "new");
}

#[tokio::test]
async fn watching_follows_the_file_and_the_files_that_it_names() {
    let folder = Folder::with_config(&saying("old"));
    let gateway = Gateway::spawn(&folder, folder.command(&["run", "--watch"])).await;
    let word = gateway.get("/word");
    folder.write_config(&(saying("new") + "deny_ips = ['file:denied.txt']"));
    gateway.wait_for_log("not reloaded").await;
    assert_eq!(word.clone().await.body, "old");
    folder.write("denied.txt", "192.0.2.0/24\n");
    eventually("the file is taken", async || word.clone().await.body == "new").await;
    folder.write("denied.txt", "127.0.0.0/8\n");
    eventually("the list is taken", async || word.status().await == 403).await;
}
