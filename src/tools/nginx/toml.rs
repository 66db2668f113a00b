//! The settings that an import comes to, and their layout as TOML.

use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

const WIDTH: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Text(String),
    Number(i64),
    Flag(bool),
    List(Vec<Value>),
    Table(Entries),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Entries(pub(super) Vec<(String, Value)>);

pub(super) enum Header {
    /// `[server]`
    Only(&'static str),
    /// `[limits.NAME]`
    Named(&'static str, String),
    /// `[[routes]]`
    Listed(&'static str),
}

pub(super) struct Section {
    pub(super) comments: Vec<String>,
    pub(super) header: Header,
    pub(super) entries: Entries,
}

impl<T: AsRef<str> + ?Sized> From<&T> for Value {
    fn from(text: &T) -> Self {
        Self::Text(text.as_ref().into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<Entries> for Value {
    fn from(entries: Entries) -> Self {
        Self::Table(entries)
    }
}

impl Entries {
    pub(super) fn with(self, key: &str, value: impl Into<Value>) -> Self {
        self.with_some(key, Some(value))
    }

    pub(super) fn with_some(mut self, key: &str, value: Option<impl Into<Value>>) -> Self {
        self.0.extend(value.map(|value| (key.into(), value.into())));
        self
    }

    fn table(&self, indent: usize) -> Table {
        self.0.iter().map(|(key, value)| (key, value.laid_out(indent + key.len()))).collect()
    }

    pub(super) fn if_any(self) -> Option<Self> {
        Some(self).filter(|entries| !entries.0.is_empty())
    }
}

impl Value {
    /// `None` for no items.
    pub(super) fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Option<Self> {
        let items: Vec<_> = items.into_iter().map(Into::into).collect();
        (!items.is_empty()).then_some(Self::List(items))
    }

    /// For the settings where one item alone needs no brackets.
    pub(super) fn one_or_list(mut items: Vec<Self>) -> Option<Self> {
        if items.len() == 1 { items.pop() } else { Self::list(items) }
    }

    fn inline(&self) -> toml_edit::Value {
        match self {
            // The gateway would read `${NAME}` from its environment.
            Self::Text(text) => text.replace("${", "$${").into(),
            Self::Number(number) => (*number).into(),
            Self::Flag(flag) => (*flag).into(),
            Self::List(items) => items.iter().map(Self::inline).collect(),
            Self::Table(Entries(all)) => all.iter().map(|(key, it)| (key, it.inline())).collect(),
        }
    }

    /// On several lines, if it does not fit beside a key of this length.
    fn laid_out(&self, indent: usize) -> Item {
        let mut value = self.inline();
        let is_long = indent + " = ".len() + value.to_string().len() >= WIDTH;
        match (self, value.as_array_mut()) {
            (Self::Table(entries), _) if is_long => {
                let mut table = entries.table(indent + 1);
                table.set_dotted(true);
                return table.into();
            }
            (_, Some(items)) if is_long => {
                items.iter_mut().for_each(|item| item.decor_mut().set_prefix("\n  "));
                items.set_trailing_comma(true);
                items.set_trailing("\n");
            }
            _ => {}
        }
        value.into()
    }
}

pub(super) fn document(comments: &[String], sections: Vec<Section>) -> String {
    let mut document = DocumentMut::new();
    for (position, Section { comments, header, entries }) in (0..).zip(sections) {
        let mut table = entries.table(0);
        table.set_position(Some(position));
        table.decor_mut().set_prefix(format!("\n{}", comment_lines(&comments)));
        match header {
            Header::Only(name) => document[name] = table.into(),
            Header::Named(group, name) => {
                let mut implicit = Table::new();
                implicit.set_implicit(true);
                document.entry(group).or_insert(implicit.into())[name] = table.into();
            }
            Header::Listed(name) => {
                let list = document.entry(name).or_insert(ArrayOfTables::new().into());
                list.as_array_of_tables_mut().into_iter().for_each(|it| it.push(table.clone()));
            }
        }
    }
    comment_lines(comments) + &document.to_string()
}

/// No text can break out of its comment.
fn comment_lines(comments: &[String]) -> String {
    let mut out = String::new();
    for text in comments {
        let mut line = String::from("#");
        for word in one_line(text).split(' ') {
            if line.len() + word.len() >= WIDTH && line.len() > 3 {
                out.extend([&line, "\n"]);
                line = "#  ".into();
            }
            line.extend([" ", word]);
        }
        out.extend([line.trim_end(), "\n"]);
    }
    out
}

pub(super) fn one_line(text: &str) -> String {
    let shown = |sign: char| {
        if sign.is_control() { sign.escape_default().to_string() } else { sign.to_string() }
    };
    text.chars().map(shown).collect()
}

/// A bare key like `wanted`, numbered if need be.
pub(super) fn free_name(wanted: &str, is_used: impl Fn(&str) -> bool) -> String {
    let stem = if wanted.is_empty() { "unnamed" } else { wanted };
    let stem = stem.replace(|sign: char| !sign.is_ascii_alphanumeric() && sign != '-', "_");
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    [stem.clone()].into_iter().chain(numbered).find(|name| !is_used(name)).unwrap_or_default()
}
