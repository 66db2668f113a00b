//! The cached answers of auth services that an operator has dropped, for every gateway to drop.

use std::collections::HashSet;

use super::bans::Ledger;
use crate::limit::Nanos;
use crate::policy::key_digest;

/// Past this, the oldest is forgotten. It matters only to a gateway that has yet to learn of it.
const MAX_REVOCATIONS: usize = 10_000;

/// The start of a SHA-256 digest: the same on every gateway, and too short to stand for a secret.
/// Two keys with one tag cost only a lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tag(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Revoked {
    Key(Tag),
    Consumer(Tag),
}

/// It outlives a reload. Its ids, `SERVICE/key/TAG` and `SERVICE/consumer/TAG`, are stored in Redis.
pub(crate) struct Revocations(pub(super) Ledger);

impl Tag {
    pub(crate) fn of_digest([a, b, c, d, ..]: [u8; 32]) -> Self {
        Self(u32::from_be_bytes([a, b, c, d]))
    }

    pub(crate) fn of_key(key: &[u8]) -> Self {
        Self::of_digest(key_digest(key))
    }

    pub(crate) fn of_name(name: &str) -> Self {
        Self::of_key(name.as_bytes())
    }
}

impl Default for Revocations {
    fn default() -> Self {
        Self(Ledger::new(MAX_REVOCATIONS))
    }
}

impl Revocations {
    /// It stays on record `until` no gateway can have an answer from before it.
    pub(crate) fn add(&self, service: &str, revoked: Revoked, until: Nanos, now: Nanos) {
        let id = match revoked {
            Revoked::Key(Tag(tag)) => format!("{service}/key/{tag:08x}"),
            Revoked::Consumer(Tag(tag)) => format!("{service}/consumer/{tag:08x}"),
        };
        self.0.record(id, until, None, None, now);
    }

    /// Those of a service that have been made or heard of since `revision`, which is moved on.
    pub(crate) fn since(&self, revision: &mut u64, service: &str, now: Nanos) -> HashSet<Revoked> {
        let update = self.0.since(Some(*revision), now);
        *revision = update.revision;
        let on_record = update.bans.iter().filter(|(_, record)| record.is_some());
        on_record.filter_map(|(id, _)| read(id.strip_prefix(service)?.strip_prefix('/')?)).collect()
    }
}

fn read(text: &str) -> Option<Revoked> {
    let (kind, tag) = text.split_once('/')?;
    let tag = Tag(u32::from_str_radix(tag, 16).ok()?);
    match kind {
        "key" => Some(Revoked::Key(tag)),
        "consumer" => Some(Revoked::Consumer(tag)),
        _ => None,
    }
}
