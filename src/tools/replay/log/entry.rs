//! One logged request, small enough that minutes of them can wait to be put in order.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use smallvec::SmallVec;

use crate::limit::{Nanos, SECOND};
use crate::policy::Scheme;

/// The year 2100. Limits keep seconds in 32 bits.
const LATEST: Nanos = 4_102_444_800 * SECOND;
const FIELDS: usize = Field::ClientCert as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Common,
    /// Common, with the referrer and the user agent.
    Combined,
    Json,
}

/// The texts of an entry.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Method,
    /// The path, and the query if the format has it.
    Target,
    Host,
    Consumer,
    Plan,
    Referer,
    UserAgent,
    ForwardedFor,
    Fingerprint,
    HeaderOrder,
    Asn,
    Country,
    ClientCert,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) time: Nanos,
    pub(crate) client: IpAddr,
    pub(crate) status: u16,
    pub(crate) format: Format,
    pub(crate) scheme: Option<Scheme>,
    pub(super) texts: Texts,
}

impl Entry {
    /// Empty if the line does not have it.
    pub(crate) fn get(&self, field: Field) -> &[u8] {
        let Texts { joined, ends } = &self.texts;
        let start = (field as usize).checked_sub(1).map_or(0, |before| ends[before]);
        &joined[start.into()..ends[field as usize].into()]
    }

    pub(crate) fn forget_texts(&mut self) {
        self.texts = Texts::default();
    }

    /// The memory that it takes beyond its own size.
    pub(crate) fn heap_bytes(&self) -> usize {
        let joined = &self.texts.joined;
        if joined.spilled() { joined.capacity() } else { 0 }
    }
}

/// All of an entry's texts in a row. Short ones need no allocation, which minutes later would be
/// out of the cache.
#[derive(Debug, Default)]
pub(super) struct Texts {
    joined: SmallVec<[u8; 48]>,
    ends: [u16; FIELDS],
}

impl Texts {
    /// `texts` are in the order of [`Field`], and may stop short of its last ones.
    pub(super) fn new<const N: usize>(texts: [&[u8]; N]) -> Result<Self, Unreadable> {
        let (mut ends, mut end) = ([0; FIELDS], 0);
        for (field, slot) in ends.iter_mut().enumerate() {
            end += texts.get(field).map_or(0, |text| text.len());
            *slot = end.try_into().map_err(|_| Unreadable::Cut)?;
        }
        let mut joined = SmallVec::with_capacity(end);
        for text in texts.into_iter().filter(|text| !text.is_empty()) {
            joined.extend_from_slice(text);
        }
        Ok(Self { joined, ends })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("not in a known format")]
    Format,
    #[error("cut short")]
    Cut,
    #[error("no time that can be read")]
    Time,
    #[error("the client is not an IP address")]
    Client,
    #[error("not an HTTP request")]
    Request,
    #[error("no status after the request")]
    Status,
}

pub(super) fn nanos(time: Option<Timestamp>) -> Result<Nanos, Unreadable> {
    let nanos = time.and_then(|time| time.as_nanosecond().try_into().ok());
    nanos.filter(|nanos| *nanos < LATEST).ok_or(Unreadable::Time)
}

/// An address, with or without brackets, a port or a zone.
pub(super) fn address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = || text.trim_matches(['[', ']']).split('%').next()?.parse().ok();
    let with_port = || text.parse().ok().map(|socket: SocketAddr| socket.ip());
    text.parse().ok().or_else(with_port).or_else(bare).map(|address| address.to_canonical())
}
