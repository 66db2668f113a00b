//! A limit's `key`, and the settings that go with it.

use std::collections::BTreeSet;

use super::reader::{Table, Value};
use super::report::{Place, Report, suggest};
use crate::policy::{
    ANONYMOUS_PLAN, Attribute, Consumers, DEFAULT_PLAN, Jwt, KeyRule, Normalize, OnMissing, Source,
};

/// What the file offers for telling who a client is.
pub(super) struct Identities {
    has_consumers: bool,
    has_tokens: bool,
    /// Every plan that a request can have, unless tokens can name any.
    plans: Option<BTreeSet<String>>,
}

impl Identities {
    pub(super) fn given(root: &Table, consumers: Option<&Consumers>, jwt: Option<&Jwt>) -> Self {
        let tokens_have_owners = jwt.is_some_and(|jwt| jwt.consumer_claim.is_some());
        let listed = consumers.iter().flat_map(|known| &known.list).map(|entry| &*entry.plan);
        let plans = listed.chain([ANONYMOUS_PLAN, DEFAULT_PLAN]).map(String::from);
        Self {
            has_consumers: root.get("consumers").is_some() || tokens_have_owners,
            has_tokens: root.get("jwt").is_some(),
            plans: jwt.is_none_or(|jwt| jwt.plan_claim.is_none()).then(|| plans.collect()),
        }
    }

    pub(super) fn check_plan(&self, plan: &str, named_at: Place, report: &Report) {
        if let Some(plans) = self.plans.as_ref().filter(|plans| !plans.contains(plan)) {
            let help = suggest(plan, plans.iter().map(String::as_str));
            report.warn(named_at, format!("nobody has the plan `{plan}`"), help);
        }
    }
}

pub(super) fn read(table: &Table, identities: &Identities, bans_addresses: bool) -> KeyRule {
    let read_checked = |value| read_part(value).inspect(|part| check(value, part, identities));
    let given = table.get("key").map(|key| (key.items().len(), key.some_items(read_checked)));
    let (written, parts) = given.unwrap_or_else(|| (1, vec![Attribute::Ip]));
    let ways = [("ip", OnMissing::Ip), ("skip", OnMissing::Skip), ("reject", OnMissing::Reject)];
    let on_missing = table.get("on_missing_key").and_then(|way| way.choice(&ways));
    let prefix = |name, bits| table.get(name).and_then(|prefix| prefix.number(1..=bits));
    let forms =
        [("text", Normalize::Text), ("digits", Normalize::Digits), ("none", Normalize::None)];
    let rule = KeyRule {
        normalize: table.get("normalize").and_then(|form| form.choice(&forms)),
        takes_unreadable: on_missing.is_some(),
        on_missing: on_missing.unwrap_or(OnMissing::Ip),
        ipv4_prefix: prefix("ipv4_prefix", 32).unwrap_or(32),
        ipv6_prefix: prefix("ipv6_prefix", 128).unwrap_or(64),
        parts,
    };
    if rule.parts.len() != written || written == 0 {
        // A stand-in that draws no further complaints.
        return KeyRule { parts: vec![Attribute::Ip], ..rule };
    }

    let can_be_missing = rule.parts.iter().any(Attribute::can_be_missing);
    if let Some(setting) = table.get("on_missing_key").filter(|_| !can_be_missing) {
        let cause = "this key is never missing, so `on_missing_key` has no effect";
        setting.report().warn(setting.place(), cause, "leave it out");
    }
    if let Some(setting) =
        table.get("normalize").filter(|_| !rule.parts.iter().any(Attribute::is_text))
    {
        setting.mistake("this key has no text of the client's to normalize", "leave it out");
    }
    let uses_address = rule.parts.contains(&Attribute::Ip)
        || (can_be_missing && rule.on_missing == OnMissing::Ip)
        || bans_addresses;
    for setting in ["ipv4_prefix", "ipv6_prefix"].into_iter().filter_map(|name| table.get(name)) {
        if !uses_address {
            let cause =
                format!("this limit never counts by address, so `{}` has no effect", setting.name);
            setting.mistake(cause, "add `ip` to the key, or leave it out");
        }
    }
    rule
}

fn check(value: Value, part: &Attribute, identities: &Identities) {
    match part {
        Attribute::Consumer if !identities.has_consumers => {
            let help = "add `[consumers]`, or `consumer_claim` under `[jwt]`";
            value.mistake("nothing tells who the consumer is", help);
        }
        Attribute::Jwt(_) if !identities.has_tokens => {
            value.mistake("nothing verifies tokens", "add a `[jwt]` section");
        }
        _ => {}
    }
}

fn read_part(value: Value) -> Option<Attribute> {
    let text = value.text()?;
    let (kind, name) = text.split_once(':').unwrap_or((&text, ""));
    let (kind, name) = (kind.trim().to_lowercase(), name.trim());
    match Attribute::parse(&kind, name).filter(Attribute::can_be_key) {
        None if kind == "header" && !name.is_empty() => {
            value.reject(format!("`{name}` is no header name"), "check its spelling")
        }
        None => {
            let help = suggest(&kind, Attribute::names(Attribute::can_be_key));
            value.reject(format!("`{text}` is not a kind of key"), help)
        }
        part => part,
    }
}

/// Where an API key or a token is sent.
pub(super) fn read_source(value: Value) -> Option<Source> {
    match read_part(value)? {
        Attribute::Sent(source) => Some(source),
        _ => value
            .reject("nothing is sent there", "use `header:NAME`, `query:NAME` or `cookie:NAME`"),
    }
}
