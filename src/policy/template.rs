//! Text with placeholders. What a request puts into one stays text wherever it goes.

use std::borrow::Cow;

use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Attribute, Scope};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Attribute(Attribute),
    RetryAfter,
}

/// Where the text goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Escape {
    /// A header, or a body of plain text.
    Line,
    Url,
    Json,
    Markup,
}

const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// For text that the client has encoded already.
const ENCODED_COMPONENT: &AsciiSet = &COMPONENT.remove(b'%');
/// Browsers take a backslash for a slash.
const ENCODED_PATH: &AsciiSet = &CONTROLS.add(b'\\');

impl Template {
    /// Braces round anything but a name are text, so JSON needs no escapes.
    /// The error is a name that is no placeholder.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let is_name = |text: &str| !text.is_empty() && text.bytes().all(in_name);
        let mut parts = text.split('{');
        let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
        for part in parts {
            let Some((inside, rest)) = part.split_once('}') else {
                pieces.push(Piece::Text(format!("{{{part}")));
                continue;
            };
            let (kind, name) = inside.split_once(':').unwrap_or((inside, ""));
            let attribute = Attribute::parse(kind, name).filter(Attribute::can_be_placeholder);
            let piece = match attribute.filter(|_| is_name(inside) || is_name(name)) {
                Some(attribute) => Piece::Attribute(attribute),
                None if inside == "retry_after" => Piece::RetryAfter,
                None if is_name(inside) || kind == "client_cert" => return Err(inside.into()),
                None => Piece::Text(format!("{{{inside}}}")),
            };
            pieces.extend([piece, Piece::Text(rest.into())]);
        }
        Ok(Self(pieces))
    }

    pub(crate) fn placeholder_names() -> impl Iterator<Item = &'static str> {
        Attribute::names(Attribute::can_be_placeholder).chain(["retry_after"])
    }

    pub(crate) fn params(&self) -> impl Iterator<Item = &str> {
        self.attributes().filter_map(|attribute| match attribute {
            Attribute::Param(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub(crate) fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.0.iter().filter_map(|it| if let Piece::Attribute(it) = it { Some(it) } else { None })
    }

    pub(crate) fn has_retry_after(&self) -> bool {
        self.0.contains(&Piece::RetryAfter)
    }

    /// The text with a digit for each placeholder, to check its form.
    pub(crate) fn sample(&self) -> String {
        let texts =
            self.0.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "1" });
        texts.collect()
    }

    pub(crate) fn render(&self, scope: Scope, escape: Escape) -> String {
        self.render_refusal(scope, escape, 0)
    }

    pub(crate) fn render_refusal(&self, scope: Scope, escape: Escape, retry_after: u64) -> String {
        let mut out = String::new();
        for piece in &self.0 {
            let bytes: Cow<[u8]> = match piece {
                Piece::Text(text) => text.as_bytes().into(),
                Piece::Attribute(attribute) => attribute.value(scope).unwrap_or_default(),
                Piece::RetryAfter => retry_after.to_string().into_bytes().into(),
            };
            let value = String::from_utf8_lossy(&bytes);
            match (piece, escape) {
                (Piece::Text(_) | Piece::RetryAfter, _) => out.push_str(&value),
                (_, Escape::Line) => out.extend(utf8_percent_encode(&value, CONTROLS)),
                (Piece::Attribute(it), Escape::Url) => push_in_url(&mut out, it, &value),
                (_, Escape::Json) => {
                    let quoted = serde_json::Value::from(value).to_string();
                    out.push_str(&quoted[1..quoted.len() - 1]);
                }
                (_, Escape::Markup) => value.chars().for_each(|c| match c {
                    '<' | '>' | '&' | '"' | '\'' => out.push_str(&format!("&#{};", u32::from(c))),
                    _ => out.push(c),
                }),
            }
        }
        // `//name` would send a browser to another site.
        if escape == Escape::Url && out.starts_with("//") && !self.sample().starts_with("//") {
            out = format!("/{}", out.trim_start_matches('/'));
        }
        out
    }
}

/// Encodes all that would end the part of the URL that `url` has reached.
fn push_in_url(url: &mut String, attribute: &Attribute, value: &str) {
    let in_query = url.contains(['?', '#']);
    let after_scheme = url.split_once("://").map(|(_, rest)| rest).or(url.strip_prefix("//"));
    let in_path = after_scheme.unwrap_or(url).contains('/');
    let special = match attribute {
        Attribute::Path | Attribute::Uri if in_query => COMPONENT,
        Attribute::Param(_) if in_query => ENCODED_COMPONENT,
        Attribute::Path | Attribute::Uri => ENCODED_PATH,
        Attribute::Param(_) if in_path || value.starts_with('/') => ENCODED_PATH,
        Attribute::Param(_) => ENCODED_COMPONENT,
        Attribute::Host if !in_query => CONTROLS,
        _ => COMPONENT,
    };
    url.extend(utf8_percent_encode(value, special));
}

/// A body that the configuration spells out.
#[derive(Clone)]
pub(crate) struct Content {
    pub(crate) text: Template,
    pub(crate) media_type: HeaderValue,
    pub(crate) escape: Escape,
}
