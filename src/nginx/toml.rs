//! Writes TOML. Every text goes through here, so none can break out of its string or comment.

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

pub(super) struct Section {
    pub(super) comments: Vec<String>,
    /// With its brackets.
    pub(super) header: String,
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

    fn inline(&self) -> String {
        match self {
            // The gateway would read `${NAME}` from its environment. This default yields a `$`.
            Self::Text(text) => quoted(&text.replace("${", "${:-$}{")),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
            Self::List(items) => {
                format!("[{}]", items.iter().map(Self::inline).collect::<Vec<_>>().join(", "))
            }
            Self::Table(Entries(entries)) => {
                let pair =
                    |(name, value): &(String, Self)| format!("{} = {}", key(name), value.inline());
                format!("{{ {} }}", entries.iter().map(pair).collect::<Vec<_>>().join(", "))
            }
        }
    }

    fn write(&self, name: &str, out: &mut String) {
        let line = format!("{name} = {}\n", self.inline());
        match self {
            Self::Table(Entries(entries)) if line.len() > WIDTH => {
                for (inner, value) in entries {
                    value.write(&format!("{name}.{}", key(inner)), out);
                }
            }
            Self::List(items) if line.len() > WIDTH => {
                let lines: String =
                    items.iter().map(|item| format!("  {},\n", item.inline())).collect();
                out.push_str(&format!("{name} = [\n{lines}]\n"));
            }
            _ => out.push_str(&line),
        }
    }
}

impl Section {
    pub(super) fn write(&self, out: &mut String) {
        out.push('\n');
        self.comments.iter().for_each(|text| write_comment(text, out));
        out.extend([&self.header, "\n"]);
        self.entries.0.iter().for_each(|(name, value)| value.write(&key(name), out));
    }
}

pub(super) fn write_comment(text: &str, out: &mut String) {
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

pub(super) fn one_line(text: &str) -> String {
    let shown = |sign: char| {
        if sign.is_control() { sign.escape_default().to_string() } else { sign.to_string() }
    };
    text.chars().map(shown).collect()
}

fn in_bare_key(sign: char) -> bool {
    sign.is_ascii_alphanumeric() || sign == '_' || sign == '-'
}

fn key(name: &str) -> String {
    if !name.is_empty() && name.chars().all(in_bare_key) { name.into() } else { quoted(name) }
}

fn quoted(text: &str) -> String {
    if text.contains(['\\', '"']) && !text.contains(|sign: char| sign == '\'' || sign.is_control())
    {
        return format!("'{text}'");
    }
    // TOML's escapes include JSON's, but it forbids a bare DEL.
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007F")
}

/// A bare key like `wanted`, numbered if need be.
pub(super) fn free_name(wanted: &str, is_used: impl Fn(&str) -> bool) -> String {
    let stem = if wanted.is_empty() { "unnamed" } else { wanted };
    let stem = stem.replace(|sign| !in_bare_key(sign), "_");
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    [stem.clone()].into_iter().chain(numbered).find(|name| !is_used(name)).unwrap_or_default()
}
