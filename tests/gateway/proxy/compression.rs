//! `compress`.

use std::io::Read;

use tokio::io::AsyncReadExt;

use super::kit::*;
use crate::support::*;

const COMPRESS: &str = "route_defaults.compress = true";
const JSON: &str = "Content-Type: application/json; charset=utf-8\r\n";
const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];

fn document(rows: usize) -> String {
    (0..rows).map(|row| format!("{{\"id\":{},\"name\":\"item\"}}\n", row * 7919)).collect()
}

fn reply(status: u16, fields: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{fields}\r\n{body}"
    )
}

/// All that can be read, and whether it ended as it should.
fn decode(coding: &str, bytes: &[u8]) -> (String, bool) {
    let mut decoder: Box<dyn Read> = match coding {
        "gzip" => Box::new(flate2::read::GzDecoder::new(bytes)),
        "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
        _ => Box::new(zstd::Decoder::new(bytes).unwrap()),
    };
    let mut text = Vec::new();
    let is_whole = decoder.read_to_end(&mut text).is_ok();
    (String::from_utf8(text).unwrap(), is_whole)
}

async fn exactly(wire: &mut Wire, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    in_time(wire.0.read_exact(&mut bytes)).await.unwrap();
    bytes
}

async fn chunk(wire: &mut Wire) -> Vec<u8> {
    let length = usize::from_str_radix(wire.until("\n").await.trim(), 16).unwrap();
    let bytes = exactly(wire, length).await;
    if length > 0 {
        wire.until("\n").await;
    }
    bytes
}

async fn body(wire: &mut Wire, head: &Answer) -> Vec<u8> {
    if head.headers.contains_key("content-length") {
        return exactly(wire, head.number("content-length") as usize).await;
    }
    let mut bytes = Vec::new();
    loop {
        match chunk(wire).await {
            last if last.is_empty() => return bytes,
            more => bytes.extend(more),
        }
    }
}

async fn fetch(call: Call, script: &Script, reply: String) -> (Answer, Vec<u8>) {
    let mut client = call.begin().await;
    let reading = async {
        let head = client.head().await;
        let bytes = body(&mut client, &head).await;
        (head, bytes)
    };
    tokio::join!(reading, script.reply(reply)).0
}

#[tokio::test]
async fn short_and_long_bodies_arrive_whole_in_each_coding() {
    let script = Script::start().await;
    let gateway = front(&script.url, COMPRESS).await;
    let fields = format!("{JSON}ETag: \"1\"\r\nAccept-Ranges: bytes\r\nVary: Origin\r\n");
    for (coding, rows) in CODINGS.into_iter().flat_map(|coding| [(coding, 100), (coding, 30_000)]) {
        let (call, text) = (gateway.get("/").header("Accept-Encoding", coding), document(rows));
        let (head, bytes) = fetch(call, &script, reply(200, &fields, &text)).await;
        assert_eq!((head.header("content-encoding"), head.header("etag")), (coding, "W/\"1\""));
        assert_eq!(Vec::from_iter(head.headers.get_all("vary")), ["Origin", "Accept-Encoding"]);
        assert!(!head.headers.contains_key("accept-ranges") && bytes.len() < text.len() / 3);
        assert!(decode(coding, &bytes) == (text, true), "{coding} {rows}");
    }
}

#[tokio::test]
async fn what_must_not_or_need_not_be_compressed_is_left_alone() {
    let script = Script::start().await;
    let (gateway, text) = (front(&script.url, COMPRESS).await, document(100));
    let call = gateway.get("/").header("Accept-Encoding", "gzip");
    for (status, fields, text) in [
        (200, JSON.to_owned(), "{}"),
        (200, "Content-Type: image/png\r\n".into(), &*text),
        (200, "Content-Type: text/event-stream\r\n".into(), &text),
        (200, "Content-Type: application/grpc+json\r\n".into(), &text),
        (200, format!("{JSON}Cache-Control: public, No-Transform\r\n"), &text),
        (200, format!("{JSON}Content-Encoding: deflate\r\n"), &text),
        (206, format!("{JSON}Content-Range: bytes 0-9999/20000\r\n"), &text),
    ] {
        let (head, bytes) = fetch(call.clone(), &script, reply(status, &fields, text)).await;
        assert!(bytes == text.as_bytes() && !head.headers.contains_key("vary"), "{fields}");
    }
    let (head, bytes) = fetch(gateway.get("/"), &script, reply(200, JSON, &text)).await;
    assert_eq!((head.header("vary"), &*bytes), ("Accept-Encoding", text.as_bytes()));

    let unasked = front(&script.url, "").await;
    let call = unasked.get("/").header("Accept-Encoding", "gzip");
    assert_eq!(fetch(call, &script, reply(200, JSON, &text)).await.1, text.as_bytes());
}

