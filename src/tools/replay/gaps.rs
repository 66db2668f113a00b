//! What a log does not tell, and what that means for a limit or a route.

use http::HeaderName;
use http::header::{HOST, REFERER, USER_AGENT};

use crate::limit::{Kind, Unit};
use crate::policy::{Attribute, CertField, Filter, Geo, LimitPolicy, Source};
use crate::tools::replay::log::{Entry, Field, Format};

/// How much a line tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Detail {
    pub(super) format: Format,
    pub(super) has_host: bool,
    has_fingerprint: bool,
    has_header_order: bool,
    /// These two may also come from a database.
    has_asn: bool,
    has_country: bool,
}

impl Detail {
    pub(super) fn of(entry: &Entry, host: &[u8], geo: &Geo) -> Self {
        let has = |field| !entry.get(field).is_empty();
        Self {
            format: entry.format,
            has_host: !host.is_empty(),
            has_fingerprint: has(Field::Fingerprint),
            has_header_order: has(Field::HeaderOrder),
            has_asn: has(Field::Asn) || geo.has_asns(),
            has_country: has(Field::Country) || geo.has_countries(),
        }
    }

    fn has_header(self, name: &HeaderName) -> bool {
        (name == USER_AGENT && self.format != Format::Common)
            || (name == REFERER && self.format == Format::Combined)
            || (name == HOST && self.has_host)
    }

    fn has_part(self, part: &Attribute) -> bool {
        match part {
            Attribute::Ip | Attribute::Global | Attribute::Route => true,
            Attribute::Method | Attribute::Path | Attribute::Param(_) => true,
            Attribute::Scheme | Attribute::Port => true,
            Attribute::Host => self.has_host,
            Attribute::Consumer | Attribute::Plan => self.format == Format::Json,
            Attribute::Sent(Source::Query(_)) | Attribute::Uri => self.format != Format::Json,
            Attribute::Sent(Source::Header(name)) => self.has_header(name),
            Attribute::Sent(Source::Cookie(_)) | Attribute::RequestId => false,
            Attribute::ForwardedFor | Attribute::TlsVersion | Attribute::TlsServerName => false,
            Attribute::ClientCert(field) => {
                *field == CertField::Name && self.format == Format::Json
            }
            Attribute::Fingerprint => self.has_fingerprint,
            Attribute::HeaderOrder => self.has_header_order,
            Attribute::Asn => self.has_asn,
            Attribute::Country => self.has_country,
            Attribute::Jwt(_) | Attribute::Json(_) | Attribute::Form(_) => false,
        }
    }

    /// Whether a condition on it is tested as if the request had none.
    fn lacks(self, attribute: &Attribute) -> bool {
        is_optional(attribute) && !self.has_part(attribute)
    }

    /// Why such a line cannot be put to the limit, if it cannot.
    pub(super) fn obstacle(self, policy: &LimitPolicy) -> Option<String> {
        if policy.limit.kind == Kind::Concurrency {
            return Some("it counts requests in progress, and a replay has only arrivals".into());
        }
        if !policy.limit.counts(Unit::Requests) {
            let unit = policy.limit.charging.unit.name();
            return Some(format!(
                "it counts `{unit}` as bodies flow, and a replay has only arrivals"
            ));
        }
        if let Some(part) = policy.key.parts.iter().find(|part| !self.has_part(part)) {
            let help = match part {
                Attribute::Consumer => "only Sluicegate's JSON log has",
                Attribute::Host => "the log does not have; give it with --host",
                _ => "the log does not have",
            };
            return Some(format!("it counts by `{part}`, which {help}"));
        }
        if let Some(name) = &policy.cost_header {
            return Some(format!(
                "its cost is the response's `{name}`, which the log does not have"
            ));
        }
        self.never_meets(&policy.filter)
    }

    /// Why no such line can meet a `when`, if none can.
    pub(super) fn never_meets(self, filter: &Filter) -> Option<String> {
        let unseen =
            filter.when.iter().map(|when| when.iter().find(|it| self.lacks(&it.attribute)));
        let needed = &unseen.collect::<Option<Vec<_>>>()?.first()?.attribute;
        let kind = if needed.header().is_some() { "header " } else { "" };
        Some(format!("it needs the {kind}`{}`, which the log does not have", name(needed)))
    }

    /// What has to be supposed of such a line to apply these conditions and plans to it.
    pub(super) fn suppositions(self, filter: &Filter, has_plans: bool) -> Vec<String> {
        let unseen = filter.tests().map(|it| &it.attribute).filter(|it| self.lacks(it)).map(name);
        let mut all: Vec<_> = unseen.map(|name| format!("no request had `{name}`")).collect();
        let by_plan = has_plans || filter.reads(&Attribute::Plan);
        if by_plan && self.format != Format::Json {
            all.push("every client had the plan `anonymous`".into());
        }
        all
    }
}

/// Whether a log may be without it, though the request had it.
fn is_optional(attribute: &Attribute) -> bool {
    attribute.header().is_some()
        || Attribute::OF_CLIENT.contains(attribute)
        || matches!(attribute, Attribute::ClientCert(_))
}

fn name(attribute: &Attribute) -> String {
    attribute.header().map_or_else(|| attribute.to_string(), HeaderName::to_string)
}
