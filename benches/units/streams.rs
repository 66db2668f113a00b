//! A model's streams, played through the gateway one event at a time.

use std::time::{Duration, Instant};

use crate::Result;
use crate::rig::{Bench, Gateway};
use crate::wire::Wire;

/// What each stream below says that it has used.
const STATED_TOKENS: u64 = 5100;
const HEAD: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
const LAST_CHUNK: &str = "0\r\n\r\n";
/// An event's blank line, and the end of its chunk.
const EVENT_END: &str = "\n\n\r\n";

#[derive(Clone, Copy)]
pub(crate) enum Api {
    /// The client does not ask for the usage, so the gateway does, and hides it.
    OpenAi,
    Anthropic,
}

/// The text of a request and of the pieces of its answer.
pub(crate) struct Stream {
    request: String,
    opening: String,
    event: String,
    closing: String,
}

impl Stream {
    pub(crate) fn new(api: Api, prompt_bytes: usize) -> Self {
        let sentence = r#"Say, in \"plain words\", what this long report is about.\n"#;
        let prompt = sentence.repeat(prompt_bytes.div_ceil(sentence.len()));
        let body = format!(
            r#"{{"model":"m","messages":[{{"role":"user","content":"{prompt}"}}],"max_tokens":8192,"stream":true}}"#
        );
        let (path, [start, event, end]) = match api {
            Api::OpenAi => ("/v1/chat/completions", openai_events()),
            Api::Anthropic => ("/v1/messages", anthropic_events()),
        };
        let chunk = |text: &str| format!("{:x}\r\n{text}\r\n", text.len());
        Self {
            request: format!(
                "POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n\
                 Content-Length: {}\r\n\r\n{body}",
                body.len()
            ),
            opening: format!("{HEAD}{}", chunk(&(start + &event))),
            event: chunk(&event),
            closing: chunk(&end) + LAST_CHUNK,
        }
    }
}

/// What comes before the tokens, one token, and what comes after them.
fn openai_events() -> [String; 3] {
    let event = |choices: &str, usage: &str| {
        let fields = r#""id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1790000000,"model":"a-model-2026-01-01","service_tier":"default","system_fingerprint":"fp_0123456789""#;
        format!("data: {{{fields},\"choices\":[{choices}],\"usage\":{usage}}}\n\n")
    };
    let choice = |delta: &str, reason: &str| {
        let choice = format!(
            r#"{{"index":0,"delta":{{{delta}}},"logprobs":null,"finish_reason":{reason}}}"#
        );
        event(&choice, "null")
    };
    let usage = event("", r#"{"prompt_tokens":100,"completion_tokens":5000,"total_tokens":5100}"#);
    [
        choice(r#""role":"assistant","content":"""#, "null"),
        choice(r#""content":" the""#, "null"),
        choice("", r#""stop""#) + &usage + "data: [DONE]\n\n",
    ]
}

fn anthropic_events() -> [String; 3] {
    let event =
        |kind: &str, more: &str| format!("event: {kind}\ndata: {{\"type\":\"{kind}\"{more}}}\n\n");
    let message = r#","message":{"id":"msg_0123456789","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":100,"output_tokens":1}}"#;
    let block = r#","index":0,"content_block":{"type":"text","text":""}"#;
    let stop = r#","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":5000}"#;
    [
        event("message_start", message) + &event("content_block_start", block),
        event("content_block_delta", r#","index":0,"delta":{"type":"text_delta","text":" the"}"#),
        event("content_block_stop", r#","index":0"#)
            + &event("message_delta", stop)
            + &event("message_stop", ""),
    ]
}

/// A gateway with one client and one connection to the upstream. One thread plays both ends, so
/// each event is read and written alone, as a model's are.
pub(crate) struct Player {
    pub(crate) gateway: Gateway,
    client: Wire,
    upstream: Option<Wire>,
    is_metered: bool,
    streams: u64,
}

impl Player {
    pub(crate) fn start(bench: &Bench, is_metered: bool) -> Result<Self> {
        let gateway = bench.gateway(match is_metered {
            true => {
                "limits.tokens = { unit = 'llm_tokens', rate = '1000000000/month' }\n\
                 routes = [{ limits = ['tokens'] }, { path = '/usage', usage = true }]"
            }
            false => "routes = [{ path = '/' }]",
        })?;
        Ok(Self { client: gateway.connect()?, gateway, upstream: None, is_metered, streams: 0 })
    }

    /// Plays a stream with so many tokens after the first, and returns the time to the first.
    pub(crate) fn play(&mut self, stream: &Stream, more_tokens: u32) -> Result<Duration> {
        let began = Instant::now();
        self.client.send(&stream.request)?;
        let upstream = match &mut self.upstream {
            Some(upstream) => upstream,
            none => none.insert(self.gateway.accept()?),
        };
        upstream.message("POST")?;
        upstream.send(&stream.opening)?;
        self.client.head("HTTP/1.1 200")?;
        self.client.read_to(EVENT_END)?;
        let first_token = began.elapsed();

        for _ in 0..more_tokens {
            upstream.send(&stream.event)?;
            self.client.read_to(EVENT_END)?;
        }
        upstream.send(&stream.closing)?;
        if self.client.read_to(LAST_CHUNK)?.contains("total_tokens") && self.is_metered {
            return Err("the client got a usage chunk that it did not ask for".into());
        }
        self.streams += 1;
        Ok(first_token)
    }

    /// Fails unless the limit has counted what the streams stated, so that its work was measured.
    pub(crate) fn finish(mut self) -> Result<()> {
        if !self.is_metered {
            return Ok(());
        }
        self.client.send("GET /usage HTTP/1.1\r\nHost: bench\r\n\r\n")?;
        let usage: serde_json::Value =
            serde_json::from_slice(&self.client.message("HTTP/1.1 200")?)?;
        match self.streams * STATED_TOKENS {
            stated if usage["limits"][0]["used"] == stated => Ok(()),
            stated => Err(format!("{stated} tokens were stated, and the usage is {usage}").into()),
        }
    }
}
