//! The headers that tell a client where it stands.

use std::cmp::Reverse;

use http::{HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};

use super::Snapshot;
use crate::http::response::Fields;
use crate::limit::{Claim, Kind, Nanos, Standing, Unit, whole_seconds};
use crate::policy::llm::Api;

const LIMIT: &str = "x-ratelimit-limit";
const REMAINING: &str = "x-ratelimit-remaining";
const RESET: &str = "x-ratelimit-reset";
const IETF_POLICY: &str = "ratelimit-policy";
const IETF_STANDING: &str = "ratelimit";

pub(super) fn add<'c, 'p: 'c>(
    fields: &mut Fields,
    claims: impl Iterator<Item = &'c Claim<'p>> + Clone,
    snapshot: &Snapshot,
    now: Nanos,
) {
    let styles = snapshot.header_styles;
    let shown = || shown(claims.clone(), snapshot);
    let of_requests = || tightest(shown(), Unit::Requests);
    if let Some((claim, standing)) = styles.x_ratelimit.then(of_requests).flatten() {
        let origin = if styles.relative_reset { now } else { 0 };
        fields.remove(&[LIMIT, REMAINING, RESET]);
        fields.push_number(const { HeaderName::from_static(LIMIT) }, claim.rule.quota.capacity);
        fields.push_number(const { HeaderName::from_static(REMAINING) }, standing.remaining);
        fields.push_number(
            const { HeaderName::from_static(RESET) },
            whole_seconds(standing.reset_at.saturating_sub(origin)),
        );
    }
    if styles.ietf {
        // The draft has no name for tokens or messages.
        let is_named =
            |claim: &Claim| claim.limit.counts(Unit::Requests) || claim.limit.counts(Unit::Bytes);
        let (policies, standings): (Vec<_>, Vec<_>) = shown()
            .filter(|(claim, _)| is_named(claim))
            .map(|(claim, standing)| ietf_items(claim, standing, now))
            .unzip();
        for (name, items) in [(IETF_POLICY, policies), (IETF_STANDING, standings)] {
            if let Some(value) =
                HeaderValue::try_from(items.join(", ")).ok().filter(|v| !v.is_empty())
            {
                fields.remove(&[name]);
                fields.append(name, &value);
            }
        }
    }
}

/// The headers of a model's API, in place of the upstream's, which are about the operator's account.
pub(super) fn add_for_api<'c, 'p: 'c>(
    api: Api,
    fields: &mut Fields,
    claims: impl Iterator<Item = &'c Claim<'p>> + Clone,
    snapshot: &Snapshot,
    now: Nanos,
) {
    let units = [(Unit::LlmTokens, "tokens"), (Unit::Requests, "requests")];
    for (unit, noun) in units.into_iter().filter(|_| snapshot.header_styles.x_ratelimit) {
        let Some((claim, standing)) = tightest(shown(claims.clone(), snapshot), unit) else {
            continue;
        };
        // OpenAI writes `1m30s`, and Anthropic the date and time.
        let reset = match api {
            Api::Anthropic => Timestamp::from_second(whole_seconds(standing.reset_at) as i64)
                .unwrap_or(Timestamp::MAX)
                .to_string(),
            _ => {
                let seconds = whole_seconds(standing.reset_at.saturating_sub(now));
                format!("{:#}", SignedDuration::from_secs(seconds as i64)).replace(' ', "")
            }
        };
        let (limit, remaining) =
            (claim.rule.quota.capacity.to_string(), standing.remaining.to_string());
        for (figure, value) in [("limit", limit), ("remaining", remaining), ("reset", reset)] {
            let name = match api {
                Api::Anthropic => format!("anthropic-ratelimit-{noun}-{figure}"),
                _ => format!("x-ratelimit-{figure}-{noun}"),
            };
            fields.remove(&[&name]);
            HeaderValue::try_from(value).iter().for_each(|value| fields.append(&name, value));
        }
    }
}

fn shown<'c, 'p: 'c>(
    claims: impl Iterator<Item = &'c Claim<'p>>,
    snapshot: &Snapshot,
) -> impl Iterator<Item = (&'c Claim<'p>, Standing)> {
    let is_shown = |claim: &&Claim| {
        snapshot.policy.limits[claim.id].in_headers
            && !claim.limit.charging.dry_run
            && !claim.limit.paces()
    };
    claims.filter(is_shown).filter_map(|claim| Some((claim, claim.standing?)))
}

/// The rate limit of this unit that has the least left.
fn tightest<'c, 'p: 'c>(
    shown: impl Iterator<Item = (&'c Claim<'p>, Standing)>,
    unit: Unit,
) -> Option<(&'c Claim<'p>, Standing)> {
    let rates = shown.filter(|(it, _)| it.limit.kind != Kind::Concurrency && it.limit.counts(unit));
    rates.min_by_key(|(_, standing)| (standing.remaining, Reverse(standing.reset_at)))
}

/// A limit's name needs no escapes, as the configuration allows no character that would.
fn ietf_items(claim: &Claim, standing: Standing, now: Nanos) -> (String, String) {
    let (name, rate, remaining) = (&claim.limit.name, claim.rule.quota.rate, standing.remaining);
    if claim.limit.kind == Kind::Concurrency {
        let policy = format!("\"{name}\";q={};qu=\"concurrent-requests\"", rate.count);
        return (policy, format!("\"{name}\";r={remaining}"));
    }
    let (window, next) = (rate.period.length_at(now), standing.next_at.saturating_sub(now));
    let unit = if claim.limit.counts(Unit::Bytes) { ";qu=\"content-bytes\"" } else { "" };
    let policy = format!("\"{name}\";q={}{unit};w={}", rate.count, whole_seconds(window));
    (policy, format!("\"{name}\";r={remaining};t={}", whole_seconds(next)))
}
