//! The key of a zone: who is counted, and by what.

use super::client_auth;
use super::conditions::Filter;
use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::lookup::Variables;
use super::toml::{Entries, Value};
use super::variables::{self, Piece};

/// A `map` may give each kind of request another key. Each becomes a limit of its own.
const MAX_KEYS: usize = 16;

pub(super) struct Key {
    /// As nginx has it. Keys that differ here have separate counts.
    pub(super) value: Vec<Piece>,
    pub(super) filter: Filter,
    pub(super) settings: Entries,
    pub(super) comments: Vec<String>,
    /// How it counts other requests together than nginx does.
    pub(super) doubt: Option<String>,
}

impl Key {
    pub(super) fn by_address(comments: Vec<String>) -> Self {
        let value = variables::split("$binary_remote_addr");
        Self {
            settings: settings(vec!["ip".into()], false),
            value,
            filter: Filter::default(),
            comments,
            doubt: None,
        }
    }
}

pub(super) fn read(zone: &Directive, scope: &Scope) -> Vec<Key> {
    let by_address = |why: String| {
        let text = format!("the key is not carried over, so every address is limited: {why}");
        vec![Key { doubt: Some(why), ..Key::by_address(vec![zone.blocker(Harm::Limits, &text)]) }]
    };
    let cases = match Variables::in_scope(scope).cases(&variables::split(zone.arg(0))) {
        Ok(cases) => cases,
        Err(why) => return by_address(why),
    };
    let mut values = Vec::new();
    // An empty key is not limited.
    for (_, value) in cases.iter().filter(|(_, value)| !value.is_empty()) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    if values.len() > MAX_KEYS {
        return by_address(format!("it takes more than {MAX_KEYS} forms"));
    }
    if values.is_empty() {
        zone.warn("the key is always empty, so this zone limits nothing");
    }
    let key = |value: &Vec<Piece>| {
        let answers: Vec<_> = cases.iter().map(|(case, found)| (case, found == value)).collect();
        let (filter, is_exact) = Filter::of_cases(&answers)?;
        let (settings, mut remarks) = describe(value);
        if !is_exact {
            remarks
                .push("an exemption is not carried over: `when` and `unless` cannot say it".into());
        }
        let doubt = remarks.first().cloned();
        if filter.parts_head_from_get() {
            remarks.push("HEAD requests are treated like GET".into());
        }
        let comments = remarks.into_iter().map(|text| zone.remark(&text)).collect();
        Some(Key { value: value.clone(), filter, settings, comments, doubt })
    };
    values.into_iter().filter_map(key).collect()
}

/// The settings for a key, and how they differ from it.
fn describe(value: &[Piece]) -> (Entries, Vec<String>) {
    let (mut parts, mut remarks) = (Vec::new(), Vec::new());
    for piece in value {
        let Piece::Variable(name) = piece else { continue };
        if name == "request_uri" {
            remarks.push("`$request_uri` is counted without its query".into());
        }
        let part = part(name).unwrap_or_else(|| {
            remarks
                .push(format!("the gateway cannot count by `${name}`, so the address stands in"));
            "ip".into()
        });
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    let skips = value.len() == 1;
    if !skips && parts.iter().any(|part| can_be_missing(part)) && !parts.contains(&"ip".into()) {
        remarks.push("a request that lacks a part of the key is counted by its address".into());
    }
    (settings(parts, skips), remarks)
}

fn part(variable: &str) -> Option<String> {
    match variable {
        "binary_remote_addr" | "remote_addr" | "proxy_protocol_addr" => Some("ip".into()),
        "host" | "http_host" => Some("host".into()),
        "uri" | "document_uri" | "request_uri" => Some("path".into()),
        "request_method" => Some("method".into()),
        _ => variables::sent_part(variable)
            .or_else(|| client_auth::field(variable).map(|field| format!("client_cert:{field}"))),
    }
}

fn can_be_missing(part: &str) -> bool {
    part.contains(':')
}

fn settings(parts: Vec<String>, skips_missing: bool) -> Entries {
    let is_optional = parts.iter().any(|part| can_be_missing(part));
    let by_address = parts.contains(&"ip".into()) || (is_optional && !skips_missing);
    let key = Value::one_or_list(parts.iter().map(Value::from).collect());
    Entries::default()
        .with("key", key.unwrap_or("global".into()))
        .with_some("on_missing_key", (is_optional && skips_missing).then_some("skip"))
        .with_some("ipv6_prefix", by_address.then_some(128))
}
