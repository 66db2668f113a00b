//! Verifies an upstream's certificate, which may be the very one that `ca` holds.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// The DER of the common name's identifier.
const COMMON_NAME: &[u8] = b"\x06\x03\x55\x04\x03";

/// `openssl req -x509` marks a certificate as a CA and gives it only a common name, and webpki
/// takes neither from a server. Both are taken here, of a certificate that is itself in `ca`.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) usual: Arc<WebPkiServerVerifier>,
    pub(super) pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.usual.verify_server_cert(leaf, chain, name, ocsp, now);
        if !self.pinned.iter().any(|own| own == leaf) {
            return verdict;
        }
        let verdict = match verdict {
            // webpki has checked the dates by the time it says this.
            Err(Error::InvalidCertificate(why)) if is_ca(&why) => {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
            }
            other => other.map(drop),
        };
        match verdict {
            Err(Error::InvalidCertificate(why)) if has_no_names(&why) && is_named(leaf, name) => {}
            other => other?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

pub(super) fn is_ca(why: &CertificateError) -> bool {
    let CertificateError::Other(other) = why else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

fn has_no_names(why: &CertificateError) -> bool {
    matches!(why, CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty())
}

/// Whether the subject's common name is `name`.
fn is_named(leaf: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let Ok(leaf) = webpki::EndEntityCert::try_from(leaf) else { return false };
    let (subject, name) = (leaf.subject(), name.to_str());
    memchr::memmem::find_iter(subject, COMMON_NAME).any(|at| {
        let [_tag, length @ ..128, rest @ ..] = &subject[at + COMMON_NAME.len()..] else {
            return false;
        };
        rest.get(..usize::from(*length))
            .is_some_and(|own| own.eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// Adds help to a handshake's error, where it is about the certificate.
pub(super) fn with_help(error: io::Error) -> io::Error {
    let Some(Error::InvalidCertificate(why)) = error.get_ref().and_then(|it| it.downcast_ref())
    else {
        return error;
    };
    let help = match why {
        _ if is_ca(why) => "it is self-signed or a CA's own, so name that certificate in `ca`",
        _ if has_no_names(why) => {
            "make it anew with its name, as by `openssl req -addext subjectAltName=DNS:NAME`"
        }
        CertificateError::NotValidForNameContext { .. } => "set `server_name` to one of its names",
        CertificateError::UnknownIssuer => "name the certificate of its CA in `ca`",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {help}"))
}
