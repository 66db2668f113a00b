//! `/api/v1/limits/NAME/keys/KEY`.

use http::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tracing::info;

use super::answer::{self, Outcome, Problem};
use super::counts::Counts;
use super::input::Fields;
use crate::gateway::clock;
use crate::gateway::telemetry::Heavy;
use crate::limit::{Key, Kind, Nanos, Standing, whole_seconds};
use crate::policy::{ANONYMOUS_PLAN, Attribute, Basis, KeyForm, LimitPolicy, Subject};

/// How a key is named without its text.
pub(super) fn id(key: Key) -> String {
    format!("id:{key}")
}

pub(super) fn of_id(text: &str) -> Option<Key> {
    Key::from_hex(text.strip_prefix("id:")?)
}

/// Clears these counts with their bans, and says so in the log.
pub(super) async fn forget<'p>(
    limit: &'p LimitPolicy,
    subjects: &[Subject<'p>],
    counts: &'p Counts<'p>,
) -> Result<(), Problem> {
    Keys { limit, counts }.forget(subjects).await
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
    let keys = Keys { limit, counts };
    let subjects = keys.subjects(key, query)?;
    body.allow(if method == "PUT" { &["remaining"] } else { &[] })?;
    if method == "DELETE" {
        keys.forget(&subjects).await?;
    }
    let mut found = keys.first_in_use(subjects).await?;
    if method == "PUT" {
        keys.set_remaining(&found.subject, body).await?;
        found = keys.look(found.subject).await?;
    }
    answer::ok(&describe(limit, &found))
}

fn unknown_limit(name: &str, counts: &Counts) -> Problem {
    let names = counts.snapshot.policy.limits.iter().map(|limit| &limit.limit.name);
    let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, name));
    let hint = nearest.map(|known| format!("; the nearest is `{known}`")).unwrap_or_default();
    Problem::not_found("limit", format!("no limit is named `{name}`{hint}"))
}

/// The keys of one limit.
struct Keys<'p> {
    limit: &'p LimitPolicy,
    counts: &'p Counts<'p>,
}

impl<'p> Keys<'p> {
    /// What has been seen of a key, while it is among the limit's heaviest.
    fn heavy(&self, key: Key) -> Option<Heavy> {
        let snapshot = self.counts.snapshot;
        let id = snapshot.policy.limits.element_offset(self.limit)?;
        snapshot.meters.heaviest(id, clock::now()).into_iter().find(|heavy| heavy.key == key)
    }

    /// That of its latest request that is remembered, served or refused.
    fn plan_seen(&self, key: Key) -> Option<String> {
        if let Some(heavy) = self.heavy(key) {
            return heavy.label.plan.clone();
        }
        let refused = self.counts.snapshot.meters.refusals.clients(clock::now());
        let plans = refused.iter().filter_map(|client| {
            let count = client.details.as_ref()?.counts.iter().find(|count| count.key == key)?;
            Some((client.last_at, &count.label.plan))
        });
        plans.max()?.1.clone()
    }

    /// An id means nothing the next morning, so the log also gets the key as the dashboard shows it.
    fn for_log(&self, key: Key) -> String {
        match self.heavy(key) {
            Some(heavy) => format!("{} ({:?})", id(key), heavy.label.text),
            None => id(key),
        }
    }

