//! Finds the tokens that a response has used, as its body flows by.

use super::events::Events;
use super::scanner::{Scanner, Token};
use super::tally::Tally;

pub(crate) struct UsageReader {
    /// None for plain JSON: one document, or several in a row.
    events: Option<Events>,
    scanner: Scanner,
    tally: Tally,
    is_only_usage: bool,
}

/// What is known of the event that some bytes belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Unfinished,
    Finished,
    /// It is finished, and holds the usage and no output.
    OnlyUsage,
}

impl UsageReader {
    pub(crate) fn new(is_event_stream: bool) -> Self {
        let (scanner, tally) = Default::default();
        Self { events: is_event_stream.then(Events::default), scanner, tally, is_only_usage: false }
    }

    /// Reads up to the end of the next event, and says how much that was.
    pub(crate) fn read(&mut self, data: &[u8]) -> (usize, Event) {
        let Self { events, scanner, tally, is_only_usage } = self;
        let mut note = |path: &[_], token: Token| *is_only_usage |= tally.note(path, token);
        let Some(events) = events else {
            scanner.read(data, &mut note);
            return (data.len(), Event::Finished);
        };
        let (length, is_finished, is_comment) = events.next_in(data);
        if !is_comment {
            // The line feed of an event's last CRLF may come only after the event is settled.
            let is_late = is_finished && data[..length].ends_with(b"\r\n");
            scanner.read(&data[..length - usize::from(is_late)], &mut note);
        }
        if !is_finished {
            return (length, Event::Unfinished);
        }
        // An event that is malformed must not spoil the next.
        std::mem::take(scanner).flush(&mut note);
        tally.end_document();
        (length, if std::mem::take(is_only_usage) { Event::OnlyUsage } else { Event::Finished })
    }

    /// Whether the stream has said that it is over.
    pub(crate) fn is_over(&self) -> bool {
        self.tally.is_over
    }

    /// What the response costs if it ends here, and whether it has stated any usage. `input` is
    /// the prompt's estimate.
    pub(crate) fn tokens(&self, input: u64, is_broken: bool) -> (u64, bool) {
        let mut tally = self.tally.clone();
        if let Some((path, token)) = self.scanner.unfinished() {
            tally.note(path, token);
        }
        tally.end_document();
        (tally.tokens(input, is_broken), tally.states_usage())
    }
}
