//! Bodies stream both ways, and an answer may come before its request has ended.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::kit::http2::{Client, request};
use super::kit::*;
use crate::support::*;

const TOO_LARGE: &str = "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno";
const UPLOAD: usize = 30_000_000;

fn announcing(gateway: &Gateway, length: usize) -> Call {
    Call::new(gateway.address, "POST", "/").header("Content-Length", length)
}

#[tokio::test]
async fn continue_is_sent_only_to_a_request_that_passes() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    let call = announcing(&gateway, 5).header("Expect", "100-continue");
    let mut client = call.begin().await;
    assert_eq!(client.head().await.status, 100);
    client.send("hello").await;
    assert_eq!(client.answer().await.status, 200);
    assert_eq!(api.last().body, "hello");
    assert!(!api.last().headers.contains_key("expect"));

    let mut client = call.begin().await;
    let refusal = client.answer().await;
    assert_eq!((refusal.status, refusal.header("connection")), (429, "close"));
    assert_eq!(client.rest().await, "");
}

/// Sends all before it reads anything, as simple clients do.
async fn upload_blindly(gateway: &Gateway) -> u16 {
    let mut client = announcing(gateway, UPLOAD).begin().await;
    in_time(client.send(vec![0; UPLOAD])).await;
    client.answer().await.status
}

#[tokio::test]
async fn an_uploader_reads_our_early_429() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    gateway.get("/").await;
    for _ in 0..20 {
        assert_eq!(upload_blindly(&gateway).await, 429);
    }
}

#[tokio::test]
async fn an_uploader_reads_the_upstreams_early_413() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    for round in 0..20 {
        // Some servers close at once, and some just stop reading.
        let upstream = async { Some(script.reply(TOO_LARGE).await).filter(|_| round % 2 == 0) };
        assert_eq!(tokio::join!(upload_blindly(&gateway), upstream).0, 413);
    }
}

#[tokio::test]
async fn an_http2_uploader_that_ignores_a_refusal_is_stopped_and_keeps_its_connection() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    let client = Client::connect(gateway.address).await;
    client.call(request("GET", "/")).await;
    let (response, mut body) = client.open(request("POST", "/")).await;
    body.send_data(vec![0; UPLOAD].into(), false).unwrap();
    assert_eq!(http2::answer(response).await.unwrap().status, 429);
    let reason = in_time(std::future::poll_fn(|context| body.poll_reset(context))).await;
    assert_eq!(reason.unwrap(), h2::Reason::NO_ERROR);
    assert_eq!(client.call(request("GET", "/")).await.status, 429);
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_reads_an_early_answer_during_a_big_upload() {
    let script = Script::start().await;
    let gateway =
        front(&script.url, "limits.l.rate = '40/day'\nroute_defaults.limits = ['l']").await;
    gateway.folder.write("big", vec![0; UPLOAD]);
    let url = format!("http://{}/", gateway.address);
    for status in ["413", "429"] {
        for protocol in ["--http1.1", "--http2-prior-knowledge"].repeat(20) {
            let arguments = ["-sS", "--noproxy", "*", protocol, "-HExpect:", "-Tbig", &url];
            let arguments = [&arguments[..], &["-w", " %{http_code}"]].concat();
            let upstream = async {
                if status == "413" {
                    script.reply(TOO_LARGE).await;
                }
            };
            let (output, ()) = tokio::join!(run(&gateway.folder, "curl", &arguments), upstream);
            let text = String::from_utf8_lossy(&output.stdout);
            let body = if status == "413" { "no" } else { "Too Many Requests" };
            let is_whole = text.ends_with(status) && text.contains(body);
            assert!(output.status.success() && is_whole, "{protocol}: {output:?}");
        }
    }
}

#[tokio::test]
async fn a_connection_stays_usable_after_a_429_on_a_post_whose_body_is_late() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    gateway.get("/").await;
    let mut client = Wire::connect(gateway.address).await;
    for _ in 0..3 {
        client.send(announcing(&gateway, 5).text()).await;
        let refusal = client.answer().await;
        assert_eq!((refusal.status, refusal.headers.get("connection")), (429, None));
        client.send("hello").await;
    }
}

#[tokio::test]
async fn an_upstream_that_accepts_early_still_gets_the_whole_upload() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = announcing(&gateway, 1_000_000).begin().await;
    let mut upstream = script.reply(OK).await;
    assert_eq!(client.answer().await.body, "ok");
    tokio::join!(client.send(vec![0; 1_000_000]), upstream.skip(1_000_000));
}

#[tokio::test]
async fn a_response_that_breaks_off_closes_the_connection_though_the_upload_is_unfinished() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\na").await;
    let upstream = script.reply("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n").await;
    assert_eq!(client.head().await.status, 200);
    drop(upstream);
    assert_eq!(client.rest().await, "");
}

