//! What the clients saw.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::time::Span;

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) done: u64,
    pub(crate) refused: u64,
    pub(crate) failed: u64,
}

/// What can explain a failure, if it was going on at the time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Excuse {
    None,
    UpstreamFault,
    AnyFault,
}

pub(crate) struct Failure {
    pub(crate) what: String,
    pub(crate) span: Span,
    pub(crate) excuse: Excuse,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// By the kind of traffic.
    pub(crate) counts: RefCell<BTreeMap<String, Counts>>,
    pub(crate) failures: RefCell<Vec<Failure>>,
}

impl Tally {
    pub(crate) fn count(&self, kind: &str, change: impl FnOnce(&mut Counts)) {
        change(self.counts.borrow_mut().entry(kind.into()).or_default());
    }

    pub(crate) fn fail(&self, kind: &str, what: &str, span: Span, excuse: Excuse) {
        self.count(kind, |counts| counts.failed += 1);
        self.failures.borrow_mut().push(Failure { what: format!("{kind}: {what}"), span, excuse });
    }
}
