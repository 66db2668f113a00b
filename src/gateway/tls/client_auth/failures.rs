//! Tells the log why clients' certificates are refused, at most once in a while for each cause.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::{CertificateError, Error};
use tracing::warn;

use super::names::read_cert;
use crate::config::NameSource;

const QUIET_FOR: Duration = Duration::from_secs(10);
const LONGEST_SHOWN: usize = 200;

/// For each cause, when it was last told and how often it has come since.
#[derive(Default)]
pub(super) struct Failures(Mutex<HashMap<&'static str, (Instant, u64)>>);

impl Failures {
    /// `who` names the client or its certificate.
    pub(super) fn tell(&self, error: &Error, who: impl FnOnce() -> String) {
        let (cause, now) = (cause(error), Instant::now());
        let mut causes = self.0.lock();
        if let Some((_, untold)) = causes.get_mut(cause).filter(|(at, _)| now < *at + QUIET_FOR) {
            *untold += 1;
            return;
        }
        let more = match causes.insert(cause, (now, 0)) {
            Some((_, untold @ 1..)) => format!(" (and {untold} more since the last such line)"),
            _ => String::new(),
        };
        drop(causes);
        let detail = if cause == OTHER { format!(": {error}") } else { String::new() };
        warn!("refused {}: {cause}{detail}{more}", who());
    }
}

/// Its names are a stranger's text, in printable ASCII.
pub(super) fn describe(der: &[u8]) -> String {
    let Some(cert) = read_cert(der, NameSource::Auto) else { return "a client certificate".into() };
    let (subject, issuer, serial) = (cert.subject, cert.issuer, cert.serial);
    format!(
        "the client certificate \"{subject:.LONGEST_SHOWN$}\" from \"{issuer:.LONGEST_SHOWN$}\", \
         serial {serial:.40}"
    )
}

/// Whether a handshake failed because the client sent no certificate.
pub(in crate::gateway::tls) fn is_missing(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|it| it.downcast_ref()), Some(Error::NoCertificatesPresented))
}

const OTHER: &str = "it cannot be verified";

fn cause(error: &Error) -> &'static str {
    use CertificateError::*;
    let why = match error {
        Error::InvalidCertificate(why) => why,
        Error::NoCertificatesPresented => {
            return "it sent no client certificate, and the listener requires one";
        }
        Error::InvalidCertRevocationList(_) => {
            return "the list for its CA in `client_crl` is not properly signed by that CA";
        }
        _ => return OTHER,
    };
    match why {
        BadSignature => {
            "a signature is wrong; the client's key, or its CA's, is not the one expected"
        }
        UnknownIssuer => {
            "no CA in `client_ca` issued it; add its CA, or have the client send the intermediate \
             certificates, up to `client_depth`"
        }
        Expired | ExpiredContext { .. } => "it has expired, or an intermediate certificate has",
        NotValidYet | NotValidYetContext { .. } => "it is not valid yet; compare the clocks",
        Revoked => "`client_crl` revokes it",
        UnknownRevocationStatus => "`client_crl` lacks a list from one of the CAs in its chain",
        ExpiredRevocationList | ExpiredRevocationListContext { .. } => {
            "the list for its CA in `client_crl` has expired; fetch or make a new one"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "it is not for clients; issue it with `extendedKeyUsage = clientAuth`"
        }
        Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::UnsupportedCertVersion) => {
                "it is not X.509 version 3; issue it with an extension, such as \
                 `extendedKeyUsage = clientAuth`"
            }
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "it is marked as a CA; issue it with `basicConstraints = CA:FALSE`"
            }
            _ => OTHER,
        },
        _ => OTHER,
    }
}