#[tokio::test]
async fn events_arrive_one_by_one_and_a_client_that_leaves_closes_the_upstream() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let head = CHUNKED.replace("OK", "OK\r\nContent-Type: text/event-stream");
    let event = "9\r\ndata: 1\n\n\r\n";

    let mut client = gateway.get("/").begin().await;
    let mut upstream = script.reply(&head).await;
    assert_eq!(client.head().await.header("content-type"), "text/event-stream");
    upstream.send(event).await;
    assert_eq!(client.until("\n\n\r\n").await, event);
    drop(client);
    assert_eq!(upstream.rest().await, "");

    let client = Client::connect(gateway.address).await;
    let response = client.begin(request("GET", "/")).await;
    let mut upstream = script.reply(&head).await;
    let mut body = in_time(response).await.unwrap().into_body();
    upstream.send(event).await;
    assert_eq!(in_time(body.data()).await.unwrap().unwrap(), "data: 1\n\n");
    drop(body);
    assert_eq!(upstream.rest().await, "");
}

#[tokio::test]
async fn a_large_body_arrives_unchanged_over_every_pair_of_protocols() {
    let api = Api::start().await;
    let text: String = (0..400_000).map(|n| format!("{n} ")).collect();
    for scheme in ["http", "h2c"] {
        let gateway = front(&api.url.replace("http", scheme), "").await;
        assert_eq!(gateway.post("/", &text).await.status, 200);
        let client = Client::connect(gateway.address).await;
        let (response, mut body) = client.open(request("POST", "/")).await;
        body.send_data(text.clone().into(), true).unwrap();
        assert_eq!(http2::answer(response).await.unwrap().status, 200);
    }
    assert_eq!(api.seen().iter().filter(|seen| seen.body == text).count(), 4);
}

/// Sends a gigabyte to a reader that starts late, and returns the most memory seen meanwhile.
async fn pour(from: &mut Wire, to: &mut Wire, gateway: &Gateway) -> u64 {
    let piece = vec![0; 1 << 20];
    let sending = async {
        for _ in 0..1024 {
            from.0.write_all(&piece).await.unwrap();
        }
    };
    let reading = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let mut most = 0;
        for _ in 0..64 {
            most = gateway.memory().max(most);
            to.skip(16 << 20).await;
        }
        most
    };
    tokio::join!(sending, reading).1
}

#[tokio::test]
async fn a_gigabyte_goes_up_and_down_in_flat_memory() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = announcing(&gateway, 1 << 30).begin().await;
    let mut upstream = script.reply("").await;
    let allowed = gateway.memory() + (32 << 20);
    assert!(pour(&mut client, &mut upstream, &gateway).await < allowed);
    upstream.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 1 << 30)).await;
    client.head().await;
    assert!(pour(&mut upstream, &mut client, &gateway).await < allowed);
}

#[tokio::test]
async fn an_http2_client_that_does_not_read_holds_the_upstream_back_and_no_other_stream() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let client = Client::connect(gateway.address).await;
    let _unread = client.begin(request("GET", "/")).await;
    let mut upstream = script.reply("HTTP/1.1 200 OK\r\n\r\n").await;
    let mut flood = tokio::io::repeat(0).take(100 << 20);
    let sending = tokio::io::copy(&mut flood, &mut upstream.0);
    assert!(tokio::time::timeout(Duration::from_secs(2), sending).await.is_err());
    let (answer, _) = tokio::join!(client.call(request("GET", "/")), script.reply(OK));
    assert_eq!(answer.body, "ok");
}

#[tokio::test]
async fn an_http2_client_is_told_to_continue_only_under_the_limit() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    let client = http2::Client::connect(gateway.address).await;
    for (interim, status) in [(Some(100), 200), (None, 429)] {
        let head = http2::request("POST", "/").header("expect", "100-continue");
        let (mut response, mut body) = client.open(head).await;
        let heard = in_time(std::future::poll_fn(|context| response.poll_informational(context)));
        assert_eq!(heard.await.map(|head| head.unwrap().status().as_u16()), interim);
        body.send_data("body".into(), true).unwrap();
        assert_eq!(http2::answer(response).await.unwrap().status, status);
    }
}

#[tokio::test]
async fn an_idle_connection_takes_under_four_kilobytes_whatever_it_has_carried() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let call = gateway.post("/", &"b".repeat(20_000)).header("X-Reply-Large", "h".repeat(8000));
    let (mut idle, mut memory) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        for _ in 0..400 {
            let mut wire = call.begin().await;
            assert_eq!(wire.answer().await.status, 200);
            idle.push(wire);
        }
        memory.push(gateway.memory());
    }
    assert!(memory[1].saturating_sub(memory[0]) < 400 * 4000, "{memory:?}");
}
