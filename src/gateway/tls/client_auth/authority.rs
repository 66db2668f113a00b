//! One certificate of `client_ca`. webpki believes a trust anchor whatever it says of itself, so
//! its dates, its revocation and its right to issue are checked here.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, Error, RootCertStore};
use x509_parser::certificate::X509Certificate;
use x509_parser::revocation_list::CertificateRevocationList;
use x509_parser::x509::X509Version;

use crate::gateway::tls::verifier::is_ca;

/// No real chain of CAs is longer, and one that goes in a circle ends here.
const MAX_ISSUERS: u8 = 6;

pub(super) struct Authority {
    pub(super) file: PathBuf,
    certificate: CertificateDer<'static>,
    subject: Vec<u8>,
    /// Or else it is a client's own, and vouches only for itself.
    may_issue: bool,
    /// The Unix time from which it counts for nothing. None if it is revoked.
    pub(super) until: Option<u64>,
    verifier: Arc<dyn ClientCertVerifier>,
}

/// All of a listener's certificates and revocation lists.
pub(super) struct Known<'k> {
    pub(super) certificates: &'k [&'k X509Certificate<'k>],
    pub(super) lists: &'k [CertificateRevocationList<'k>],
    pub(super) encoded_lists: &'k [&'k CertificateRevocationListDer<'static>],
}

impl Known<'_> {
    pub(super) fn has_list_of(&self, ca: &X509Certificate) -> bool {
        self.lists.iter().any(|list| list.issuer().as_raw() == ca.subject().as_raw())
    }

    /// A certificate lasts no longer than its issuer, where that is known too.
    fn end_of(&self, certificate: &X509Certificate, depth: u8) -> Option<u64> {
        let issuer = certificate.issuer().as_raw();
        let of_issuer = self.lists.iter().filter(|list| list.issuer().as_raw() == issuer);
        let mut revoked = of_issuer.flat_map(|list| list.iter_revoked_certificates());
        if revoked.any(|it| *it.serial() == certificate.serial) {
            return None;
        }
        let own = u64::try_from(certificate.validity().not_after.timestamp() + 1).unwrap_or(0);
        if depth == MAX_ISSUERS || certificate.subject().as_raw() == issuer {
            return Some(own);
        }
        let issuers = self.certificates.iter().filter(|it| it.subject().as_raw() == issuer);
        let of_issuers = issuers.map(|issuer| self.end_of(issuer, depth + 1)).max();
        Some(own).min(of_issuers.unwrap_or(Some(own)))
    }
}

impl Authority {
    /// None if it is damaged. With `needs_lists`, every CA in a chain must have a revocation list.
    pub(super) fn new(
        file: PathBuf,
        (certificate, parsed): (&CertificateDer<'static>, &X509Certificate),
        known: &Known,
        needs_lists: bool,
    ) -> Option<Self> {
        let may_issue = parsed.is_ca() || parsed.version() == X509Version::V1;
        let mut store = RootCertStore::empty();
        store.add(certificate.clone()).ok()?;
        let lists = known.encoded_lists.iter().filter(|_| may_issue).map(|list| (*list).clone());
        let builder =
            WebPkiClientVerifier::builder_with_provider(store.into(), default_provider().into())
                .with_crls(lists)
                .enforce_revocation_expiration();
        let builder = if needs_lists { builder } else { builder.allow_unknown_revocation_status() };
        Some(Self {
            certificate: certificate.clone(),
            subject: parsed.subject().as_raw().into(),
            until: known.end_of(parsed, 0),
            verifier: builder.build().ok()?,
            file,
            may_issue,
        })
    }

    /// Whether it could vouch for a chain whose certificates name these issuers.
    pub(super) fn is_named(&self, leaf: &CertificateDer, issuers: &[Vec<u8>]) -> bool {
        self.certificate == *leaf || (self.may_issue && issuers.contains(&self.subject))
    }

    pub(super) fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        match self.verifier.verify_client_cert(leaf, intermediates, now) {
            Ok(_) => {}
            // As `openssl req -x509` makes it. webpki has checked the dates by now.
            Err(Error::InvalidCertificate(why)) if is_ca(&why) && self.certificate == *leaf => {}
            Err(error) => return Err(error),
        }
        match self.until {
            None => Err(CertificateError::Revoked.into()),
            Some(until) if until <= now.as_secs() => Err(CertificateError::Expired.into()),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn hints(&self) -> &[rustls::DistinguishedName] {
        self.verifier.root_hint_subjects()
    }
}
