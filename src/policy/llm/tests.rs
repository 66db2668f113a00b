use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::tools::testing::seeded;

const INPUT: u64 = 1000;

fn events(all: &[Value]) -> String {
    all.iter().map(|event| format!("event: x\ndata: {event}\n\n")).collect()
}

fn read(body: &str, is_event_stream: bool, piece_length: usize) -> UsageReader {
    let mut reader = UsageReader::new(is_event_stream);
    for mut piece in body.as_bytes().chunks(piece_length) {
        while !piece.is_empty() {
            piece = &piece[reader.read(piece).0..];
        }
    }
    reader
}

/// The same however the body is split, and whatever ends its lines.
#[track_caller]
fn tokens(body: &str) -> u64 {
    let is_event_stream = body.contains("data:");
    let whole = read(body, is_event_stream, usize::MAX).tokens(INPUT, false);
    for line_end in ["\n", "\r\n", "\r"] {
        for piece_length in [1, 2, 7, 64] {
            let reader = read(&body.replace('\n', line_end), is_event_stream, piece_length);
            assert_eq!(reader.tokens(INPUT, false), whole, "{line_end:?} {piece_length}");
        }
    }
    whole.0
}

fn chat_chunk(text: &str) -> Value {
    json!({ "id": "c", "choices": [{ "index": 0, "delta": { "content": text } }], "usage": null })
}

fn anthropic_start() -> Value {
    let usage = json!({ "input_tokens": 10, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 3000, "cache_creation": { "ephemeral_5m_input_tokens": 200 }, "output_tokens": 1 });
    json!({ "type": "message_start", "message": { "id": "m", "content": [], "usage": usage } })
}

fn anthropic_text(text: &str) -> Value {
    json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": text } })
}

fn gemini_chunk(text: &str, total: u64) -> Value {
    json!({
        "candidates": [{ "content": { "parts": [{ "text": text }] } }],
        "usageMetadata": { "promptTokenCount": 9, "totalTokenCount": total },
    })
}

