//! A limit's `key`, and the settings that go with it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::forms::{Choice, KeyPart, List, Number};
use super::reader::{Table, Value};
use super::report::{Place, Report, suggest};
use super::setting::section;
use crate::policy::{
    ANONYMOUS_PLAN, Attribute, Consumers, DEFAULT_PLAN, Jwt, KeyRule, Normalize, OnMissing, Source,
};

section!(KEY {
    key: List(&KeyPart) = "ip" => "[What to count by](limits.md#keys). A list joins its parts.";
    on_missing_key: Choice<OnMissing>(&[("ip", OnMissing::Ip), ("skip", OnMissing::Skip), ("reject", OnMissing::Reject)]) = "ip" => "For a request without the key: `ip` counts by address, `skip` applies no limit, and `reject` answers 401. Once set, it also decides on [a body that cannot be read](limits.md#keys-in-the-body).";
    normalize: Choice<Normalize>(&[("text", Normalize::Text), ("digits", Normalize::Digits), ("none", Normalize::None)]), by_default("`text` for body fields, else `none`") => "`text` ignores letter case, white space and Unicode's variant forms (NFKC). `digits` keeps only digits, for phone numbers. `none` takes the value as sent.";
    ipv4_prefix: Number<u8>(1, 32) = 32 => "How many bits of an IPv4 address are the key.";
    ipv6_prefix: Number<u8>(1, 128) = 64 => "How many bits of an IPv6 address are the key.";
});
pub(super) const SOURCES: &[&str] = &["header:X-Api-Key", "query:key", "cookie:session"];

/// What the file offers for telling who a client is.
pub(super) struct Identities {
    has_consumers: bool,
    has_tokens: bool,
    /// Tokens or an auth service can name any plan.
    has_any_plan: bool,
    /// The plans that settings name. They are checked once the consumers have been read.
    named_plans: RefCell<Vec<(String, Place)>>,
}

impl Identities {
    pub(super) fn new(
        has_consumers: bool,
        has_tokens: bool,
        has_auth: bool,
        jwt: Option<&Jwt>,
    ) -> Self {
        let tokens_have_owners = jwt.is_some_and(|jwt| jwt.consumer_claim.is_some());
        Self {
            has_consumers: has_consumers || has_auth || tokens_have_owners,
            has_tokens,
            has_any_plan: has_auth || jwt.is_some_and(|jwt| jwt.plan_claim.is_some()),
            named_plans: RefCell::default(),
        }
    }

    pub(super) fn note_plan(&self, plan: &str, named_at: Place) {
        if !self.has_any_plan {
            self.named_plans.borrow_mut().push((plan.into(), named_at));
        }
    }

    pub(super) fn check_plans(self, consumers: Option<&Consumers>, report: &Report) {
        let listed = consumers.iter().flat_map(|known| &known.list).map(|entry| &*entry.plan);
        // `collect` would first make a list of them all, one for each consumer.
        let mut plans = BTreeSet::from([ANONYMOUS_PLAN, DEFAULT_PLAN]);
        plans.extend(listed);
        for (plan, named_at) in self.named_plans.into_inner() {
            if !plans.contains(&*plan) {
                let help = suggest(&plan, plans.iter().copied());
                report.warn(named_at, format!("nobody has the plan `{plan}`"), help);
            }
        }
    }
}

pub(super) fn read(table: &Table, identities: &Identities, bans_addresses: bool) -> KeyRule {
    let (written, parts) = table.value_by(&KEY.key, |key| {
        let read_checked = |value| read_part(value).inspect(|part| check(value, part, identities));
        Some((key.items().len(), key.some_items(read_checked)))
    });
    let on_missing = table.read(&KEY.on_missing_key);
    let rule = KeyRule {
        normalize: table.read(&KEY.normalize),
        takes_unreadable: on_missing.is_some(),
        on_missing: on_missing.unwrap_or_else(|| KEY.on_missing_key.default()),
        ipv4_prefix: table.value(&KEY.ipv4_prefix),
        ipv6_prefix: table.value(&KEY.ipv6_prefix),
        parts,
    };
    if rule.parts.len() != written || written == 0 {
        // A stand-in that draws no further complaints.
        return KeyRule { parts: vec![Attribute::Ip], ..rule };
    }

    let can_be_missing = rule.parts.iter().any(Attribute::can_be_missing);
    if let Some(setting) = table.get(&KEY.on_missing_key).filter(|_| !can_be_missing) {
        let cause = "this key is never missing, so `on_missing_key` has no effect";
        setting.report().warn(setting.place(), cause, "leave it out");
    }
    if let Some(setting) =
        table.get(&KEY.normalize).filter(|_| !rule.parts.iter().any(Attribute::is_text))
    {
        setting.mistake("this key has no text of the client's to normalize", "leave it out");
    }
    let uses_address = rule.parts.contains(&Attribute::Ip)
        || (can_be_missing && rule.on_missing == OnMissing::Ip)
        || bans_addresses;
    for setting in table.given(&[&KEY.ipv4_prefix, &KEY.ipv6_prefix]) {
        if !uses_address {
            let cause =
                format!("this limit never counts by address, so `{}` has no effect", setting.name);
            setting.mistake(cause, "add `ip` to the key, or leave it out");
        }
    }
    rule
}

fn check(value: Value, part: &Attribute, identities: &Identities) {
    value.mentions().add_attribute(value.located(part));
    match part {
        Attribute::Consumer if !identities.has_consumers => {
            let help = "add `[consumers]`, `[auth.NAME]`, or `consumer_claim` under `[jwt]`";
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
