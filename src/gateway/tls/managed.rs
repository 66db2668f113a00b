//! What listeners with `tls = "acme"` present. There is one for the process, which
//! `gateway::acme` fills.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use indexmap::IndexMap;
use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::challenges::Challenges;

#[derive(Default)]
pub(crate) struct Managed {
    /// In the order of the file.
    keys: RwLock<IndexMap<String, Option<Arc<CertifiedKey>>>>,
    statuses: RwLock<IndexMap<String, CertificateStatus>>,
    pub(crate) challenges: Challenges,
    /// An operator has asked to end the waits after failures.
    pub(crate) is_retry_asked: AtomicBool,
}

/// How it stands with one name. Times are Unix seconds.
#[derive(Clone)]
pub(crate) struct CertificateStatus {
    pub(crate) state: CertificateState,
    pub(crate) expires: Option<u64>,
    pub(crate) renews: Option<u64>,
    /// Since the last certificate came.
    pub(crate) failures: u32,
    pub(crate) retries: Option<u64>,
    pub(crate) error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CertificateState {
    Missing,
    Valid,
    /// Well past the time for its renewal.
    Expiring,
    Expired,
}

impl CertificateState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Valid => "valid",
            Self::Expiring => "expiring",
            Self::Expired => "expired",
        }
    }
}

impl Managed {
    pub(crate) fn statuses(&self) -> IndexMap<String, CertificateStatus> {
        self.statuses.read().clone()
    }

    /// Makes these the only names, in one step.
    pub(crate) fn replace(
        &self,
        all: impl Iterator<Item = (String, Option<Arc<CertifiedKey>>, CertificateStatus)>,
    ) {
        let split = |(name, key, status): (String, _, _)| ((name.clone(), key), (name, status));
        let (keys, statuses) = all.map(split).unzip();
        *self.keys.write() = keys;
        *self.statuses.write() = statuses;
    }

    pub(crate) fn update(
        &self,
        name: &str,
        key: Option<Arc<CertifiedKey>>,
        status: CertificateStatus,
    ) {
        self.keys.write().insert(name.into(), key);
        self.statuses.write().insert(name.into(), status);
    }

    /// The keys stay, for a listener that the reload under way has yet to replace.
    pub(crate) fn retire(&self) {
        self.statuses.write().clear();
        self.challenges.set([]);
    }
}

impl ResolvesServerCert for Managed {
    /// A name that awaits its first certificate gets none, since a wrong one would teach people to
    /// click past the warning. For any other name, the first is the default, as with files.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let keys = self.keys.read();
        let own = hello.server_name().and_then(|name| keys.get(name.trim_end_matches('.')));
        own.cloned().unwrap_or_else(|| keys.values().flatten().next().cloned())
    }
}

impl fmt::Debug for Managed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} managed certificates", self.keys.read().len())
    }
}
