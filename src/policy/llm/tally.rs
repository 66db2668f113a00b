//! Adds up a response: the usage that it states, and the output that no statement covers yet.

use super::BYTES_A_TOKEN;
use super::scanner::{Name, Token};

#[derive(Clone, Default)]
pub(super) struct Tally {
    stated: Figures,
    /// In tokens, by estimate.
    unstated_output: u64,
    has_output: bool,
    has_error: bool,
    /// Some document has looked like a model's.
    is_familiar: bool,
    /// The stream has said that it is over.
    pub(super) is_over: bool,
    document: Document,
}

/// Each is cumulative, and zero where it is not stated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Figures {
    total: u64,
    input: u64,
    cache_written: u64,
    cache_read: u64,
    output: u64,
    /// The sum of Anthropic's list of a request's steps. Its other figures leave out compaction.
    iterations: u64,
}

/// One JSON object: a whole response, or an event of a stream.
#[derive(Clone, Default)]
struct Document {
    stated: Figures,
    gemini_input: u64,
    /// These three are in bytes: of all values, of the model's output, and of a top-level `delta`.
    values: u64,
    text: u64,
    delta: u64,
    is_familiar: bool,
    /// The Responses API sends all output once as a `delta`, and then repeats it.
    repeats_text: bool,
    has_choice: bool,
    is_last: bool,
}

impl Tally {
    /// Says whether this ends a document that holds nothing but the usage.
    pub(super) fn note(&mut self, path: &[Name], token: Token) -> bool {
        let document = &mut self.document;
        document.is_familiar |= matches!(path, [name, ..] if *name != Name::Other);
        match token {
            Token::String(length, start) => {
                document.values += length;
                match path {
                    [Name::Type] => self.note_type(start),
                    [Name::Error] => self.has_error = true,
                    [Name::Delta] => document.delta += length,
                    [.., Name::Text] | [Name::Response] => document.text += length,
                    _ => {}
                }
            }
            Token::Word(length, word) => {
                document.values += length;
                match path {
                    [Name::Usage, name] | [Name::Response | Name::Message, Name::Usage, name] => {
                        document.note_figure(*name, word);
                    }
                    [Name::Usage, Name::Iterations, name] => document.note_iteration(*name, word),
                    [] if word == b"DONE" && self.is_familiar => self.is_over = true,
                    _ => {}
                }
            }
            Token::Object => {
                document.has_choice |= path == [Name::Choices];
                self.has_error |= path == [Name::Error];
            }
            Token::End => return self.end_document(),
        }
        false
    }

    fn note_type(&mut self, kind: &[u8]) {
        self.document.repeats_text = kind.starts_with(b"response.");
        self.has_error |= matches!(kind, b"error" | b"response.failed");
        self.document.is_last = matches!(
            kind,
            b"message_stop" | b"response.completed" | b"response.incomplete" | b"response.failed"
        );
    }

    pub(super) fn end_document(&mut self) -> bool {
        let document = std::mem::take(&mut self.document);
        if self.is_over {
            return false;
        }
        let bytes = match (document.is_familiar, document.repeats_text) {
            (true, true) => document.delta,
            (true, false) => document.delta + document.text,
            // What cannot be read is all taken for output.
            (false, _) if !self.is_familiar => document.values,
            (false, _) => 0,
        };
        if document.is_familiar && !std::mem::replace(&mut self.is_familiar, true) {
            // That was only padding.
            (self.unstated_output, self.has_output) = (0, false);
        }
        self.unstated_output += bytes.div_ceil(BYTES_A_TOKEN);
        self.has_output |= bytes > 0;
        self.is_over = document.is_last;

        let (old, new) = (self.stated, document.stated);
        self.stated = Figures {
            total: old.total.max(new.total),
            input: old.input.max(new.input),
            cache_written: old.cache_written.max(new.cache_written),
            cache_read: old.cache_read.max(new.cache_read),
            output: old.output.max(new.output),
            iterations: old.iterations.max(new.iterations),
        };
        // Gemini's total is at first only of the prompt.
        if new.total > document.gemini_input || new.output > 0 {
            self.unstated_output = 0;
        }
        // Anthropic states one token of output before there is any.
        self.has_output |= new.total > document.gemini_input || new.output > 1;
        new != Figures::default() && !document.has_choice
    }

    pub(super) fn states_usage(&self) -> bool {
        self.stated != Figures::default()
    }

    /// `input` is the estimate, for want of a statement. `is_broken` if the upstream broke off.
    pub(super) fn tokens(&self, input: u64, is_broken: bool) -> u64 {
        if (self.has_error || is_broken) && !self.has_output {
            return 0;
        }
        let Figures { total, input: fresh, cache_written, cache_read, output, iterations } =
            self.stated;
        let stated = match (total, fresh + cache_written + cache_read) {
            (0, 0) => input + output,
            (0, stated_input) => stated_input + output,
            _ => total,
        };
        stated.max(iterations) + self.unstated_output
    }
}

impl Document {
    fn note_figure(&mut self, name: Name, word: &[u8]) {
        let figure = match name {
            Name::Total => &mut self.stated.total,
            Name::Input => &mut self.stated.input,
            Name::Output => &mut self.stated.output,
            Name::CacheWritten => &mut self.stated.cache_written,
            Name::CacheRead => &mut self.stated.cache_read,
            Name::GeminiInput => &mut self.gemini_input,
            _ => return,
        };
        *figure = count(word).into();
    }

    fn note_iteration(&mut self, name: Name, word: &[u8]) {
        if matches!(name, Name::Input | Name::Output | Name::CacheWritten | Name::CacheRead) {
            let sum = self.stated.iterations + u64::from(count(word));
            self.stated.iterations = sum.min(u32::MAX.into());
        }
    }
}

/// So capped, no sum of a few can overflow.
fn count(word: &[u8]) -> u32 {
    let number = str::from_utf8(word).ok().and_then(|word| word.parse::<f64>().ok());
    number.unwrap_or_default() as u32
}
