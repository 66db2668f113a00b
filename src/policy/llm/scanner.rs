//! Reads JSON as it flows by, in constant memory, and reports each value with the names above it.
//!
//! A parser would keep a whole string or document, and stop at the first mistake. This never
//! fails, so a body that is malformed or endless is still counted.

/// The names that matter. Lists have none: what is in one has the list's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Name {
    #[default]
    Other,
    /// One that only shows that this is a model's response.
    Familiar,
    Type,
    Error,
    Choices,
    /// One whose string is a model's output.
    Text,
    Delta,
    Response,
    Message,
    Usage,
    Iterations,
    Total,
    Input,
    Output,
    CacheWritten,
    CacheRead,
    GeminiInput,
}

impl Name {
    fn of(name: &[u8]) -> Self {
        match name {
            b"id" | b"object" | b"model" | b"candidates" | b"data" | b"embedding"
            | b"embeddings" | b"totalTokens" => Self::Familiar,
            b"type" => Self::Type,
            b"error" => Self::Error,
            b"choices" => Self::Choices,
            b"content" | b"text" | b"arguments" | b"partial_json" | b"refusal" | b"completion"
            | b"thinking" | b"reasoning" | b"reasoning_content" => Self::Text,
            b"delta" => Self::Delta,
            b"response" | b"interaction" => Self::Response,
            b"message" => Self::Message,
            b"usage" | b"usageMetadata" => Self::Usage,
            b"iterations" => Self::Iterations,
            b"total_tokens" | b"totalTokenCount" => Self::Total,
            b"input_tokens" | b"prompt_tokens" => Self::Input,
            b"output_tokens" | b"completion_tokens" => Self::Output,
            b"cache_creation_input_tokens" => Self::CacheWritten,
            b"cache_read_input_tokens" => Self::CacheRead,
            b"promptTokenCount" => Self::GeminiInput,
            _ => Self::Other,
        }
    }
}

pub(super) enum Token<'s> {
    /// Its length, and its first bytes.
    String(u64, &'s [u8]),
    /// A number, `null`, or whatever else has no quotes.
    Word(u64, &'s [u8]),
    Object,
    /// The outermost object has ended.
    End,
}

/// More than any name or word that matters has.
const KEPT_BYTES: usize = 32;
/// Deeper names share the last place.
const KEPT_NAMES: usize = 8;

#[derive(Default)]
pub(super) struct Scanner {
    names: [Name; KEPT_NAMES],
    depth: usize,
    state: State,
    start: [u8; KEPT_BYTES],
    length: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Between,
    InWord,
    InString,
    InEscape,
    /// What comes next tells a name from a value.
    AfterString,
}

impl Scanner {
    pub(super) fn read(&mut self, mut data: &[u8], report: &mut impl FnMut(&[Name], Token)) {
        while let Some((&byte, rest)) = data.split_first() {
            if self.state == State::InString {
                data = self.read_string(data);
                continue;
            }
            data = rest;
            match (self.state, byte) {
                (State::InEscape, _) => {
                    self.keep(&[byte]);
                    self.state = State::InString;
                }
                (State::AfterString, b':') => {
                    self.name_last(Name::of(self.kept()));
                    (self.state, self.length) = (State::Between, 0);
                }
                // The field name of an event's line, which may stand in the middle of the JSON.
                (State::InWord, b':') => (self.state, self.length) = (State::Between, 0),
                (State::AfterString, b' ' | b'\t' | b'\r' | b'\n') => {}
                (
                    _,
                    b'"' | b'{' | b'}' | b'[' | b']' | b',' | b':' | b' ' | b'\t' | b'\r' | b'\n',
                ) => {
                    self.flush(report);
                    self.read_mark(byte, report);
                }
                (State::InWord, _) => self.keep(&[byte]),
                _ => {
                    self.flush(report);
                    self.keep(&[byte]);
                    self.state = State::InWord;
                }
            }
        }
    }

    /// Returns what is left.
    fn read_string<'d>(&mut self, data: &'d [u8]) -> &'d [u8] {
        let Some(end) = memchr::memchr2(b'"', b'\\', data) else {
            self.keep(data);
            return &[];
        };
        self.keep(&data[..end]);
        self.state = if data[end] == b'"' { State::AfterString } else { State::InEscape };
        &data[end + 1..]
    }

    fn read_mark(&mut self, mark: u8, report: &mut impl FnMut(&[Name], Token)) {
        match mark {
            b'"' => self.state = State::InString,
            b'{' => {
                report(self.path(), Token::Object);
                self.depth = self.depth.saturating_add(1);
                self.name_last(Name::Other);
            }
            b'}' if self.depth > 0 => {
                self.depth -= 1;
                if self.depth == 0 {
                    report(&[], Token::End);
                }
            }
            _ => {}
        }
    }

    /// The value that has begun and is not reported yet.
    pub(super) fn unfinished(&self) -> Option<(&[Name], Token<'_>)> {
        match self.state {
            State::Between => None,
            State::InWord => Some((self.path(), Token::Word(self.length, self.kept()))),
            _ => Some((self.path(), Token::String(self.length, self.kept()))),
        }
    }

    pub(super) fn flush(&mut self, report: &mut impl FnMut(&[Name], Token)) {
        if let Some((path, token)) = self.unfinished() {
            report(path, token);
            (self.state, self.length) = (State::Between, 0);
        }
    }

    fn path(&self) -> &[Name] {
        &self.names[..self.depth.min(KEPT_NAMES)]
    }

    fn name_last(&mut self, name: Name) {
        if let Some(last) = self.names[..self.depth.min(KEPT_NAMES)].last_mut() {
            *last = name;
        }
    }

    fn kept(&self) -> &[u8] {
        &self.start[..self.length.min(KEPT_BYTES as u64) as usize]
    }

    fn keep(&mut self, bytes: &[u8]) {
        let taken = self.kept().len();
        let count = bytes.len().min(KEPT_BYTES - taken);
        self.start[taken..taken + count].copy_from_slice(&bytes[..count]);
        self.length += bytes.len() as u64;
    }
}
