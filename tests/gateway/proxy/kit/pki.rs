//! A private CA, and TLS clients and servers that rely on it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::support::*;

/// With the intermediate certificates that follow those it issues.
pub struct Ca(CertifiedIssuer<'static, KeyPair>, String);

/// For a certificate with this common name.
pub fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn authority(name: &str) -> CertificateParams {
    let mut params = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Pair {
    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.cert.as_bytes()).unwrap()
    }

    pub fn combined(&self) -> String {
        format!("{}{}", self.cert, self.key)
    }
}

impl Ca {
    pub fn new() -> Self {
        Self::named("Test CA")
    }

    pub fn named(name: &str) -> Self {
        Self::self_signed(authority(name))
    }

    pub fn self_signed(params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self(CertifiedIssuer::self_signed(params, key).unwrap(), String::new())
    }

    /// Its own certificate and key.
    pub fn pair(&self) -> Pair {
        Pair { cert: self.0.pem(), key: self.0.key().serialize_pem() }
    }

    pub fn intermediate(&self, name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        let issuer = CertifiedIssuer::signed_by(authority(name), key, &self.0).unwrap();
        let chain = issuer.pem() + &self.1;
        Self(issuer, chain)
    }

    pub fn sign(&self, params: CertificateParams) -> Pair {
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.0).unwrap().pem() + &self.1;
        Pair { cert, key: key.serialize_pem() }
    }

    /// A revocation list that expires in this year.
    pub fn revoking(&self, pairs: &[&Pair], year: i32) -> String {
        let revoked = |pair: &&Pair| RevokedCertParams {
            serial_number: {
                let der = pair.der();
                x509_parser::parse_x509_certificate(&der).unwrap().1.raw_serial().to_vec().into()
            },
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(year, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: pairs.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, names: &[&str]) -> Pair {
        self.issue_for(names, &KeyPair::generate().unwrap())
    }

    pub fn issue_for(&self, names: &[&str], key: &KeyPair) -> Pair {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let cert = CertificateParams::new(names).unwrap().signed_by(key, &self.0).unwrap();
        Pair { cert: cert.pem(), key: key.serialize_pem() }
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        Arc::new(roots)
    }

    pub fn client(&self, version: &'static SupportedProtocolVersion, alpn: &str) -> TlsClient {
        self.client_offering(default_provider().kx_groups, version, alpn)
    }

    /// It presents the pair, even if its key is another certificate's.
    pub fn client_with(
        &self,
        pair: Option<&Pair>,
        version: &'static SupportedProtocolVersion,
        alpn: &str,
    ) -> TlsClient {
        let mut config = ClientConfig::clone(self.client(version, alpn).0.config());
        if let Some(Pair { cert, key }) = pair {
            let chain = CertificateDer::pem_slice_iter(cert.as_bytes()).map(Result::unwrap);
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
            let key = default_provider().key_provider.load_private_key(key).unwrap();
            let presented = SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key));
            config.client_auth_cert_resolver = Arc::new(presented);
        }
        TlsClient(Arc::new(config).into())
    }

    pub fn client_offering(
        &self,
        kx_groups: Vec<&'static dyn SupportedKxGroup>,
        version: &'static SupportedProtocolVersion,
        alpn: &str,
    ) -> TlsClient {
        let provider = CryptoProvider { kx_groups, ..default_provider() };
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(self.roots())
            .with_no_client_auth();
        config.alpn_protocols = alpn.split_whitespace().map(Vec::from).collect();
        TlsClient(Arc::new(config).into())
    }

    pub fn server(&self, name: &str, alpn: &str, demands_certificate: bool) -> TlsAcceptor {
        let (pair, provider) = (self.issue(&[name]), Arc::new(default_provider()));
        let verifier = match demands_certificate {
            true => WebPkiClientVerifier::builder_with_provider(self.roots(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![pair.der()], key)
            .unwrap();
        config.alpn_protocols = alpn.split_whitespace().map(Vec::from).collect();
        Arc::new(config).into()
    }
}

/// It remembers its sessions.
pub struct TlsClient(TlsConnector);

impl TlsClient {
    pub async fn connect(&self, address: SocketAddr, name: &str) -> TlsStream<TcpStream> {
        self.over(TcpStream::connect(address).await.unwrap(), name).await.unwrap()
    }

    pub async fn over(&self, stream: TcpStream, name: &str) -> io::Result<TlsStream<TcpStream>> {
        in_time(self.0.connect(name.to_owned().try_into().unwrap(), stream)).await
    }
}

pub fn presented(stream: &TlsStream<TcpStream>) -> CertificateDer<'static> {
    stream.get_ref().1.peer_certificates().unwrap()[0].clone()
}

/// One request, after which the connection must end with TLS's own notice.
pub async fn get(stream: &mut TlsStream<TcpStream>) -> String {
    let request = b"GET / HTTP/1.1\r\nHost: gateway.test\r\nConnection: close\r\n\r\n";
    stream.write_all(request).await.unwrap();
    stream.flush().await.unwrap();
    let mut text = String::new();
    in_time(stream.read_to_string(&mut text)).await.unwrap();
    text
}
