//! `/api/v1/limits/NAME/keys/KEY`.

use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tracing::info;

use super::answer::{self, Outcome, Problem};
use super::counts::Counts;
use super::input::Fields;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::telemetry::Heavy;
use crate::limit::{Key, Kind, Nanos, Standing, whole_seconds};
use crate::policy::{ANONYMOUS_PLAN, KeyForm, LimitPolicy, Subject};

/// How a key is named without its text.
pub(super) fn id(key: Key) -> String {
    format!("id:{key}")
}

struct Found<'p> {
    subject: Subject<'p>,
    standing: Standing,
    banned_until: Option<Nanos>,
}

pub(super) async fn answer(
    method: &str,
    name: &str,
    key: &str,
    query: &Fields,
    body: &Fields,
    counts: &Counts<'_>,
) -> Outcome {
    if !["GET", "PUT", "DELETE"].contains(&method) {
        return Err(Problem::only("GET, HEAD, PUT, DELETE"));
    }
    let limit = counts.limit_named(name).ok_or_else(|| unknown_limit(name, counts))?;
    let subjects = subjects(limit, key, query, counts)?;
    body.allow(if method == "PUT" { &["remaining"] } else { &[] })?;
    if method == "DELETE" {
        forget(limit, &subjects, counts).await?;
    }
    let mut found = first_in_use(limit, subjects, counts).await?;
    if method == "PUT" {
        set_remaining(limit, &found.subject, body, counts).await?;
        found = look(limit, found.subject, counts).await?;
    }
    answer::ok(&describe(limit, &found))
}

fn unknown_limit(name: &str, counts: &Counts) -> Problem {
    let names = counts.snapshot.policy.limits.iter().map(|limit| &limit.limit.name);
    let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, name));
    let hint = nearest.map(|known| format!("; the nearest is `{known}`")).unwrap_or_default();
    Problem::not_found("limit", format!("no limit is named `{name}`{hint}"))
}

/// An id means nothing the next morning, so the log also gets the key as the dashboard shows it.
fn for_log(limit: &LimitPolicy, key: Key, counts: &Counts) -> String {
    let position = counts.snapshot.policy.limits.element_offset(limit);
    match position.and_then(|position| heavy(counts.snapshot, position, key)) {
        Some(heavy) => format!("{} ({:?})", id(key), heavy.label.text),
        None => id(key),
    }
}

fn subjects<'p>(
    limit: &'p LimitPolicy,
    key: &str,
    query: &Fields,
    counts: &Counts<'p>,
) -> Result<Vec<Subject<'p>>, Problem> {
    let policy = &counts.snapshot.policy;
    query.allow(&["plan", "as"])?;
    let plan = query.optional("plan", "a plan that the configuration names", |plan| {
        plan.as_str().filter(|plan| policy.knows_plan(limit, plan)).map(String::from)
    })?;
    let form = query.optional("as", "`text` or `address`", |form| match form.as_str()? {
        "text" => Some(KeyForm::Text),
        "address" => Some(KeyForm::Address),
        _ => None,
    })?;
    let decoded = percent_decode_str(key).decode_utf8_lossy();
    if let Some(key) =
        decoded.strip_prefix("id:").and_then(Key::from_hex).filter(|_| form.is_none())
    {
        let seen = || heavy(counts.snapshot, policy.limits.element_offset(limit)?, key);
        let plan = plan.or_else(|| seen()?.label.plan.clone());
        return Ok(vec![limit.subject_with(key, plan.as_deref().unwrap_or(ANONYMOUS_PLAN))]);
    }
    // The last part takes the rest, so a network or a path can be written with its slashes.
    let segments = key.splitn(limit.key.parts.len(), '/');
    let texts: Vec<Vec<u8>> = segments.map(|text| percent_decode_str(text).collect()).collect();
    let subjects = policy.subjects(limit, &texts, form, plan.as_deref());
    let subjects = subjects.map_err(|why| Problem::bad("key", why))?;
    // Only its requests tell the plan of a token's owner.
    let as_seen = |subject: Subject<'p>| {
        let seen = || heavy(counts.snapshot, policy.limits.element_offset(limit)?, subject.key);
        match seen().and_then(|heavy| heavy.label.plan.clone()) {
            Some(seen) if plan.is_none() && policy.jwt.is_some() => {
                Subject { rule: limit.subject_with(subject.key, &seen).rule, plan: seen, ..subject }
            }
            _ => subject,
        }
    };
    Ok(subjects.into_iter().map(as_seen).collect())
}

