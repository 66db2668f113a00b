//! An upstream's `103 Early Hints`, on their way to an HTTP/2 client.

use std::cell::{Cell, RefCell};

use crate::http::LARGEST_HEAD;
use crate::http::response::Fields;

/// The request's task fills it, and sends on what it finds after each poll.
#[derive(Default)]
pub(crate) struct EarlyHints {
    waiting: RefCell<Vec<Fields>>,
    bytes: Cell<usize>,
}

impl EarlyHints {
    /// Flow control does not hold heads back, so all of a request's hints share one head's cap.
    pub(super) fn push(&self, hint: Fields) {
        self.bytes.update(|bytes| bytes + hint.size());
        if self.bytes.get() <= LARGEST_HEAD {
            self.waiting.borrow_mut().push(hint);
        }
    }

    pub(crate) fn take(&self) -> Vec<Fields> {
        self.waiting.take()
    }
}
