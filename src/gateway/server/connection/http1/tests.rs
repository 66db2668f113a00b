//! The request reader against hyper's server, and the response writer against its client.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;

use futures_util::FutureExt;
use http::{Method, Request, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::sample::select;

use super::fuzz::{block_on, client, fuzz, hypers, ours};
use super::wire::Wire;
use super::{Sequel, request, send};
use crate::http::LARGEST_HEAD;
use crate::tools::testing::{damaged, fields, seeded};

prop_compose! {
    fn sound_request()(
        line in "(\r\n)?(GET|POST|PURGE) (/|/a%2Fb\\?c=d|http://h/x|\\*)",
        is_old: bool,
        is_chunked: bool,
        extra in select(vec!["", "", "Connection: Keep-Alive\r\n", "Connection: a, close\r\n", "Expect: 100-continue\r\n"]),
        chunks in prop::collection::vec(("[0a\r\n;]{1,20}", "( |;a|;a=\"b\")?"), 0..3),
        headers in fields(),
        trailers in fields(),
    ) -> String {
        let plain: String = chunks.iter().map(|(data, _)| &**data).collect();
        let chunk = |(data, extension): &(String, String)| format!("{:X}{extension}\r\n{data}\r\n", data.len());
        let rest = match (is_chunked && !is_old, plain.len()) {
            (true, _) => format!(
                "Transfer-Encoding: Chunked\r\n\r\n{}0\r\n{trailers}\r\n",
                chunks.iter().map(chunk).collect::<String>()
            ),
            (false, 0) => "\r\n".into(),
            (false, length) => format!("Content-Length: {length}\r\n\r\n{plain}"),
        };
        format!("{line} HTTP/1.{}\r\n{headers}{extra}{rest}", u8::from(!is_old))
    }
}

fn pipeline() -> impl Strategy<Value = String> {
    prop::collection::vec(sound_request(), 1..4).prop_map(|requests| requests.concat())
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn sound_requests_read_as_in_hyper_at_any_split(text in pipeline()) {
        let (bytes, expected) = (text.as_bytes(), hypers(text.as_bytes()));
        prop_assert!(!expected.is_empty());
        prop_assert_eq!(&ours(client(bytes.chunks(1))), &expected);
        for at in 0..bytes.len() {
            prop_assert_eq!(&ours(client([&bytes[..at], &bytes[at..]].into_iter())), &expected);
        }
    }

    #[test]
    fn a_response_reads_back_in_hyper_as_it_was_given(
        request in "(GET|HEAD) / HTTP/1[.][01]\r\n(Connection: (close|keep-alive)\r\n)?TE: trailers\r\n\r\n",
        status in select(vec![200u16, 204, 304, 404, 599]),
        sizes in prop::collection::vec(select(vec![0, 1, 100, 9000]), 0..4),
        states_length: bool,
    ) {
        let (head, terms) = request::parse(&request.into()).unwrap();
        let frames = sizes.iter().map(|size| Ok::<_, Infallible>(Frame::data(vec![7; *size].into())));
        let body = StreamBody::new(futures_util::stream::iter(frames));
        let mut given = crate::http::response::Response::new(status.try_into().unwrap(), body);
        let total: usize = sizes.iter().sum();
        if states_length {
            given.fields.state_length(total as u64);
        }
        given.fields.append_static("set-cookie", "a");
        given.fields.append_static("set-cookie", "b");

        let (near, far) = tokio::io::duplex(1000);
        let (sequel, (read, body)) = block_on(async {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(far)).await.unwrap();
            tokio::spawn(connection);
            let answer = sender.send_request(Request::builder().method(&head.method).body(String::new()).unwrap());
            let writing = async {
                let wire = RefCell::new(Wire::new(Box::new(near)));
                poll_fn(|context| wire.borrow_mut().poll_head(context)).await.unwrap();
                send(given, terms, &wire).await.unwrap()
            };
            let reading = async {
                let (head, body) = answer.await.unwrap().into_parts();
                (head, body.collect().await.unwrap().to_bytes())
            };
            tokio::join!(writing, reading)
        });
        let has_body = head.method != Method::HEAD && ![204, 304].contains(&status);
        prop_assert_eq!((read.status.as_u16(), body.len()), (status, if has_body { total } else { 0 }));
        prop_assert_eq!(read.headers.get_all("set-cookie").iter().count(), 2);
        prop_assert!(read.headers.contains_key("date"));
        let stays = terms.keeps_alive && !(terms.is_1_0 && has_body && !states_length);
        let says_so = read.headers.get("connection").map_or(!terms.is_1_0, |said| said == "keep-alive");
        prop_assert_eq!((matches!(sequel, Sequel::NextRequest), says_so), (stays, stays));
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn damaged_requests_never_end_elsewhere_than_in_hyper(bytes in pipeline().prop_flat_map(damaged)) {
        fuzz(&bytes);
    }
}

#[test]
fn a_head_may_be_as_large_as_the_cap_and_no_larger() {
    for (excess, status) in [(0, None), (1, Some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE))] {
        let text =
            format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(LARGEST_HEAD - 23 + excess));
        let mut wire = Wire::new(client(text.as_bytes().chunks(1000)));
        let head = poll_fn(|context| wire.poll_head(context)).now_or_never();
        assert_eq!(head.unwrap().unwrap().unwrap().err().map(|flaw| flaw.status), status);
    }
}
