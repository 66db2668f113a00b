//! HTTP/2 heads and frames that cost far more than their size.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::AsyncReadExt;

use super::*;
use crate::proxy::kit::http2::{self, Client, Server, request};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `GET http://a/` and `POST http://a/`.
const GET_HEAD: &[u8] = b"\x82\x86\x84\x01\x01a";
const POST_HEAD: &[u8] = b"\x83\x86\x84\x01\x01a";

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn preface() -> Vec<u8> {
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(SETTINGS, 0, 0, &[])].concat()
}

pub fn get(stream: u32, head: &[u8]) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, head)
}

/// Sends the frames in one write, and waits for a 200 on this stream.
async fn is_answered(gateway: &Gateway, frames: Vec<u8>, stream: u32) {
    let mut wire = Wire::connect(gateway.address).await;
    wire.send([preface(), frames].concat()).await;
    assert_eq!(next_frame(&mut wire, HEADERS, stream).await[0], 0x88);
}

/// The payload of the next frame of this kind on this stream.
async fn next_frame(wire: &mut Wire, kind: u8, stream: u32) -> Vec<u8> {
    loop {
        let mut header = [0; 9];
        in_time(wire.0.read_exact(&mut header)).await.unwrap();
        let mut payload =
            vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
        in_time(wire.0.read_exact(&mut payload)).await.unwrap();
        assert_ne!(header[3], GOAWAY, "{}", String::from_utf8_lossy(&payload));
        if header[3] == kind && header[5..] == stream.to_be_bytes() {
            return payload;
        }
    }
}

#[tokio::test]
async fn pings_and_settings_in_bulk_or_one_by_one_are_read_in_the_slow_line() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let (ping, settings) = (frame(PING, 0, 0, &[0; 8]), frame(SETTINGS, 0, 0, &[]));
    for (sent, at_once, writes) in [(&ping, 256 * 60, 1), (&settings, 256 * 60, 1), (&ping, 1, 320)]
    {
        let (mut wire, began) = (Wire::connect(gateway.address).await, Instant::now());
        wire.send(preface()).await;
        for _ in 0..writes {
            wire.send(sent.repeat(at_once)).await;
            for _ in 0..at_once {
                next_frame(&mut wire, sent[3], 0).await;
            }
        }
        // That is 50 turns.
        assert!(began.elapsed() >= Duration::from_millis(500), "{at_once} of {sent:?}");
        wire.send(get(1, GET_HEAD)).await;
        assert_eq!(next_frame(&mut wire, HEADERS, 1).await[0], 0x88);
    }
}

#[tokio::test]
async fn a_ping_for_each_message_of_a_response_is_no_flood() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut wire = Wire::connect(gateway.address).await;
    wire.send([preface(), get(1, GET_HEAD)].concat()).await;
    let mut upstream = script.reply(CHUNKED).await;
    // In the slow line, they would take a minute.
    in_time(async {
        for _ in 0..6000 {
            upstream.send("1\r\na\r\n").await;
            next_frame(&mut wire, DATA, 1).await;
            wire.send(frame(PING, 0, 0, &[0; 8])).await;
            next_frame(&mut wire, PING, 0).await;
        }
    })
    .await;
}

#[tokio::test]
async fn any_number_of_requests_can_be_cancelled_in_one_write() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    for count in [21, 700] {
        let get = |stream| get(stream, GET_HEAD);
        let cancel = |stream| frame(RST_STREAM, 0, stream, &8u32.to_be_bytes());
        let cancelled = (0..count).flat_map(|n| [get(2 * n + 1), cancel(2 * n + 1)].concat());
        is_answered(&gateway, cancelled.chain(get(2 * count + 1)).collect(), 2 * count + 1).await;
    }
}

#[tokio::test]
async fn a_body_in_frames_of_one_byte_arrives_whole() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let (head, end) = (frame(HEADERS, END_HEADERS, 1, POST_HEAD), frame(DATA, END_STREAM, 1, b""));
    is_answered(&gateway, [head, frame(DATA, 0, 1, b"a").repeat(50_000), end].concat(), 1).await;
    assert_eq!(api.last().body, "a".repeat(50_000));
}

#[tokio::test]
async fn a_head_may_have_256_fields_and_its_cookies_count_as_one() {
    let api = Api::start().await;
    let gateway = front(&api.url.replace("http", "h2c"), "").await;
    let client = Client::connect(gateway.address).await;
    for (name, count, status) in [("a", 256, 200), ("a", 257, 431), ("cookie", 600, 200)] {
        let head = (0..count).fold(request("GET", "/"), |head, _| head.header(name, "b=c"));
        assert_eq!(client.call(head).await.status, status, "{count} of {name}");
    }
}

#[tokio::test]
async fn an_upstreams_small_frames_that_nobody_reads_do_not_end_its_connection() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "server.trusted_proxies = ['127.0.0.1']").await;
    let (deaf, polite) = (Client::connect(gateway.address).await, gateway.get("/").begin().await);
    let mut server = Server::accept(&script, 100).await;
    let (_, mut awaited) = server.next().await;

    let mut unread = Vec::new();
    // Each is another client's, so that all share the one connection.
    for number in 0..14 {
        let head = request("GET", "/").header("x-forwarded-for", format!("192.0.2.{number}"));
        let response = deaf.begin(head).await;
        let mut out = server.next().await.1.send_response(http::Response::new(()), false).unwrap();
        for _ in 0..25_000 {
            out.reserve_capacity(20);
            while out.capacity() < 20 {
                in_time(poll_fn(|context| out.poll_capacity(context))).await.unwrap().unwrap();
            }
            out.send_data(Bytes::from_static(&[b'a'; 20]), false).unwrap();
        }
        out.send_data(Bytes::new(), true).unwrap();
        unread.push(response);
    }
    awaited.send_response(http::Response::new(()), true).unwrap();
    assert_eq!({ polite }.answer().await.status, 200);
    assert_eq!(http2::answer(unread.remove(0)).await.unwrap().body.len(), 500_000);
}
