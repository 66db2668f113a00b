//! The response reader against hyper's client, and against damage.

use http::Method;
use proptest::prelude::*;
use proptest::sample::select;

use super::fuzz::{Recording, compare, hypers, ours};
use crate::http::LARGEST_HEAD;
use crate::tools::testing::{damaged, fields, seeded};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    Length,
    Chunks,
    Close,
}

#[derive(Clone, Debug)]
struct Sample {
    method: Method,
    text: String,
    ends_by_close: bool,
    is_reusable: bool,
}

prop_compose! {
    fn sound_response()(
        method in select(vec![Method::GET, Method::GET, Method::POST, Method::HEAD]),
        interim in select(vec!["", "", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 \r\nA: b\r\n\r\n"]),
        status in select(vec!["200 OK", "200", "204 No Content", "304 ", "404 Not Found", "599 é"]),
        framing in select(vec![Framing::Length, Framing::Chunks, Framing::Close]),
        connection in select(vec!["", "Connection: Close\r\n", "connection: keep-alive\r\n"]),
        is_old: bool,
        chunks in prop::collection::vec(("[0a\r\n;]{1,20}", "0?", "( |;a|;a=\"b\")?"), 0..4),
        headers in fields(),
        trailers in fields(),
    ) -> Sample {
        let is_old = is_old && framing != Framing::Chunks;
        let plain: String = chunks.iter().map(|(data, ..)| &**data).collect();
        let chunk = |(data, zero, extension): &(String, String, String)| {
            format!("{zero}{:X}{extension}\r\n{data}\r\n", data.len())
        };
        let (field, body) = match framing {
            _ if status.starts_with("204") => (String::new(), String::new()),
            Framing::Length => (format!("Content-Length: {}\r\n", plain.len()), plain),
            Framing::Chunks => (
                "Transfer-Encoding: Chunked\r\n".into(),
                format!("{}0\r\n{trailers}\r\n", chunks.iter().map(chunk).collect::<String>()),
            ),
            Framing::Close => (String::new(), plain),
        };
        let has_body = method != Method::HEAD && !["204", "304"].contains(&&status[..3]);
        let (body, minor) = (if has_body { &body } else { "" }, u8::from(!is_old));
        let ends_by_close = has_body && framing == Framing::Close;
        let stays = if is_old { connection.contains("keep") } else { !connection.contains("Close") };
        Sample {
            text: format!("{interim}HTTP/1.{minor} {status}\r\n{headers}{field}{connection}\r\n{body}"),
            is_reusable: stays && !ends_by_close,
            ends_by_close,
            method,
        }
    }
}

fn damaged_response() -> impl Strategy<Value = (Method, Vec<u8>)> {
    sound_response().prop_flat_map(|sample| (Just(sample.method), damaged(sample.text)))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_sound_response_reads_as_in_hyper_at_any_split(sample in sound_response()) {
        let (bytes, method) = (sample.text.as_bytes(), &sample.method);
        let expected = Some((hypers(bytes, method).unwrap(), sample.is_reusable));
        prop_assert_eq!(&ours(Recording::new(bytes, 1), method), &expected);
        for at in 0..bytes.len() {
            prop_assert_eq!(&ours(Recording::split_at(bytes, at), method), &expected, "{}", at);
        }
    }

    #[test]
    fn no_part_of_a_framed_response_passes_for_the_whole(sample in sound_response()) {
        prop_assume!(!sample.ends_by_close);
        let bytes = sample.text.as_bytes();
        for length in 0..bytes.len() {
            prop_assert_eq!(ours(Recording::new(&bytes[..length], 7), &sample.method), None);
        }
    }

    #[test]
    fn a_connection_with_bytes_to_spare_is_not_kept(sample in sound_response(), spare in "(?s).{1,9}") {
        let server = Recording::new((sample.text + &spare).as_bytes(), usize::MAX);
        prop_assert!(!ours(server, &sample.method).unwrap().1);
    }
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn a_damaged_response_is_refused_or_reads_as_in_hyper(
        (method, bytes) in damaged_response(),
        step in 1..9usize,
    ) {
        compare(&bytes, &method, step);
    }
}

#[test]
fn nothing_that_must_be_read_whole_may_pass_its_cap_however_it_arrives() {
    let (long, head) =
        ("a".repeat(LARGEST_HEAD), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n");
    for text in [
        format!("{head}A: {long}\r\n\r\n0\r\n\r\n"),
        format!("{head}{}\r\n0\r\n\r\n", "A: b\r\n".repeat(300)),
        format!("{head}\r\n0;{}\r\n\r\n", &long[..6000]),
        format!("{head}\r\n0\r\nA: {long}\r\n\r\n"),
        format!("{}{head}\r\n0\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n".repeat(17)),
    ] {
        for step in [1000, usize::MAX] {
            assert!(ours(Recording::new(text.as_bytes(), step), &Method::GET).is_none(), "{step}");
        }
    }
}
