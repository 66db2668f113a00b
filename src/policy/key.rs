//! What a limit counts by.

use std::borrow::Cow;
use std::net::IpAddr;

use super::{Attribute, Normalize};
use crate::limit::KeyHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnMissing {
    Ip,
    Skip,
    Reject,
}

#[derive(Clone)]
pub(crate) struct KeyRule {
    pub(crate) parts: Vec<Attribute>,
    pub(crate) on_missing: OnMissing,
    /// A body that cannot be read counts as a missing key, and is not refused.
    pub(crate) takes_unreadable: bool,
    /// Without it, only the fields of a body are normalized.
    pub(crate) normalize: Option<Normalize>,
    pub(crate) ipv4_prefix: u8,
    pub(crate) ipv6_prefix: u8,
}

/// Keeps values of different kinds apart in a key. These numbers are part of the state file.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Address = 1,
    Text = 2,
    TokenOwner = 3,
    Plan = 4,
    KnownClients = 5,
    OwnTerms = 6,
}

impl KeyRule {
    pub(crate) fn is_aggregate(&self) -> bool {
        self.parts.iter().all(Attribute::is_aggregate)
    }

    pub(super) fn normalized<'v>(&self, part: &Attribute, value: Cow<'v, [u8]>) -> Cow<'v, [u8]> {
        let usual = if part.is_in_body() { Normalize::Text } else { Normalize::None };
        match self.normalize.filter(|_| part.is_text()).unwrap_or(usual) {
            Normalize::None => value,
            way => way.apply(&String::from_utf8_lossy(&value)).into_bytes().into(),
        }
    }

    pub(super) fn hash_address(&self, hasher: &mut KeyHasher, address: IpAddr) {
        match address {
            IpAddr::V4(address) => {
                let mask = u32::MAX.unbounded_shl(32 - u32::from(self.ipv4_prefix));
                hasher.part(Tag::Address as u8, &(address.to_bits() & mask).to_be_bytes());
            }
            IpAddr::V6(address) => {
                let mask = u128::MAX.unbounded_shl(128 - u32::from(self.ipv6_prefix));
                hasher.part(Tag::Address as u8, &(address.to_bits() & mask).to_be_bytes());
            }
        }
    }
}
