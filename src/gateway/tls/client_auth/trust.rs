//! The CAs and revocation lists of a listener, as they were read at one time.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{Context, SHA256};
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime, pem::PemObject};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ProducesTickets, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::{parse_x509_certificate, parse_x509_crl};

use super::failures::{Failures, describe};
use super::names::read_cert;
use super::tickets::Tickets;
use crate::config::{ClientAuth, Located, Report};
use crate::gateway::tls::certificates::read_chain;
use crate::gateway::tls::verifier::is_ca;
use crate::policy::ClientCert;

/// Beyond this, clients are not told the CAs' names. Each handshake would carry them all.
const MAX_HINT_BYTES: usize = 16 * 1024;

type Revocations = CertificateRevocationListDer<'static>;

pub(in crate::gateway::tls) struct ClientTrust {
    /// The same for the same settings and files, and so over a reload that changes neither.
    pub(in crate::gateway::tls) digest: [u8; 32],
    pub(super) settings: ClientAuth,
    authorities: Vec<Authority>,
    hints: Vec<DistinguishedName>,
    /// When each revocation list expires, in Unix seconds.
    list_ends: Vec<u64>,
    algorithms: WebPkiSupportedAlgorithms,
    tickets: Arc<Tickets>,
    failures: Failures,
}

/// One file of `client_ca`.
struct Authority {
    file: PathBuf,
    certificates: Vec<CertificateDer<'static>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

/// Those in use, so that sessions resume for as long as nothing changes.
#[derive(Default)]
pub(in crate::gateway::tls) struct Trusts(Mutex<Vec<Weak<ClientTrust>>>);

impl Trusts {
    pub(in crate::gateway::tls) fn load(
        &self,
        settings: &ClientAuth,
        report: &Report,
    ) -> Option<Arc<ClientTrust>> {
        let roots = Vec::from_iter(settings.authorities.iter().map(|it| read_chain(it, report)));
        let lists = Vec::from_iter(settings.revocations.iter().map(|it| read_lists(it, report)));
        let roots: Vec<_> = roots.into_iter().collect::<Option<_>>()?;
        let lists: Vec<_> = lists.into_iter().collect::<Option<_>>()?;

        let mut hasher = Context::new(&SHA256);
        hasher.update(&[settings.is_required.into(), settings.name as u8, settings.depth]);
        for (file, certificates) in settings.authorities.iter().zip(&roots) {
            hasher.update(file.value.as_os_str().as_encoded_bytes());
            certificates.iter().for_each(|certificate| hasher.update(certificate));
        }
        lists.iter().flatten().for_each(|list| hasher.update(list));
        let digest = hasher.finish().as_ref().try_into().ok()?;

        let mut known = self.0.lock();
        known.retain(|trust| trust.strong_count() > 0);
        known.iter().filter_map(Weak::upgrade).find(|it| it.digest == digest).or_else(|| {
            let trust = Arc::new(ClientTrust::new(settings, digest, roots, &lists, report)?);
            known.push(Arc::downgrade(&trust));
            Some(trust)
        })
    }
}

fn read_lists(file: &Located<PathBuf>, report: &Report) -> Option<Vec<Revocations>> {
    let text = report.read_file(&file.value, Some(file.place))?;
    let lists = Revocations::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    lists.ok().filter(|lists| !lists.is_empty()).or_else(|| {
        let cause = format!("{} holds no whole revocation list", file.value.display());
        report.mistake(file.place, cause, "give a PEM file with `-----BEGIN X509 CRL-----`");
        None
    })
}

impl ClientTrust {
    fn new(
        settings: &ClientAuth,
        digest: [u8; 32],
        roots: Vec<Vec<CertificateDer<'static>>>,
        lists: &[Vec<Revocations>],
        report: &Report,
    ) -> Option<Self> {
        let (mut issuers, mut list_ends) = (Vec::new(), Vec::new());
        for (file, lists) in settings.revocations.iter().zip(lists) {
            for list in lists {
                let (issuer, end) = check_list(file, list, &issuers, report)?;
                issuers.push(issuer);
                list_ends.push(end);
            }
        }
        let has_list = |certificate: &CertificateDer| {
            let parsed = parse_x509_certificate(certificate);
            parsed.is_ok_and(|(_, it)| issuers.iter().any(|issuer| issuer == it.subject().as_raw()))
        };
        if let Some(file) = settings.revocations.first()
            && !roots.iter().flatten().any(has_list)
        {
            let help = "unless the lists are from intermediate CAs, they revoke nothing";
            report.warn(file.place, "no list is from a CA in `client_ca`", help);
        }

        let (provider, mut authorities) = (Arc::new(default_provider()), Vec::new());
        for (file, certificates) in settings.authorities.iter().zip(roots) {
            let mut store = RootCertStore::empty();
            let is_whole = store.add_parsable_certificates(certificates.iter().cloned()).1 == 0;
            let builder =
                WebPkiClientVerifier::builder_with_provider(store.into(), provider.clone())
                    .with_crls(lists.iter().flatten().cloned())
                    .enforce_revocation_expiration();
            // Where the CA publishes a list, a chain that the lists do not cover is in doubt.
            let is_strict = certificates.iter().any(has_list);
            let builder =
                if is_strict { builder } else { builder.allow_unknown_revocation_status() };
            let Some(verifier) = builder.build().ok().filter(|_| is_whole) else {
                let cause = format!("a certificate in {} is damaged", file.value.display());
                report.mistake(file.place, cause, "copy the CA's certificate into it again");
                return None;
            };
            authorities.push(Authority { file: file.value.clone(), certificates, verifier });
        }
        let hints = authorities.iter().flat_map(|it| it.verifier.root_hint_subjects());
        let fits = hints.clone().map(|it| it.as_ref().len()).sum::<usize>() <= MAX_HINT_BYTES;
        Some(Self {
            hints: hints.filter(|_| fits).cloned().collect(),
            settings: settings.clone(),
            algorithms: provider.signature_verification_algorithms,
            tickets: Arc::default(),
            failures: Failures::default(),
            digest,
            authorities,
            list_ends,
        })
    }

