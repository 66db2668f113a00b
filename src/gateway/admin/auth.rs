//! `/api/v1/auth/NAME/keys/KEY` and `/api/v1/auth/NAME/consumers/CONSUMER`.

use serde_json::json;
use tracing::info;

use super::answer::{self, Outcome, Problem};
use super::input::Fields;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::store::revocations::{Revoked, Tag};
use crate::limit::{MINUTE, Nanos};
use crate::policy::written_key_digest;

/// For a lookup that was under way, and for clocks that differ.
const MARGIN: Nanos = 10 * MINUTE;

pub(super) fn drop_key(
    service: &str,
    key: &str,
    input: [&Fields; 2],
    snapshot: &Snapshot,
) -> Outcome {
    let digest = written_key_digest(key.trim()).filter(|_| !key.trim().is_empty());
    let digest =
        digest.ok_or_else(|| Problem::bad("key", "give a key, or `sha256:` and 64 hex digits"))?;
    revoke(service, Revoked::Key(Tag::of_digest(digest)), "a key", input, snapshot)
}

pub(super) fn drop_consumer(
    service: &str,
    name: &str,
    input: [&Fields; 2],
    snapshot: &Snapshot,
) -> Outcome {
    let name = Some(name.trim()).filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Problem::bad("consumer", "give the consumer's name"))?;
    let whose = format!("the consumer {name:?}");
    revoke(service, Revoked::Consumer(Tag::of_name(name)), &whose, input, snapshot)
}

fn revoke(
    name: &str,
    revoked: Revoked,
    whose: &str,
    input: [&Fields; 2],
    snapshot: &Snapshot,
) -> Outcome {
    input.iter().try_for_each(|fields| fields.allow(&[]))?;
    let mut services = snapshot.policy.auth.iter().zip(&snapshot.auth);
    let (settings, service) = services
        .find(|(settings, _)| settings.name == name)
        .ok_or_else(|| Problem::not_found("auth", format!("no auth service is named `{name}`")))?;
    let (longest, now) = (settings.cache.unwrap_or(0).max(settings.stale), clock::now());
    let dropped = service.revoke(&snapshot.revocations, revoked, now + longest + MARGIN);
    info!("admin: auth {name} has dropped {dropped} cached answers for {whose}");
    answer::ok(&json!({ "dropped": dropped }))
}
