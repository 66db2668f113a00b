//! Text with placeholders. What a request puts into one stays text wherever it goes.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Target;
use super::path::Reading;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    ClientIp,
    Scheme,
    Host,
    Path,
    Uri,
    Consumer,
    Plan,
    RequestId,
    RetryAfter,
    Param(String),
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

const NAMED: [(&str, Piece); 9] = [
    ("client_ip", Piece::ClientIp),
    ("scheme", Piece::Scheme),
    ("host", Piece::Host),
    ("path", Piece::Path),
    ("uri", Piece::Uri),
    ("consumer", Piece::Consumer),
    ("plan", Piece::Plan),
    ("request_id", Piece::RequestId),
    ("retry_after", Piece::RetryAfter),
];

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
        let mut parts = text.split('{');
        let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
        for part in parts {
            let placeholder = part.split_once('}').filter(|(name, _)| {
                let name = name.strip_prefix("param:").unwrap_or(name);
                !name.is_empty() && name.bytes().all(in_name)
            });
            let Some((name, rest)) = placeholder else {
                pieces.push(Piece::Text(format!("{{{part}")));
                continue;
            };
            let named = NAMED.into_iter().find(|(known, _)| *known == name).map(|(_, piece)| piece);
            let param = name.strip_prefix("param:").map(|param| Piece::Param(param.into()));
            pieces.extend([named.or(param).ok_or(name)?, Piece::Text(rest.into())]);
        }
        Ok(Self(pieces))
    }

    pub(crate) fn placeholder_names() -> impl Iterator<Item = &'static str> {
        NAMED.into_iter().map(|(name, _)| name)
    }

    pub(crate) fn params(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Param(name) => Some(name.as_str()),
            _ => None,
        })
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

    pub(crate) fn render(&self, target: &Target, escape: Escape) -> String {
        self.render_refusal(target, escape, 0)
    }

    pub(crate) fn render_refusal(&self, target: &Target, escape: Escape, retry: u64) -> String {
        let mut out = String::new();
        for piece in &self.0 {
            let value = piece.value(target, retry);
            match (piece, escape) {
                (Piece::Text(_), _) => out.push_str(&value),
                (_, Escape::Line) => out.extend(utf8_percent_encode(&value, CONTROLS)),
                (_, Escape::Url) => push_in_url(&mut out, piece, &value),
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

impl Piece {
    fn value<'t>(&'t self, target: &'t Target, retry_after: u64) -> Cow<'t, str> {
        let request = &target.request;
        match self {
            Self::Text(text) => text.into(),
            Self::ClientIp => request.client.to_string().into(),
            Self::Scheme => request.scheme.name().into(),
            Self::Host => (*request.host).into(),
            Self::Path => (*request.path.raw).into(),
            Self::Uri => match request.head.uri.query() {
                Some(query) => format!("{}?{query}", request.path.raw).into(),
                None => (*request.path.raw).into(),
            },
            Self::Consumer => request.consumer().unwrap_or_default().into(),
            Self::Plan => request.plan().into(),
            Self::RequestId => request.id().into(),
            Self::RetryAfter => retry_after.to_string().into(),
            Self::Param(name) => {
                let plain = request.path.as_read(Reading::Plain);
                let range = target.route.path.param(name, plain, Reading::Plain);
                range.map_or("", |range| request.path.raw_part(range)).into()
            }
        }
    }
}

/// Encodes all that would end the part of the URL that `url` has reached.
fn push_in_url(url: &mut String, piece: &Piece, value: &str) {
    let in_query = url.contains(['?', '#']);
    let after_scheme = url.split_once("://").map(|(_, rest)| rest).or(url.strip_prefix("//"));
    let in_path = after_scheme.unwrap_or(url).contains('/');
    let special = match piece {
        Piece::Path | Piece::Uri if in_query => COMPONENT,
        Piece::Param(_) if in_query => ENCODED_COMPONENT,
        Piece::Path | Piece::Uri => ENCODED_PATH,
        Piece::Param(_) if in_path || value.starts_with('/') => ENCODED_PATH,
        Piece::Param(_) => ENCODED_COMPONENT,
        Piece::Host if !in_query => CONTROLS,
        _ => COMPONENT,
    };
    url.extend(utf8_percent_encode(value, special));
}