    fn subjects(&self, key: &str, query: &Fields) -> Result<Vec<Subject<'p>>, Problem> {
        let (limit, policy) = (self.limit, &self.counts.snapshot.policy);
        query.allow(&["plan", "as", "consumer"])?;
        let consumer = query.optional("consumer", "the name of a listed consumer", |name| {
            policy.consumers.as_ref()?.named(name.as_str()?)
        })?;
        let plan = query.optional("plan", "a plan that the configuration names", |plan| {
            plan.as_str().filter(|plan| policy.knows_plan(limit, plan)).map(String::from)
        })?;
        let form = query.optional("as", "`text` or `address`", |form| match form.as_str()? {
            "text" => Some(KeyForm::Text),
            "address" => Some(KeyForm::Address),
            _ => None,
        })?;
        let has_plans = !limit.rules.plans.is_empty();
        let plan_seen = |key| has_plans.then(|| self.plan_seen(key))?;
        let decoded = percent_decode_str(key).decode_utf8_lossy();
        if let Some(key) = of_id(&decoded).filter(|_| form.is_none()) {
            let consumer = consumer.or_else(|| policy.consumer_with(limit, key));
            let plan = plan.or_else(|| plan_seen(key));
            let plan = plan.as_deref().or(consumer.map(|one| &*one.plan)).unwrap_or(ANONYMOUS_PLAN);
            return Ok(vec![policy.subject_with(limit, key, consumer, plan)]);
        }
        // The last part takes the rest, so a network or a path can be written with its slashes.
        let segments = key.splitn(limit.key.parts.len(), '/');
        let texts: Vec<Vec<u8>> = segments.map(|text| percent_decode_str(text).collect()).collect();
        let name = limit.key.parts.iter().zip(&texts).find(|(it, _)| **it == Attribute::Consumer);
        let name = name.and_then(|(_, name)| str::from_utf8(name).ok());
        let plan = plan.or_else(|| {
            self.counts.snapshot.auth.iter().find_map(|service| service.cache.plan_of(name?))
        });
        let subjects = policy.subjects(limit, &texts, form, (consumer, plan.as_deref()));
        let subjects = subjects.map_err(|why| Problem::bad("key", why))?;
        // Only its requests tell the plan that a token or an auth service gives.
        let is_told = policy.jwt.is_some() || !policy.auth.is_empty();
        let as_seen = |subject: Subject<'p>| match plan_seen(subject.key) {
            Some(seen) if plan.is_none() && is_told => {
                let Subject { basis, rule, .. } =
                    policy.subject_with(limit, subject.key, subject.consumer, &seen);
                Subject { basis, rule, plan: seen, ..subject }
            }
            _ => subject,
        };
        Ok(subjects.into_iter().map(as_seen).collect())
    }

    /// Or else the likeliest.
    async fn first_in_use(&self, subjects: Vec<Subject<'p>>) -> Result<Found<'p>, Problem> {
        let (mut banned, mut likeliest) = (None, None);
        for subject in subjects {
            let found = self.look(subject).await?;
            if found.subject.rule.is_some_and(|rule| found.standing.remaining < rule.quota.capacity)
            {
                return Ok(found);
            }
            if found.banned_until.is_some() { &mut banned } else { &mut likeliest }
                .get_or_insert(found);
        }
        banned.or(likeliest).ok_or_else(|| Problem::bad("key", "this is no key of the limit"))
    }

    async fn look(&self, subject: Subject<'p>) -> Result<Found<'p>, Problem> {
        let (limit, counts, mut banned_until) = (self.limit, self.counts, None);
        for key in counts.ban_keys(limit, &subject) {
            banned_until = banned_until.max(counts.banned_until(limit, key).await?);
        }
        Ok(Found { standing: counts.standing(limit, &subject).await?, subject, banned_until })
    }

    /// Every count that the text can mean is forgotten, so that the client is sure to get through.
    async fn forget(&self, subjects: &[Subject<'p>]) -> Result<(), Problem> {
        let Self { limit, counts } = *self;
        // It goes on after a failure, since this gateway's own memory decides while Redis is away.
        let mut outcome = Ok(());
        for subject in subjects {
            outcome = outcome.and(counts.set_used(limit, subject, 0).await);
            for key in counts.ban_keys(limit, subject) {
                outcome = outcome.and(counts.pardon(limit, key).await);
            }
        }
        if let Some(first) = subjects.first() {
            let (key, place) =
                (self.for_log(first.key), if outcome.is_ok() { "" } else { ", but not in Redis" });
            info!("admin: limit {} has forgotten the key {key}{place}", limit.limit.name);
        }
        outcome
    }

    async fn set_remaining(&self, subject: &Subject<'p>, body: &Fields) -> Result<(), Problem> {
        let Self { limit, counts } = *self;
        let conflict =
            |detail| Err(Problem::new(StatusCode::CONFLICT, detail).in_field("remaining"));
        let Some(capacity) = subject.rule.map(|rule| rule.quota.capacity) else {
            return conflict("this key's plan or own terms are unlimited");
        };
        if limit.limit.kind == Kind::Concurrency {
            return conflict("only requests in progress use up a `concurrency` limit");
        }
        let wanted = format!("a whole number from 0 to {capacity}");
        let remaining =
            body.required("remaining", &wanted, |n| n.as_u64().filter(|n| *n <= capacity))?;
        counts.set_used(limit, subject, capacity - remaining).await?;
        let key = self.for_log(subject.key);
        info!("admin: limit {} has {remaining} left for the key {key}", limit.limit.name);
        Ok(())
    }
}

fn describe(limit: &LimitPolicy, found: &Found) -> Value {
    let Found { subject, standing, banned_until } = found;
    let is_timed = subject.rule.is_some() && limit.limit.kind != Kind::Concurrency;
    let reset_at = standing.reset_at.max(banned_until.unwrap_or(0)).max(clock::now());
    let mut described = json!({
        "name": limit.limit.name,
        "id": id(subject.key),
        "plan": (!limit.rules.plans.is_empty()).then_some(&subject.plan),
        "missing_key": subject.is_fallback,
        "limit": subject.rule.map(|rule| rule.quota.capacity),
        "remaining": subject.rule.map(|_| if banned_until.is_some() { 0 } else { standing.remaining }),
        "reset": is_timed.then(|| whole_seconds(reset_at)),
        "banned_until": banned_until.map(whole_seconds),
    });
    if subject.basis == Basis::OwnTerms {
        described["own_terms"] = true.into();
    }
    described
}
