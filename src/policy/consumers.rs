//! Known API keys, and whose they are.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};

use super::Source;

/// The plan of a request with no consumer.
pub(crate) const ANONYMOUS_PLAN: &str = "anonymous";
/// The plan of a consumer that was given none.
pub(crate) const DEFAULT_PLAN: &str = "default";

#[derive(Clone)]
pub(crate) struct Consumer {
    pub(crate) name: String,
    pub(crate) plan: String,
}

#[derive(Clone)]
pub(crate) struct Consumers {
    pub(crate) from: Source,
    pub(crate) list: Vec<Consumer>,
    /// Only digests are kept, so the time of a lookup says nothing about a key.
    pub(crate) owners: HashMap<[u8; 32], usize>,
    /// By the name in a client certificate.
    pub(crate) cert_owners: HashMap<String, usize>,
}

impl Consumers {
    pub(super) fn cert_owner(&self, name: &str) -> Option<&Consumer> {
        self.cert_owners.get(name).map(|position| &self.list[*position])
    }

    pub(super) fn owner(&self, key: &[u8]) -> Option<&Consumer> {
        self.owners.get(&key_digest(key)).map(|position| &self.list[*position])
    }
}

pub(crate) fn key_digest(key: &[u8]) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes.copy_from_slice(digest(&SHA256, key).as_ref());
    bytes
}