async fn begin_stream(gateway: &Gateway, script: &Script, coding: &str) -> (Wire, Wire, Answer) {
    let call = gateway.get("/").header("Accept-Encoding", coding).header("TE", "trailers");
    let mut client = call.begin().await;
    let fields = "OK\r\nContent-Type: application/x-ndjson\r\nConnection: close\r\nTrailer: X-Sum";
    let upstream = script.reply(CHUNKED.replace("OK", fields) + "1\r\n\n\r\n").await;
    let head = client.head().await;
    (client, upstream, head)
}

#[tokio::test]
async fn each_line_of_a_stream_arrives_before_the_next_is_sent() {
    let script = Script::start().await;
    let gateway = front(&script.url, COMPRESS).await;
    for coding in CODINGS {
        let (mut client, mut upstream, _) = begin_stream(&gateway, &script, coding).await;
        let (mut bytes, mut sent) = (Vec::new(), "\n".to_owned());
        for line in ["{\"a\":1}\n", "{\"b\":2}\n"] {
            upstream.send(format!("8\r\n{line}\r\n")).await;
            sent += line;
            while decode(coding, &bytes).0 != sent {
                bytes.extend(chunk(&mut client).await);
            }
        }
        upstream.send("0\r\nX-Sum: 3\r\n\r\n").await;
        let chunked = Answer { status: 200, headers: Default::default(), body: String::new() };
        bytes.extend(body(&mut client, &chunked).await);
        assert_eq!(decode(coding, &bytes), (sent, true));
        assert_eq!(client.until("\r\n\r\n").await.trim(), "x-sum: 3");
    }
}

#[tokio::test]
async fn a_body_that_the_upstream_cuts_does_not_look_whole() {
    let script = Script::start().await;
    let gateway = front(&script.url, COMPRESS).await;
    let mut client = gateway.get("/").header("Accept-Encoding", "gzip").begin().await;
    let whole = reply(200, JSON, &document(1000));
    let upstream = script.reply(&whole[..5000]).await;
    assert_eq!(client.head().await.header("content-encoding"), "gzip");
    drop(upstream);
    assert!(!client.rest().await.ends_with("\r\n0\r\n\r\n"));
}

#[tokio::test]
async fn past_a_quarter_of_the_memory_budget_streams_go_uncompressed() {
    let script = Script::start().await;
    let gateway = front(&script.url, &format!("{COMPRESS}\nserver.max_buffered = '12MiB'")).await;
    let is_compressed = |stream: &(_, _, Answer)| stream.2.headers.contains_key("content-encoding");
    let mut streams = Vec::new();
    for _ in 0..3 {
        streams.push(begin_stream(&gateway, &script, "zstd").await);
    }
    assert_eq!(Vec::from_iter(streams.iter().map(is_compressed)), [true, true, false]);
    drop(streams);
    let has_room = async || is_compressed(&begin_stream(&gateway, &script, "zstd").await);
    eventually("the memory is free again", has_room).await;
}

#[tokio::test]
async fn bytes_are_charged_as_sent_and_tokens_as_stated() {
    let script = Script::start().await;
    let limits = "limits.bytes = { unit = 'bytes', rate = '1GB/day', direction = 'download' }
        limits.tokens = { unit = 'llm_tokens', rate = '100000/h' }
        route_defaults.limits = ['bytes', 'tokens']
        log.access = 'stdout'";
    let gateway = front(&script.url, &format!("{COMPRESS}\n{limits}")).await;
    let text = format!(r#"{{"id":"c","pad":{:?},"usage":{{"total_tokens":77}}}}"#, document(9000));
    let call = gateway.post("/v1/chat/completions", "{}").header("Accept-Encoding", "gzip");
    let (_, bytes) = fetch(call, &script, reply(200, JSON, &text)).await;
    assert!(decode("gzip", &bytes) == (text, true));
    gateway.wait_for_log("\"units\"").await;
    let log = gateway.log();
    let line = log.lines().find(|line| line.contains("\"units\"")).unwrap();
    let units = &serde_json::from_str::<serde_json::Value>(line).unwrap()["units"];
    assert_eq!((&units["bytes"], &units["llm_tokens"]), (&bytes.len().into(), &77.into()));
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_reads_each_coding_over_http2() {
    let script = Script::start().await;
    let (gateway, text) = (front(&script.url, COMPRESS).await, document(30_000));
    for coding in CODINGS {
        let (url, header) =
            (format!("http://{}/", gateway.address), format!("Accept-Encoding: {coding}"));
        let arguments = [
            "-sS",
            "--http2-prior-knowledge",
            "--compressed",
            "-H",
            &header,
            "-w%header{content-encoding}",
            &url,
        ];
        let fetching = run(&gateway.folder, "curl", &arguments);
        let (output, _) = tokio::join!(fetching, script.reply(reply(200, JSON, &text)));
        assert!(
            output.stdout == format!("{text}{coding}").as_bytes(),
            "{coding}: {:?}",
            output.status
        );
    }
}
