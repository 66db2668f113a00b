//! The readers of bodies that are metered.

use serde_json::Value;

use super::steps;
use crate::http::{Framing, Messages};
use crate::policy::llm::{Prompt, UsageReader};

/// What a body is charged does not depend on how it arrives, and asking for the usage changes
/// nothing else in a request.
pub(super) fn metering(input: &[u8]) {
    for step in steps(input) {
        for is_event_stream in [false, true] {
            let tokens = |step| tokens(input, is_event_stream, step);
            assert_eq!(tokens(step), tokens(usize::MAX));
        }
        for framing in [Framing::WebSocket, Framing::Grpc] {
            assert_eq!(messages(input, framing, step), messages(input, framing, usize::MAX));
        }
    }
    let prompt = Prompt::read(input, "/v1/chat/completions", true);
    assert!(prompt.input <= input.len() as u64 && prompt.most(1) > prompt.input);
    if let (Some((part, text)), Ok(mut before)) =
        (prompt.usage_edit, serde_json::from_slice::<Value>(input))
    {
        let edited = [&input[..part.start], text.as_bytes(), &input[part.end..]].concat();
        let mut after: Value = serde_json::from_slice(&edited).unwrap();
        assert_eq!(after["stream_options"].take()["include_usage"], true);
        before["stream_options"] = Value::Null;
        assert_eq!(after, before);
    }
}

fn tokens(body: &[u8], is_event_stream: bool, step: usize) -> (u64, bool) {
    let mut reader = UsageReader::new(is_event_stream);
    each_piece(body, step, |piece| reader.read(piece).0);
    reader.tokens(1, false)
}

fn messages(body: &[u8], framing: Framing, step: usize) -> u64 {
    let (mut messages, mut total) = (Messages::new(framing), 0);
    each_piece(body, step, |piece| {
        let (length, begun) = messages.take(piece, 2);
        total += begun;
        length
    });
    total
}

fn each_piece(body: &[u8], step: usize, mut take: impl FnMut(&[u8]) -> usize) {
    for mut piece in body.chunks(step) {
        while !piece.is_empty() {
            let length = take(piece);
            assert!(length > 0);
            piece = &piece[length..];
        }
    }
}

#[test]
fn a_jumble_of_a_streams_parts_costs_the_same_however_it_is_split() {
    let parts = [
        "data: ",
        "\r",
        "\n",
        "\r\n",
        ":",
        "\"",
        "\\",
        "{",
        "}",
        ",",
        "abc",
        "7",
        "[DONE]",
        "\"text\":",
        "\"usage\":{",
        "\"total_tokens\":",
        "\"id\":",
        "\"type\":\"error\"",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let length = random.usize(1..16);
        let jumble: String = (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
        metering(jumble.as_bytes());
    }
}
