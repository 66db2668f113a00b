//! A certificate that a CA has issued, with its key.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

/// Milliseconds: since the Unix epoch for an instant, or a length of time.
pub(super) type Millis = u64;

const FURTHEST_BACKDATING: Millis = 24 * 3600 * 1000;

/// As it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pem {
    pub(super) chain: String,
    pub(super) key: String,
    /// Later than that of the certificate before it, whatever the clock says.
    pub(super) obtained_ms: Millis,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Pem", into = "Pem")]
pub(super) struct Certificate {
    pub(super) pem: Pem,
    pub(super) key: Arc<CertifiedKey>,
    /// When it was obtained, since CAs date certificates back, unless the clock was wrong then.
    pub(super) starts: Millis,
    pub(super) ends: Millis,
    /// Random, and the same on every gateway.
    pub(super) seed: u64,
}

impl Certificate {
    pub(super) fn life(&self) -> Millis {
        self.ends.saturating_sub(self.starts)
    }

    pub(super) fn is_for(&self, name: &str) -> bool {
        let leaf = self.key.cert.first().and_then(|it| webpki::EndEntityCert::try_from(it).ok());
        leaf.is_some_and(|leaf| leaf.valid_dns_names().any(|own| own.eq_ignore_ascii_case(name)))
    }
}

impl TryFrom<Pem> for Certificate {
    type Error = &'static str;

    fn try_from(pem: Pem) -> Result<Self, Self::Error> {
        const UNREADABLE: &str = "the certificate cannot be read";
        let chain = CertificateDer::pem_slice_iter(pem.chain.as_bytes());
        let chain = chain.collect::<Result<Vec<_>, _>>().map_err(|_| UNREADABLE)?;
        let leaf = x509_parser::parse_x509_certificate(chain.first().ok_or(UNREADABLE)?);
        let (_, leaf) = leaf.map_err(|_| UNREADABLE)?;
        let [starts, ends] = [leaf.validity().not_before, leaf.validity().not_after]
            .map(|time| Millis::try_from(time.timestamp()).unwrap_or(0).saturating_mul(1000));
        let seed = xxhash_rust::xxh3::xxh3_64(leaf.raw_serial());
        let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes()).ok();
        let key = key.and_then(|key| CertifiedKey::from_der(chain, key, &default_provider()).ok());
        let key = key.ok_or("the key is not the certificate's")?.into();
        let plausible = starts..ends.min(starts.saturating_add(FURTHEST_BACKDATING + 1));
        let starts = if plausible.contains(&pem.obtained_ms) { pem.obtained_ms } else { starts };
        Ok(Self { starts, ends, seed, key, pem })
    }
}

impl From<Certificate> for Pem {
    fn from(certificate: Certificate) -> Self {
        certificate.pem
    }
}
