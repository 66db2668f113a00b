//! Finds where the events of a `text/event-stream` end.

/// A comment before an event's first field is an event of its own, as nothing need follow it.
#[derive(Default)]
pub(super) struct Events {
    first_byte: Option<u8>,
    is_in_line: bool,
    /// A line feed that comes next belongs to the last line.
    follows_return: bool,
}

impl Events {
    /// How much of `data` belongs to the present event, whether that ends it, and whether the event
    /// is a comment.
    pub(super) fn next_in(&mut self, data: &[u8]) -> (usize, bool, bool) {
        let mut at = 0;
        if std::mem::take(&mut self.follows_return) && data.starts_with(b"\n") {
            at = 1;
        }
        self.first_byte = self.first_byte.or(data.get(at).copied());
        let is_comment = self.first_byte == Some(b':');
        while let Some(length) = memchr::memchr2(b'\n', b'\r', &data[at..]) {
            let is_blank = !std::mem::take(&mut self.is_in_line) && length == 0;
            at += length + if data[at + length..].starts_with(b"\r\n") { 2 } else { 1 };
            self.follows_return = at == data.len() && data.ends_with(b"\r");
            if is_blank || is_comment {
                self.first_byte = None;
                return (at, true, is_comment);
            }
        }
        self.is_in_line |= at < data.len();
        (data.len(), self.first_byte.is_none(), is_comment)
    }
}
