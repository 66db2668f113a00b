//! The terms in which settings are described.

use serde_json::Value;

pub(super) enum Form {
    Flag,
    /// Any text, with examples.
    Text(&'static [&'static str]),
    /// A pattern that every valid text meets, and examples. `check` has the last word.
    Matching(&'static str, &'static [&'static str]),
    Number(i64, i64),
    Choice(&'static [&'static str]),
    /// A list, or one item alone.
    List(&'static Form),
    Either(&'static [Form]),
    /// A table whose keys are the user's own names.
    Named(&'static Form),
    Table(&'static Section),
}

pub(super) const TEXT: Form = Form::Text(&[]);
pub(super) const TEXTS: Form = Form::List(&TEXT);
pub(super) const DURATION: Form =
    Form::Matching(r"[0-9][\s\S]*[A-Za-zµ:]", &["30s", "500ms", "1h"]);
pub(super) const RATE: Form =
    Form::Matching(r"[0-9][\s\S]*(/| [Pp][Ee][Rr] )", &["100/min", "20/s", "5/10min"]);
pub(super) const ADDRESSES: Form = Form::List(&Form::Text(&["192.0.2.0/24", "file:office.txt"]));
pub(super) const METHODS: Form = Form::List(&Form::Text(&["GET", "POST"]));

pub(super) struct Section {
    pub(super) name: &'static str,
    /// In groups, so that sections can share some.
    pub(super) groups: &'static [&'static [Setting]],
}

impl Section {
    pub(super) fn settings(&self) -> impl Iterator<Item = &'static Setting> {
        self.groups.iter().copied().flatten()
    }
}

pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) form: Form,
    pub(super) about: &'static str,
    pub(super) is_required: bool,
    default: Option<&'static str>,
}

pub(super) const fn setting(name: &'static str, form: Form, about: &'static str) -> Setting {
    Setting { name, form, about, is_required: false, default: None }
}

impl Setting {
    pub(super) const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// The default as JSON, in which a text needs no quotes.
    pub(super) const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub(super) fn default_value(&self) -> Option<Value> {
        self.default.map(|text| serde_json::from_str(text).unwrap_or_else(|_| text.into()))
    }
}
