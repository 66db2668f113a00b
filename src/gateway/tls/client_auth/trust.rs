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
use rustls::server::ProducesTickets;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use x509_parser::{parse_x509_certificate, parse_x509_crl};

use super::authority::{Authority, Known};
use super::failures::{Failures, describe};
use super::names::read_cert;
use super::tickets::Tickets;
use crate::config::{ClientAuth, Located, Report};
use crate::gateway::tls::certificates::read_chain;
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
            let trust = Arc::new(ClientTrust::new(settings, digest, &roots, &lists, report)?);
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
        roots: &[Vec<CertificateDer<'static>>],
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
        let authorities = read_authorities(settings, roots, lists, report)?;
        let hints = authorities.iter().flat_map(Authority::hints);
        let fits = hints.clone().map(|it| it.as_ref().len()).sum::<usize>() <= MAX_HINT_BYTES;
        Some(Self {
            hints: hints.filter(|_| fits).cloned().collect(),
            settings: settings.clone(),
            algorithms: default_provider().signature_verification_algorithms,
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
        let vouching = self.verify(leaf, intermediates, now).ok()?;
        let mut files = Vec::from_iter(vouching.iter().map(|it| it.file.clone()));
        files.dedup();
        let end = |der: &CertificateDer| {
            let last = parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp();
            u64::try_from(last + 1).ok()
        };
        let ends = chain.iter().filter_map(end).chain(self.list_ends.iter().copied());
        let ends = ends.chain(vouching.iter().filter_map(|it| it.until));
        let until = ends.filter(|end| *end > now.as_secs()).min().unwrap_or(u64::MAX);
        self.tickets.end_by(until);
        Some((
            ClientCert { authorities: Some(files), ..read_cert(leaf, self.settings.name)? },
            until,
        ))
    }

    /// Those that vouch for a chain. A failure is told to the log.
    fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<Vec<&Authority>, Error> {
        let intermediates = &intermediates[..intermediates.len().min(self.settings.depth.into())];
        let issuer = |der: &CertificateDer| {
            Some(parse_x509_certificate(der).ok()?.1.issuer().as_raw().into())
        };
        let issuers = Vec::from_iter(std::iter::once(leaf).chain(intermediates).map_while(issuer));
        let (mut vouching, mut error) = (Vec::new(), CertificateError::UnknownIssuer.into());
        if issuers.is_empty() {
            error = CertificateError::BadEncoding.into();
        }
        for authority in self.authorities.iter().filter(|it| it.is_named(leaf, &issuers)) {
            match authority.verify(leaf, intermediates, now) {
                Ok(()) => vouching.push(authority),
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(other) => error = other,
            }
        }
        if vouching.is_empty() {
            self.failures.tell(&error, || describe(leaf));
            return Err(error);
        }
        Ok(vouching)
    }
}

fn read_authorities(
    settings: &ClientAuth,
    roots: &[Vec<CertificateDer<'static>>],
    lists: &[Vec<Revocations>],
    report: &Report,
) -> Option<Vec<Authority>> {
    let parse = |der| Some(parse_x509_certificate(der).ok()?.1);
    let parsed =
        Vec::from_iter(roots.iter().map(|file| Vec::from_iter(file.iter().map(|der| parse(der)))));
    let encoded_lists = &Vec::from_iter(lists.iter().flatten());
    let known = Known {
        certificates: &Vec::from_iter(parsed.iter().flatten().flatten()),
        lists: &Vec::from_iter(
            encoded_lists.iter().filter_map(|it| Some(parse_x509_crl(it).ok()?.1)),
        ),
        encoded_lists,
    };
    if let Some(file) = settings.revocations.first()
        && !known.certificates.iter().any(|ca| known.has_list_of(ca))
    {
        let help = "unless the lists are from intermediate CAs, they revoke nothing";
        report.warn(file.place, "no list is from a CA in `client_ca`", help);
    }
    let mut authorities = Vec::new();
    for ((file, encoded), parsed) in settings.authorities.iter().zip(roots).zip(&parsed) {
        // Where the CA publishes a list, a chain that the lists do not cover is in doubt.
        let (path, needs_lists) =
            (file.value.display(), parsed.iter().flatten().any(|ca| known.has_list_of(ca)));
        for (encoded, parsed) in encoded.iter().zip(parsed) {
            let new =
                |parsed| Authority::new(file.value.clone(), (encoded, parsed), &known, needs_lists);
            let Some(authority) = parsed.as_ref().and_then(new) else {
                let cause = format!("a certificate in {path} is damaged");
                report.mistake(file.place, cause, "copy the CA's certificate into it again");
                return None;
            };
            if authority.until <= Some(UnixTime::now().as_secs()) {
                let cause = format!("{} in {path} has expired or is revoked", describe(encoded));
                report.warn(file.place, cause, "it lets no client in, so replace or remove it");
            }
            authorities.push(authority);
        }
    }
    Some(authorities)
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
        write!(out, "{} CAs", self.authorities.len())
    }
}