/// Or else the likeliest.
async fn first_in_use<'p>(
    limit: &LimitPolicy,
    subjects: Vec<Subject<'p>>,
    counts: &Counts<'_>,
) -> Result<Found<'p>, Problem> {
    let (mut banned, mut likeliest) = (None, None);
    for subject in subjects {
        let found = look(limit, subject, counts).await?;
        if found.subject.rule.is_some_and(|rule| found.standing.remaining < rule.quota.capacity) {
            return Ok(found);
        }
        if found.banned_until.is_some() { &mut banned } else { &mut likeliest }
            .get_or_insert(found);
    }
    banned.or(likeliest).ok_or_else(|| Problem::bad("key", "this is no key of the limit"))
}

async fn look<'p>(
    limit: &LimitPolicy,
    subject: Subject<'p>,
    counts: &Counts<'_>,
) -> Result<Found<'p>, Problem> {
    let mut banned_until = None;
    for key in counts.ban_keys(limit, &subject) {
        banned_until = banned_until.max(counts.banned_until(limit, key).await?);
    }
    Ok(Found { standing: counts.standing(limit, &subject).await?, subject, banned_until })
}

/// Every count that the text can mean is forgotten, so that the client is sure to get through.
async fn forget(
    limit: &LimitPolicy,
    subjects: &[Subject<'_>],
    counts: &Counts<'_>,
) -> Result<(), Problem> {
    // It goes on after a failure, since this gateway's own memory decides while Redis is away.
    let mut outcome = Ok(());
    for subject in subjects {
        outcome = outcome.and(counts.set_used(limit, subject, 0).await);
        for key in counts.ban_keys(limit, subject) {
            outcome = outcome.and(counts.pardon(limit, key).await);
        }
    }
    if let (Ok(()), Some(first)) = (&outcome, subjects.first()) {
        let key = for_log(limit, first.key, counts);
        info!("admin: limit {} has forgotten the key {key}", limit.limit.name);
    }
    outcome
}

async fn set_remaining(
    limit: &LimitPolicy,
    subject: &Subject<'_>,
    body: &Fields,
    counts: &Counts<'_>,
) -> Result<(), Problem> {
    let conflict = |detail| Err(Problem::new(StatusCode::CONFLICT, detail).in_field("remaining"));
    let Some(capacity) = subject.rule.map(|rule| rule.quota.capacity) else {
        return conflict("this key's plan is unlimited");
    };
    if limit.limit.kind == Kind::Concurrency {
        return conflict("only requests in progress use up a `concurrency` limit");
    }
    let wanted = format!("a whole number from 0 to {capacity}");
    let remaining =
        body.required("remaining", &wanted, |n| n.as_u64().filter(|n| *n <= capacity))?;
    counts.set_used(limit, subject, capacity - remaining).await?;
    let key = for_log(limit, subject.key, counts);
    info!("admin: limit {} has {remaining} left for the key {key}", limit.limit.name);
    Ok(())
}

fn describe(limit: &LimitPolicy, found: &Found) -> Value {
    let Found { subject, standing, banned_until } = found;
    let is_timed = subject.rule.is_some() && limit.limit.kind != Kind::Concurrency;
    let reset_at = standing.reset_at.max(banned_until.unwrap_or(0)).max(clock::now());
    json!({
        "name": limit.limit.name,
        "id": id(subject.key),
        "plan": (!limit.rules.plans.is_empty()).then_some(&subject.plan),
        "missing_key": subject.is_fallback,
        "limit": subject.rule.map(|rule| rule.quota.capacity),
        "remaining": subject.rule.map(|_| if banned_until.is_some() { 0 } else { standing.remaining }),
        "reset": is_timed.then(|| whole_seconds(reset_at)),
        "banned_until": banned_until.map(whole_seconds),
    })
}

/// What has been seen of a key, while it is among the limit's heaviest.
fn heavy(snapshot: &Snapshot, id: usize, key: Key) -> Option<Heavy> {
    snapshot.meters.heaviest(id, clock::now()).into_iter().find(|heavy| heavy.key == key)
}