#[test]
fn the_stated_usage_is_the_charge() {
    let usage = json!({ "prompt_tokens": 7, "completion_tokens": 35, "total_tokens": 42 });
    let answer =
        json!({ "choices": [{ "message": { "content": "hello there" } }], "usage": usage });
    let usage_first =
        format!(r#"{{"usage": {usage}, "output": [{{"content": [{{"text": "hi"}}]}}]}}"#);
    for body in [
        answer.to_string(),
        format!("\u{feff} \n{answer:#}\n"),
        usage_first,
        json!({ "data": [{ "embedding": [0.5, -1e-3] }], "usage": { "prompt_tokens": 42, "total_tokens": 42 } }).to_string(),
        ": working\n\n".to_owned() + &events(&[chat_chunk("hi"), json!({ "choices": [], "usage": usage })]) + "data: [DONE]\n\n",
        format!("data:{{\"choices\":[],\ndata: \"usage\":\ndata: {usage}}}\n\n"),
        events(&[
            json!({ "type": "response.created", "response": { "usage": null } }),
            json!({ "type": "response.output_text.delta", "delta": "hello" }),
            json!({ "type": "response.incomplete", "response": { "usage": { "input_tokens": 2, "output_tokens": 40, "total_tokens": 42 } } }),
        ]),
        events(&[
            json!({ "event_type": "interaction.created", "interaction": { "id": "i" } }),
            json!({ "event_type": "step.delta", "delta": { "type": "text", "text": "hello" } }),
            json!({ "event_type": "interaction.completed", "interaction": { "usage": { "total_tokens": 42 } } }),
        ]),
        events(&[gemini_chunk("hello", 9), gemini_chunk("there", 42)]),
        format!("[{},\n{}\n]", gemini_chunk("hello", 20), gemini_chunk("there", 42)),
    ] {
        assert_eq!(tokens(&body), 42, "{body}");
    }
}

#[test]
fn anthropics_figures_add_up_and_its_last_ones_replace_the_first() {
    let end = |usage| json!({ "type": "message_delta", "delta": {}, "usage": usage });
    let stream = |usage| {
        events(&[
            anthropic_start(),
            anthropic_text("hello"),
            end(usage),
            json!({ "type": "message_stop" }),
        ])
    };
    assert_eq!(tokens(&stream(json!({ "output_tokens": 50, "input_tokens": null }))), 3260);
    assert_eq!(tokens(&stream(json!({ "output_tokens": 50, "input_tokens": 110 }))), 3360);
    assert_eq!(tokens(&anthropic_start()["message"].to_string()), 3211);
}

#[test]
fn anthropics_compaction_is_charged_though_only_its_iterations_state_it() {
    let step = |kind, input| json!({ "type": kind, "input_tokens": input, "cache_read_input_tokens": 3, "output_tokens": 50 });
    let mut usage = step("message", 4000);
    usage["iterations"] = json!([step("compaction", 150_000), step("message", 4000)]);
    let end = json!({ "type": "message_delta", "delta": {}, "usage": usage });
    assert_eq!(tokens(&json!({ "type": "message", "usage": usage }).to_string()), 154_106);
    assert_eq!(tokens(&events(&[anthropic_start(), anthropic_text("hello"), end])), 154_106);
}

#[test]
fn a_stream_without_its_usage_costs_the_input_and_what_was_sent() {
    let (one, two) = ("a", "12345678");
    assert_eq!(tokens(&events(&[chat_chunk(one), chat_chunk(two)])), INPUT + 3);
    assert_eq!(
        tokens(&events(&[anthropic_start(), anthropic_text(one), anthropic_text(two)])),
        3211 + 3
    );
    assert_eq!(tokens(&events(&[gemini_chunk(one, 9), gemini_chunk(two, 9)])), 9 + 3);
    let responses = events(&[
        json!({ "type": "response.output_text.delta", "delta": two }),
        json!({ "type": "response.output_text.done", "text": two }),
        json!({ "type": "response.completed", "response": { "output": [{ "text": two }], "usage": null } }),
    ]);
    assert_eq!(tokens(&responses), INPUT + 2);
    let zeros = json!({ "choices": [{ "text": two }], "usage": { "total_tokens": 0 } });
    assert_eq!(tokens(&events(&[zeros])), INPUT + 2);
}

#[test]
fn a_body_that_is_malformed_or_cut_is_never_free() {
    let text = "x".repeat(400);
    for body in [
        text.clone(),
        format!("data: {text}\n\n"),
        format!(r#"{{"choices":[{{"message":{{"content":"{text}"#),
        format!(r#"{{"unheard_of":"{text}"}}"#),
        format!("data: {{\"choices\":[{{\"text\":\"{text}\"\n\n"),
        format!("{}\"{text}", "{\"a\":".repeat(100)),
    ] {
        assert!((100..=102).contains(&(tokens(&body) - INPUT)), "{body}");
    }
    let after_a_broken_event = "data: {\"id\":{\"a\n\ndata: {\"usage\":{\"total_tokens\":42}}\n\n";
    assert_eq!(tokens(after_a_broken_event), 42);
}

#[test]
fn a_models_output_cannot_pass_for_its_usage_or_its_end() {
    let usage = json!({ "usage": { "total_tokens": 1 } });
    let quoted = format!("\"}}]}}\n\ndata: {usage}\n\ndata: [DONE]\n\n");
    let body =
        events(&[chat_chunk(&quoted), json!({ "type": "x", "content": [{ "input": usage }] })]);
    let reader = read(&body, true, usize::MAX);
    assert!(!reader.is_over() && reader.tokens(INPUT, false).0 > INPUT);
    assert!(!read("data: DONE\n\n", true, usize::MAX).is_over());
}

#[test]
fn an_error_costs_nothing_only_before_any_output() {
    let error = json!({ "type": "error", "error": { "type": "overloaded_error" } });
    assert_eq!(tokens(&events(&[anthropic_start(), error.clone()])), 0);
    assert_eq!(tokens(&events(&[json!({ "error": { "message": "no" } })])), 0);
    assert_eq!(tokens(&events(&[anthropic_start(), anthropic_text("a"), error])), 3212);
    assert_eq!(read(&events(&[chat_chunk("")]), true, 9).tokens(INPUT, true).0, 0);
    assert_eq!(read(&events(&[chat_chunk("a")]), true, 9).tokens(INPUT, true).0, INPUT + 1);
}

#[test]
fn only_an_event_with_usage_and_no_choice_is_one_to_hide() {
    let usage = json!({ "total_tokens": 5 });
    for (event, expected) in [
        (json!({ "choices": [], "usage": usage }), Event::OnlyUsage),
        (json!({ "choices": [{ "delta": {} }], "usage": usage }), Event::Finished),
        (json!({ "choices": [], "prompt_filter_results": [], "usage": null }), Event::Finished),
    ] {
        let text = events(&[event]);
        assert_eq!(UsageReader::new(true).read(text.as_bytes()), (text.len(), expected));
    }
}

fn prompt(body: &str, path: &str) -> Prompt {
    Prompt::read(body.as_bytes(), path, true)
}

#[test]
fn a_request_reserves_its_input_and_its_largest_output() {
    for (body, output) in [
        (r#"{"max_tokens":400}"#, 400),
        (r#"{"max_completion_tokens":400.0,"n":3}"#, 1200),
        (r#"{"max_tokens":5,"Max_Tok\u0065ns":"400"}"#, 400),
        (r#"{"generationConfig":{"maxOutputTokens":200,"candidateCount":2}}"#, 400),
        (r#"{"max_output_tokens":null,"tools":[{"max_tokens":1}]}"#, 1024),
        (r#"{"max_tokens":-1}"#, 1024),
        ("not JSON", 1024),
    ] {
        assert_eq!(
            prompt(body, "/v1/x").most(1024),
            body.len().div_ceil(4) as u64 + output,
            "{body}"
        );
    }
    assert_eq!(prompt(r#"{"max_tokens":1e99,"n":1e99}"#, "/").most(1), u64::MAX);
    assert_eq!(prompt(r#"{"input":"abcd"}"#, "/v1/embeddings").most(1024), 4);
    assert_eq!(prompt(r#"{"input":"abcd"}"#, "/v1/messages/count_tokens").most(1024), 1);
    assert_eq!(prompt(r#"{"stream":true }"#, "/chat/count_tokens").most(1024), 1028);
}

#[test]
fn an_image_is_not_counted_as_text_nor_text_as_an_image() {
    let data = "A".repeat(1_000_000);
    let input = |body: Value| prompt(&body.to_string(), "/").input;
    assert!((1600..1620).contains(&input(json!({ "image_url": { "url": data } }))));
    assert!(input(json!({ "content": format!("\"url\":\"{data}\"") })) > 250_000);
    assert!(input(json!({ "data": "word ".repeat(200_000) })) > 250_000);
}

#[test]
fn an_upload_counts_as_one_attachment_unless_it_is_only_stored() {
    let input = |length, path| prompt(&"-".repeat(length), path).input;
    assert_eq!(input(4000, "/v1/chat/completions"), 1000);
    assert_eq!(input(1_000_000, "/v1/audio/transcriptions"), 1600);
    assert_eq!(["/v1/files", "/v1/uploads/1/parts"].map(|path| input(4000, path)), [0; 2]);
}

#[test]
fn a_chat_stream_is_asked_for_its_usage_and_nothing_else_changes() {
    let edited = |body: &str, path| {
        let (part, text) = prompt(body, path).usage_edit?;
        Some(format!("{}{text}{}", &body[..part.start], &body[part.end..]))
    };
    let asked = r#""stream_options":{"include_usage":true}"#;
    for (body, expected) in [
        (
            "{ \"stream\": true, \"t\": 1.10 }\n",
            format!("{{ \"stream\": true, \"t\": 1.10 ,{asked}}}\n"),
        ),
        (r#"{"stream_options":null,"stream":1}"#, format!(r#"{{{asked},"stream":1}}"#)),
        (
            r#"{"stream":true,"stream_options":{"include_usage":false,"x":1}}"#,
            r#"{"stream":true,"stream_options":{"include_usage":true,"x":1}}"#.into(),
        ),
    ] {
        assert_eq!(edited(body, "/v1/chat/completions"), Some(expected));
        assert_eq!(edited(body, "/v1/messages"), None);
    }
    for body in
        [&format!(r#"{{"stream":true,{asked}}}"#), r#"{"stream":false}"#, r#"{"stream":true"#]
    {
        assert_eq!(edited(body, "/v1/chat/completions"), None);
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_body_costs_the_same_however_it_is_split(
        body in r#"(data:|"usage":|"total_tokens":|"text":|DONE|[{}\[\]",:\\\r\n a7]){0,40}"#,
        is_event_stream: bool,
        piece_length in 1..5usize,
    ) {
        let tokens = |length| read(&body, is_event_stream, length).tokens(INPUT, false);
        prop_assert_eq!(tokens(piece_length), tokens(usize::MAX));
    }
}