    pub(in crate::gateway::tls) fn ticketer(&self) -> Arc<dyn ProducesTickets> {
        self.tickets.clone()
    }

    pub(in crate::gateway::tls) fn tell_of_missing(&self, client: IpAddr) {
        self.failures.tell(&Error::NoCertificatesPresented, || client.to_canonical().to_string());
    }

    /// What a chain proves, and the Unix time from which it has to be verified again.
    pub(super) fn identify(
        &self,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Option<(ClientCert, u64)> {
        let (leaf, intermediates) = chain.split_first()?;
        let authorities = Some(self.verify(leaf, intermediates, now).ok()?);
        let end = |der: &CertificateDer| {
            let last = parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp();
            u64::try_from(last + 1).ok()
        };
        let ends = chain.iter().filter_map(end).chain(self.list_ends.iter().copied());
        let until = ends.filter(|end| *end > now.as_secs()).min().unwrap_or(u64::MAX);
        self.tickets.end_by(until);
        Some((ClientCert { authorities, ..read_cert(leaf, self.settings.name)? }, until))
    }

    /// The files that verify a chain. A failure is told to the log.
    fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<Vec<PathBuf>, Error> {
        let intermediates = &intermediates[..intermediates.len().min(self.settings.depth.into())];
        let (mut files, mut error) = (Vec::new(), CertificateError::UnknownIssuer.into());
        for Authority { file, certificates, verifier } in &self.authorities {
            match verifier.verify_client_cert(leaf, intermediates, now) {
                Ok(_) => files.push(file.clone()),
                // As `openssl req -x509` makes it. webpki has checked the dates by now.
                Err(Error::InvalidCertificate(why))
                    if is_ca(&why) && certificates.contains(leaf) =>
                {
                    files.push(file.clone());
                }
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(other) => error = other,
            }
        }
        if !files.is_empty() && parse_x509_certificate(leaf).is_err() {
            (files, error) = (Vec::new(), CertificateError::BadEncoding.into());
        }
        if files.is_empty() {
            self.failures.tell(&error, || describe(leaf));
            return Err(error);
        }
        Ok(files)
    }
}

/// A usable list's issuer, and the Unix time at which it expires.
fn check_list(
    file: &Located<PathBuf>,
    list: &Revocations,
    earlier_issuers: &[Vec<u8>],
    report: &Report,
) -> Option<(Vec<u8>, u64)> {
    let path = file.value.display();
    let (Ok(_), Ok((_, parsed))) =
        (webpki::OwnedCertRevocationList::from_der(list), parse_x509_crl(list))
    else {
        let help = "use a full list of version 2; `openssl ca -gencrl` needs `crlnumber` for that";
        report.mistake(file.place, format!("a revocation list in {path} cannot be used"), help);
        return None;
    };
    let issuer = parsed.issuer().as_raw().to_vec();
    // webpki would read only the first.
    if earlier_issuers.contains(&issuer) {
        let cause = format!("{path} has a second revocation list from one CA");
        report.mistake(file.place, cause, "keep only the newest");
        return None;
    }
    let end = parsed.next_update().and_then(|end| end.timestamp().try_into().ok()).unwrap_or(0);
    if end <= UnixTime::now().as_secs() {
        let cause = format!("a list in {path} has expired, so its CA's certificates are refused");
        report.warn(file.place, cause, "fetch or make a new one");
    }
    Some((issuer, end))
}

impl ClientCertVerifier for ClientTrust {
    fn client_auth_mandatory(&self) -> bool {
        self.settings.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, intermediates, now).map(|_| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
            .inspect_err(|error| self.failures.tell(error, || describe(leaf)))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
            .inspect_err(|error| self.failures.tell(error, || describe(leaf)))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl fmt::Debug for ClientTrust {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} files of CAs", self.authorities.len())
    }
}
