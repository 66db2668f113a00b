//! Typed, located access to TOML. A getter that returns `None` has reported why.
//!
//! serde would stop at the first mistake, and lose positions in a setting that takes several forms.

mod text;

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::report::{Located, Place, Report, suggest};
use super::secrets;

/// Settings under which nothing decides a request's route or limits, though it may name a client.
const FOR_SERVING: [&str; 11] = [
    "listeners",
    "upstreams",
    "redis",
    "admin",
    "log",
    "jwt",
    "keys",
    "file",
    "state_file",
    "request_headers",
    "response_headers",
];

pub(super) struct Document<'a> {
    report: &'a Report,
    start: Place,
    folder: &'a Path,
}

impl Document<'_> {
    pub(super) fn read<T>(
        path: &Path,
        text: &str,
        report: &Report,
        read: impl FnOnce(&Table) -> T,
    ) -> Option<T> {
        let (root, errors) = DeTable::parse_recoverable(text);
        let broken_at = errors.first().and_then(|error| error.span()).map(|span| span.start);
        let start = report.add_source(path, secrets::blank_out(text, root.get_ref(), broken_at));
        // Later syntax errors are mostly echoes of the first.
        if let Some(error) = errors.first() {
            let span = error.span().unwrap_or_default();
            let help = help_for(error.message(), text.get(span.start..).unwrap_or_default());
            report.mistake(start.within(span), error.message(), help);
            return None;
        }
        let document = Document { report, start, folder: path.parent().unwrap_or(Path::new("")) };
        Some(read(&Table::new(&document, root.get_ref(), start, false)))
    }
}

/// `rest` is the text from the syntax error on. Pasted text brings signs that look like TOML's own.
fn help_for(cause: &str, rest: &str) -> &'static str {
    let word = rest.split([' ', '\n']).next().unwrap_or_default();
    if cause.contains("escape") {
        "put a text with backslashes in 'single quotes'"
    } else if cause.contains("duplicate") {
        "give it only once"
    } else if cause.contains("carriage return") {
        "save the file with LF or CRLF line ends"
    } else if word.contains(['“', '”', '‘', '’']) {
        "use straight quotes in place of these curly ones"
    } else if word.contains(|sign: char| sign.is_whitespace() && !sign.is_ascii()) {
        "this has a no-break space or the like; type a plain one"
    } else {
        "mend the TOML here; texts need quotes, as in `rate = \"100/min\"`"
    }
}

/// A table of settings. When it is dropped, the keys that nobody asked for are reported.
pub(super) struct Table<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    pub(super) place: Place,
    known: RefCell<Vec<&'static str>>,
    for_serving: bool,
}

impl<'a> Table<'a> {
    fn new(
        document: &'a Document<'a>,
        entries: &'a DeTable<'a>,
        place: Place,
        for_serving: bool,
    ) -> Self {
        Self { document, entries, place, known: RefCell::default(), for_serving }
    }

