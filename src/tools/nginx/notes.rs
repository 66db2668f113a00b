//! Mistakes in the input, and warnings of what the output does not do as nginx does.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;

use super::directive::{Directive, Place};
use super::toml::one_line;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Note {
    at: Place,
    text: String,
}

impl Note {
    pub(super) fn new(at: &Place, text: impl Into<String>) -> Self {
        Self { at: at.clone(), text: text.into() }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&one_line(&format!("{}: {}", self.at, self.text)))
    }
}

/// Sets, since every location that inherits a directive has the same to say of it.
#[derive(Default)]
pub(super) struct Notes {
    mistakes: RefCell<BTreeSet<Note>>,
    warnings: RefCell<BTreeSet<Note>>,
}

impl Notes {
    pub(super) fn mistake(&self, at: &Place, cause: impl Into<String>) {
        self.mistakes.borrow_mut().insert(Note::new(at, cause));
    }

    /// Passes `value` on, and notes a mistake if `text` did not give one.
    pub(super) fn require<T>(
        &self,
        value: Option<T>,
        directive: &Directive,
        text: &str,
        kind: &str,
    ) -> Option<T> {
        if value.is_none() {
            self.mistake(&directive.at, format!("`{}` needs {kind}, not `{text}`", directive.name));
        }
        value
    }

    pub(super) fn warn(&self, at: &Place, text: impl Into<String>) {
        self.warnings.borrow_mut().insert(Note::new(at, text));
    }

    /// Warns, and returns the same as a comment for the output.
    pub(super) fn remark(&self, at: &Place, text: impl Into<String>) -> String {
        let text = text.into();
        let comment = format!("REVIEW {}: {text}", at.short());
        self.warn(at, text);
        comment
    }

    pub(super) fn left_out(&self, directive: &Directive, why: &str) -> String {
        let text = format!("`{}` is not carried over: {why}", directive.take().name);
        self.remark(&directive.at, text)
    }

    pub(super) fn has_mistakes(&self) -> bool {
        !self.mistakes.borrow().is_empty()
    }

    pub(super) fn finish(&self) -> Result<Vec<Note>, Vec<Note>> {
        if self.has_mistakes() {
            return Err(self.mistakes.take().into_iter().collect());
        }
        Ok(self.warnings.take().into_iter().collect())
    }
}
