//! What is stored of a name and of the account, on disk and in Redis alike: JSON with a `version`
//! and the `directory` that it is from.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::certificate::{Certificate, Millis};
use crate::gateway::clock;
use crate::gateway::tls::ChallengeKind;
use crate::limit::MILLISECOND;

const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) name: String,
    /// Zero if nothing has happened yet.
    pub(super) updated_ms: Millis,
    pub(super) certificate: Option<Certificate>,
    /// The one that last worked, which is tried first.
    pub(super) challenge: Option<ChallengeKind>,
    /// When the CA would have it renewed, and when to ask that again.
    pub(super) advised_ms: Option<Millis>,
    pub(super) ask_ms: Millis,
    pub(super) backoff: Option<Backoff>,
}

/// The failures since the last certificate came.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Backoff {
    pub(super) failures: u32,
    /// Those of them that a CA counts against its limits.
    pub(super) refusals: u32,
    pub(super) retry_ms: Millis,
    pub(super) cause: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AccountRecord {
    pub(super) updated_ms: Millis,
    pub(super) url: String,
    /// PKCS#8 in Base64.
    pub(super) key: String,
    pub(super) email: Option<String>,
}

impl AccountRecord {
    pub(super) fn private_key(&self) -> Option<PrivatePkcs8KeyDer<'static>> {
        let key = PrivatePkcs8KeyDer::from(BASE64_STANDARD.decode(&self.key).ok()?);
        instant_acme::Key::from_pkcs8_der(key.clone_key()).is_ok().then_some(key)
    }
}

/// Of two records of one name, the greater stands.
pub(super) type Revision = (Millis, Millis);

impl Record {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The certificate comes first, so that no later failure elsewhere takes it away.
    pub(super) fn revision(&self) -> Revision {
        (self.certificate.as_ref().map_or(0, |it| it.pem.obtained_ms), self.updated_ms)
    }

    /// Later than its last change, even if that was on a gateway whose clock is ahead.
    pub(super) fn next_time(&self, now: Millis) -> Millis {
        now.max(self.updated_ms.saturating_add(1))
    }

    pub(super) fn decode(directory: &str, name: &str, bytes: &[u8]) -> Result<Self, Unreadable> {
        let record: Self = decode(directory, bytes)?;
        let fits = record.name == name && record.certificate.iter().all(|it| it.is_for(name));
        if fits { Ok(record) } else { Err(Unreadable::Damaged) }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    /// A later release wrote it.
    Newer,
    Damaged,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    directory: String,
    #[serde(flatten)]
    content: T,
}

pub(super) fn encode(directory: &str, content: &impl Serialize) -> Vec<u8> {
    let envelope = Envelope { version: VERSION, directory: directory.into(), content };
    serde_json::to_vec_pretty(&envelope).unwrap_or_default()
}

/// serde's errors are dropped, since they may quote a key.
pub(super) fn decode<T: DeserializeOwned>(directory: &str, bytes: &[u8]) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if serde_json::from_slice(bytes).is_ok_and(|Versioned { version }| version > VERSION) {
        return Err(Unreadable::Newer);
    }
    let envelope = serde_json::from_slice::<Envelope<T>>(bytes).ok();
    envelope.filter(|it| it.directory == directory).map(|it| it.content).ok_or(Unreadable::Damaged)
}

/// The system's time, which is what clients judge a certificate by.
pub(super) fn now() -> Millis {
    clock::unix_time(SystemTime::now()) / MILLISECOND
}

pub(super) fn show(time: Millis) -> Timestamp {
    Timestamp::from_second((time / 1000) as i64).unwrap_or(Timestamp::MAX)
}
