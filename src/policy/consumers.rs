//! The listed consumers, and their API keys.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use aws_lc_rs::digest::{SHA256, digest};
use hashbrown::HashTable;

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

#[derive(Clone, Default)]
pub(crate) struct Consumers {
    pub(crate) from: Vec<Source>,
    /// Only [`Self::add`] adds to it.
    pub(crate) list: Vec<Consumer>,
    /// Only digests are kept, so the time of a lookup says nothing about a key.
    pub(crate) owners: HashMap<[u8; 32], usize>,
    /// By the name in a client certificate.
    pub(crate) cert_owners: HashMap<String, usize>,
    /// Positions in the list, so that no name is held twice.
    by_name: HashTable<usize>,
    hasher: RandomState,
}

impl Consumers {
    pub(crate) fn new(from: Vec<Source>) -> Self {
        Self { from, ..Self::default() }
    }

    /// Returns its position in the list.
    pub(crate) fn add(&mut self, consumer: Consumer) -> usize {
        let Self { list, by_name, hasher, .. } = self;
        let (position, hash) = (list.len(), hasher.hash_one(&consumer.name));
        list.push(consumer);
        by_name.insert_unique(hash, position, |other| hasher.hash_one(&list[*other].name));
        position
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Consumer> {
        if self.list.is_empty() {
            return None;
        }
        let is_it = |position: &usize| self.list[*position].name == name;
        self.by_name.find(self.hasher.hash_one(name), is_it).map(|position| &self.list[*position])
    }

    pub(super) fn cert_owner(&self, name: &str) -> Option<&Consumer> {
        self.cert_owners.get(name).map(|position| &self.list[*position])
    }

    pub(super) fn owner(&self, key: &[u8]) -> Option<&Consumer> {
        if self.owners.is_empty() {
            return None;
        }
        self.owners.get(&key_digest(key)).map(|position| &self.list[*position])
    }
}

pub(crate) fn key_digest(key: &[u8]) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes.copy_from_slice(digest(&SHA256, key).as_ref());
    bytes
}

/// The digest of a key as an operator writes it: its text, or `sha256:` and 64 hex digits.
pub(crate) fn written_key_digest(text: &str) -> Option<[u8; 32]> {
    match text.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("sha256")) {
        Some((_, digits)) => hex::FromHex::from_hex(digits.trim()).ok(),
        None => Some(key_digest(text.as_bytes())),
    }
}