    pub(super) fn report(&self) -> &'a Report {
        self.document.report
    }

    pub(super) fn get(&self, name: &'static str) -> Option<Value<'a>> {
        let mut known = self.known.borrow_mut();
        if !known.contains(&name) {
            known.push(name);
        }
        let for_serving = self.for_serving || FOR_SERVING.contains(&name);
        self.entries.get(name).map(|item| Value {
            document: self.document,
            item,
            name,
            for_serving,
        })
    }

    /// A setting that must be there. `example` shows what to add.
    pub(super) fn require(&self, name: &'static str, example: &str) -> Option<Value<'a>> {
        let value = self.get(name);
        if value.is_none() {
            self.mistake(format!("`{name}` is missing"), format!("add {example}"));
        }
        value
    }

    /// The one of several settings that exclude each other.
    pub(super) fn one_of(&self, names: &[&'static str]) -> Option<Value<'a>> {
        let given: Vec<_> = names.iter().filter_map(|name| self.get(name)).collect();
        for later in given.iter().skip(1) {
            let cause = format!("`{}` cannot go with `{}`", later.name, given[0].name);
            later.mistake(cause, "keep one of the two");
        }
        given.first().copied()
    }

    pub(super) fn flag(&self, name: &'static str) -> Option<bool> {
        Some(self.get(name)?.flag()? && !self.report().switches_off(name))
    }

    /// The items of a list that may be absent, each read by `read`.
    pub(super) fn list<T>(
        &self,
        name: &'static str,
        read: impl FnMut(Value<'a>) -> Option<T>,
    ) -> Vec<T> {
        self.get(name).map(Value::items).unwrap_or_default().into_iter().filter_map(read).collect()
    }

    pub(super) fn mistake(&self, cause: impl Into<String>, help: impl Into<String>) {
        self.report().mistake(self.place, cause, help);
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let known = self.known.borrow();
        #[cfg(test)]
        super::schema::tests::note(self.entries, &known);
        for key in self.entries.keys().filter(|key| !known.contains(&&**key.get_ref())) {
            let cause = format!("unknown setting `{}`", key.get_ref());
            let help = suggest(key.get_ref(), known.iter().copied());
            self.report().mistake(self.place.within(key.span()), cause, help);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    document: &'a Document<'a>,
    item: &'a Spanned<DeValue<'a>>,
    /// The key that it stands under.
    pub(super) name: &'a str,
    for_serving: bool,
}

impl<'a> Value<'a> {
    pub(super) fn place(self) -> Place {
        self.document.start.within(self.item.span())
    }

    pub(super) fn located<T>(self, value: T) -> Located<T> {
        Located { value, place: self.place() }
    }

    pub(super) fn report(self) -> &'a Report {
        self.document.report
    }

    pub(super) fn mistake(self, cause: impl Into<String>, help: impl Into<String>) {
        self.report().mistake(self.place(), cause, help);
    }

    pub(super) fn reject<T>(self, cause: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.mistake(cause, help);
        None
    }

    fn expected<T>(self, kind: &str, help: &str) -> Option<T> {
        let found = self.item.get_ref().type_str();
        self.reject(format!("`{}` takes {kind}, not this {found}", self.name), help)
    }

    pub(super) fn is_table(self) -> bool {
        self.item.get_ref().is_table()
    }

    pub(super) fn is_text(self) -> bool {
        self.item.get_ref().is_str()
    }

    pub(super) fn table(self) -> Option<Table<'a>> {
        match self.item.get_ref() {
            DeValue::Table(entries) => {
                Some(Table::new(self.document, entries, self.place(), self.for_serving))
            }
            _ => self.expected("a table", "write `[name]` with single brackets, or `{ ... }`"),
        }
    }

    /// The entries of a table whose keys are the user's own names.
    pub(super) fn named_entries(self) -> Vec<Self> {
        let Some(entries) = self.item.get_ref().as_table() else {
            let help = format!("give each its name, as in `[{}.NAME]`", self.name);
            return self.expected("a table of names", &help).unwrap_or_default();
        };
        entries.iter().map(|(key, item)| Self { item, name: key.get_ref(), ..self }).collect()
    }

    /// The items of a list. One value alone is a list of one.
    pub(super) fn items(self) -> Vec<Self> {
        match self.item.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| Self { item, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// The items of a list that would mean nothing if it were empty.
    pub(super) fn some_items<T>(self, read: impl FnMut(Self) -> Option<T>) -> Vec<T> {
        let items = self.items();
        if items.is_empty() {
            self.mistake(format!("`{}` is empty", self.name), "add an entry, or leave it out");
        }
        items.into_iter().filter_map(read).collect()
    }

    pub(super) fn flag(self) -> Option<bool> {
        let flag = self.item.get_ref().as_bool();
        flag.or_else(|| self.expected("true or false", "write `true` or `false`, without quotes"))
    }

    /// A whole number. It may be in quotes, so that it can come from the environment.
    pub(super) fn number<N>(self, range: RangeInclusive<N>) -> Option<N>
    where
        N: TryFrom<i64> + PartialOrd + Display,
    {
        let number = match self.item.get_ref() {
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(_) => self.text()?.parse().ok(),
            _ => None,
        };
        let fitting = number.and_then(|n| N::try_from(n).ok()).filter(|n| range.contains(n));
        fitting.or_else(|| {
            let help = format!("write a whole number from {} to {}", range.start(), range.end());
            self.reject(format!("`{}` cannot have this value", self.name), help)
        })
    }
}
