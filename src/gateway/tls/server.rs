//! TLS for listeners.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::NamedGroup::{X25519, secp256r1, secp384r1};
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{NoServerSessionStorage, ProducesTickets, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::{StartHandshake, TlsStream};
use tracing::{info, warn};

use super::client_auth::{ClientTrust, Proof, Trusts, Validity, is_missing};
use super::fingerprint::{self, Recorder};
use super::{ALPN_HTTP1, ALPN_HTTP2, Certificates, Managed};
use crate::config::{self, ClientAuth, ListenerTls, Report};
use crate::policy::{ClientCert, Fingerprint};

/// One listener's settings.
#[derive(Clone)]
pub(crate) struct Acceptor(Arc<Listener>);

struct Listener {
    shared: Arc<Shared>,
    certificates: Arc<dyn ResolvesServerCert>,
    client_auth: Option<ClientAuth>,
    current: ArcSwap<Configs>,
    /// Why the files of `client_auth` were last passed over, so that it is logged once.
    complaint: Mutex<String>,
}

/// rustls picks P-384 from any client that lists it. Many send a key for X25519, and would pay a
/// second round trip for a far slower exchange. So P-384 is kept for clients that prefer it.
struct Configs {
    usual: Arc<ServerConfig>,
    with_p384: Arc<ServerConfig>,
    trust: Option<Arc<ClientTrust>>,
}

/// What a handshake has told of the client.
pub(crate) struct Greeting {
    pub(crate) fingerprint: Option<Fingerprint>,
    pub(crate) proof: Proof,
    pub(crate) client_cert: Option<Box<ClientCert>>,
}

impl Acceptor {
    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        client: IpAddr,
    ) -> io::Result<(TlsStream<S>, Greeting)> {
        let (start, fingerprint) = read_hello(socket).await?;
        if let Some(answer) = self.0.shared.managed.challenges.answer_tls(&start.client_hello()) {
            // The handshake is the whole answer. It has proved nothing of the client.
            start.into_stream(answer).await?.shutdown().await?;
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let configs = self.0.current.load_full();
        let mut groups = start.client_hello().named_groups().unwrap_or_default().iter();
        let config = match groups.find(|group| matches!(group, X25519 | secp256r1 | secp384r1)) {
            Some(secp384r1) => configs.with_p384.clone(),
            _ => configs.usual.clone(),
        };
        let trust = configs.trust.as_deref();
        let stream = start.into_stream(config).await.inspect_err(|error| {
            trust.filter(|_| is_missing(error)).inspect(|it| it.tell_of_missing(client));
        })?;
        let (proof, client_cert) = Proof::new(trust, stream.get_ref().1.peer_certificates())?;
        Ok((stream, Greeting { fingerprint, proof, client_cert }))
    }

    pub(super) fn validity(&self, proof: &Proof, cert: Option<&ClientCert>) -> Validity {
        proof.validity(self.0.current.load().trust.as_deref(), cert)
    }

    /// Reads `client_ca` and `client_crl` again. A file that is broken leaves the old ones in use.
    pub(crate) fn renew(&self) {
        let Listener { shared, certificates, client_auth, current, complaint } = &*self.0;
        let (Some(settings), report) = (client_auth, Report::default()) else { return };
        let (found, causes) = (shared.trusts.load(settings, &report), report.causes().join("; "));
        let is_news = std::mem::replace(&mut *complaint.lock(), causes.clone()) != causes;
        let in_use = current.load().trust.as_ref().map(|trust| trust.digest);
        match found {
            Some(trust) if Some(trust.digest) != in_use => {
                current.store(shared.configs(certificates, Some(trust)).into());
                info!("using the changed `client_ca` or `client_crl`");
                if !causes.is_empty() {
                    warn!("{causes}");
                }
            }
            None if is_news => warn!("keeping the `client_ca` and `client_crl` in use: {causes}"),
            _ => {}
        }
    }
}

async fn read_hello<S: AsyncRead + AsyncWrite + Unpin>(
    socket: S,
) -> io::Result<(StartHandshake<S>, Option<Fingerprint>)> {
    let recorder = Recorder { socket, copy: Vec::new() };
    let StartHandshake { accepted, io, .. } =
        LazyConfigAcceptor::new(Default::default(), recorder).await?;
    Ok((StartHandshake::from_parts(accepted, io.socket), fingerprint::of(&io.copy)))
}

/// What every listener shares over reloads, so that sessions still resume after one.
pub(crate) struct Acceptors(Arc<Shared>);

struct Shared {
    usual: ConfigBuilder<ServerConfig, WantsVerifier>,
    with_p384: ConfigBuilder<ServerConfig, WantsVerifier>,
    /// For the listeners that ask for no certificate.
    ticketer: Arc<dyn ProducesTickets>,
    self_signed: Arc<Certificates>,
    managed: Arc<Managed>,
    trusts: Trusts,
}

impl Acceptors {
    pub(crate) fn new() -> Result<Self, Box<dyn Error>> {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let names = CertificateParams::new(["localhost", "127.0.0.1", "::1"].map(Into::into))?;
        let chain = vec![names.self_signed(&pair)?.der().clone()];
        let key =
            CertifiedKey::from_der(chain, pair.serialize_der().try_into()?, &default_provider())?;
        let builder = |has_p384| {
            let mut provider = default_provider();
            provider.kx_groups.retain(|group| has_p384 || group.name() != secp384r1);
            let builder = ServerConfig::builder_with_provider(provider.into());
            builder.with_safe_default_protocol_versions()
        };
        Ok(Self(Arc::new(Shared {
            usual: builder(false)?,
            with_p384: builder(true)?,
            ticketer: Ticketer::new()?,
            self_signed: Arc::new(Certificates::fixed(key)),
            managed: Arc::default(),
            trusts: Trusts::default(),
        })))
    }

    pub(crate) fn managed(&self) -> Arc<Managed> {
        self.0.managed.clone()
    }

    /// None for a listener without TLS, or with a mistake in `client_ca` or `client_crl`.
    /// The certificates are those from files.
    pub(crate) fn make(
        &self,
        listener: &config::Listener,
        report: &Report,
    ) -> Option<(Acceptor, Option<Arc<Certificates>>)> {
        let mut from_files = None;
        let certificates: Arc<dyn ResolvesServerCert> = match &listener.tls.as_ref()?.value {
            ListenerTls::SelfSigned => self.0.self_signed.clone(),
            ListenerTls::Acme => self.0.managed.clone(),
            ListenerTls::Files(files) => {
                from_files.insert(Arc::new(Certificates::load(files, report))).clone()
            }
        };
        let trust = match &listener.client_auth {
            Some(settings) => Some(self.0.trusts.load(settings, report)?),
            None => None,
        };
        let listener = Listener {
            shared: self.0.clone(),
            current: ArcSwap::from_pointee(self.0.configs(&certificates, trust)),
            certificates,
            client_auth: listener.client_auth.clone(),
            complaint: Mutex::default(),
        };
        Some((Acceptor(listener.into()), from_files))
    }
}

impl Acceptors {
    /// The admin listener speaks only HTTP/1, and asks for no certificate.
    pub(crate) fn make_for_admin(
        &self,
        tls: &ListenerTls,
        report: &Report,
    ) -> (tokio_rustls::TlsAcceptor, Arc<Certificates>) {
        let certificates = match tls {
            ListenerTls::Files(files) => Arc::new(Certificates::load(files, report)),
            _ => self.0.self_signed.clone(),
        };
        let builder = self.0.with_p384.clone().with_no_client_auth();
        let mut config = builder.with_cert_resolver(certificates.clone());
        config.alpn_protocols = vec![ALPN_HTTP1.into(), b"http/1.0".into()];
        (Arc::new(config).into(), certificates)
    }
}

impl Shared {
    fn configs(
        &self,
        certificates: &Arc<dyn ResolvesServerCert>,
        trust: Option<Arc<ClientTrust>>,
    ) -> Configs {
        let [usual, with_p384] = [&self.usual, &self.with_p384].map(|builder| {
            let builder = match &trust {
                Some(trust) => builder.clone().with_client_cert_verifier(trust.clone()),
                None => builder.clone().with_no_client_auth(),
            };
            let mut config = builder.with_cert_resolver(certificates.clone());
            config.alpn_protocols = vec![ALPN_HTTP2.into(), ALPN_HTTP1.into(), b"http/1.0".into()];
            config.ticketer = self.ticketer.clone();
            if let Some(trust) = &trust {
                // A session resumes only under the rules that it began under.
                config.ticketer = trust.ticketer();
                config.session_storage = Arc::new(NoServerSessionStorage {});
            }
            Arc::new(config)
        });
        Configs { usual, with_p384, trust }
    }
}
