//! Mistakes in the input, and warnings of what the output does not do as nginx does.

use std::collections::BTreeSet;
use std::fmt;

use super::directive::{Directive, Place, Texts};
use super::harm::Harm;
use super::toml::one_line;

/// How the output's comment on a blocker starts.
pub(super) const BLOCKER: &str = "BLOCKER ";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Note {
    pub(super) at: Place,
    pub(super) text: String,
}

impl Note {
    pub(super) fn new(at: &Place, text: impl Into<String>) -> Self {
        Self { at: at.clone(), text: text.into() }
    }

    pub(super) fn as_blocker(&self) -> String {
        format!("{BLOCKER}{}: {}", self.at.short(), self.text)
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&one_line(&format!("{}: {}", self.at, self.text)))
    }
}

impl Directive {
    pub(super) fn mistake(&self, cause: impl Into<String>) {
        self.mistakes.borrow_mut().insert(cause.into());
    }

    /// Passes `value` on, and notes a mistake if `text` did not give one.
    pub(super) fn require<T>(&self, value: Option<T>, text: &str, kind: &str) -> Option<T> {
        if value.is_none() {
            self.mistake(format!("`{}` needs {kind}, not `{text}`", self.name));
        }
        value
    }

    pub(super) fn warn(&self, text: impl Into<String>) {
        self.warnings.borrow_mut().insert(text.into());
    }

    /// Warns, and returns the same as a comment for the output.
    pub(super) fn remark(&self, text: &str) -> String {
        self.warn(text);
        format!("REVIEW {}: {text}", self.at.short())
    }

    pub(super) fn left_out(&self, why: &str) -> String {
        self.take().remark(&format!("`{}` is not carried over: {why}", self.name))
    }

    /// Like `remark`, for what must be settled before a switch.
    pub(super) fn blocker(&self, harm: Harm, text: &str) -> String {
        self.blockers.borrow_mut().insert((harm, text.into()));
        Note::new(&self.at, text).as_blocker()
    }

    /// Like `left_out`, for the same.
    pub(super) fn blocks(&self, harm: Harm, why: &str) -> String {
        self.take().blocker(harm, &format!("`{}` is not carried over: {why}", self.name))
    }
}

/// The notes of one kind in the whole tree. A file that is included twice has its say once.
pub(super) fn gather(top: &[Directive], kind: fn(&Directive) -> &Texts) -> BTreeSet<Note> {
    of_each(Directive::all_in(top), kind)
}

pub(super) fn of_each<'c>(
    all: impl IntoIterator<Item = &'c Directive>,
    kind: fn(&Directive) -> &Texts,
) -> BTreeSet<Note> {
    let mut notes = BTreeSet::new();
    for directive in all {
        notes.extend(kind(directive).take().into_iter().map(|text| Note::new(&directive.at, text)));
    }
    notes
}
