//! What a verified client certificate says, and what a route asks of it.

use std::borrow::Cow;
use std::path::PathBuf;

use aws_lc_rs::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::bytes::Regex;

use super::Rejection;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct ClientCert {
    pub(crate) name: String,
    pub(crate) subject: String,
    pub(crate) issuer: String,
    pub(crate) serial: String,
    pub(crate) der: Vec<u8>,
    /// The files of `client_ca` that verify it. None if a log or a command line only states it.
    pub(crate) authorities: Option<Vec<PathBuf>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CertField {
    Name,
    Subject,
    Issuer,
    Serial,
    Sha1,
    Sha256,
    Pem,
    Verify,
}

impl CertField {
    /// What may follow `client_cert:`.
    pub(crate) const NAMED: [(&str, Self); 7] = [
        ("subject", Self::Subject),
        ("issuer", Self::Issuer),
        ("serial", Self::Serial),
        ("sha1", Self::Sha1),
        ("sha256", Self::Sha256),
        ("pem", Self::Pem),
        ("verify", Self::Verify),
    ];

    pub(crate) fn named(text: &str) -> Option<Self> {
        let found = Self::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map(|(_, field)| *field)
    }

    pub(super) fn of(self, cert: Option<&ClientCert>, is_tls: bool) -> Option<Cow<'_, str>> {
        let Some(cert) = cert else {
            return (self == Self::Verify && is_tls).then_some("NONE".into());
        };
        let der = Some(&*cert.der).filter(|der| !der.is_empty());
        let hash = |by: &'static Algorithm| Some(hex::encode(digest(by, der?)));
        let text: Cow<str> = match self {
            Self::Name => (&cert.name).into(),
            Self::Subject => (&cert.subject).into(),
            Self::Issuer => (&cert.issuer).into(),
            Self::Serial => (&cert.serial).into(),
            Self::Sha1 => hash(&SHA1_FOR_LEGACY_USE_ONLY)?.into(),
            Self::Sha256 => hash(&SHA256)?.into(),
            Self::Pem => escaped_pem(der?).into(),
            Self::Verify => "SUCCESS".into(),
        };
        (!text.is_empty()).then_some(text)
    }
}

fn escaped_pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    let pem = format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
    utf8_percent_encode(&pem, const { &NON_ALPHANUMERIC.remove(b'-') }).to_string()
}

/// What a route asks of a client's certificate.
#[derive(Clone)]
pub(crate) struct CertRule {
    pub(crate) is_required: bool,
    pub(crate) names: Option<Regex>,
    /// One of these files must verify it, if there are any.
    pub(crate) authorities: Vec<PathBuf>,
}

impl CertRule {
    pub(super) fn check(&self, cert: Option<&ClientCert>) -> Result<(), Rejection> {
        let is_foreign = |own: &Vec<PathBuf>| {
            !self.authorities.is_empty() && !own.iter().any(|file| self.authorities.contains(file))
        };
        let fault = match cert {
            None if self.is_required => "a client certificate is required",
            Some(cert) if cert.authorities.as_ref().is_some_and(is_foreign) => {
                "the client certificate's CA is not accepted here"
            }
            Some(cert)
                if self.names.as_ref().is_some_and(|it| !it.is_match(cert.name.as_bytes())) =>
            {
                "the client certificate's name is not allowed here"
            }
            _ => return Ok(()),
        };
        Err(Rejection::ClientCert(fault))
    }
}
