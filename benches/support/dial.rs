//! Opens connections. It knows a server by its port alone, so it stays on loopback.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Result;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Plain,
    Tls,
    /// Over TLS.
    Http2,
}

/// Offers one cipher and one key exchange, so that every server does the same sums.
pub(crate) fn tls_settings(
    certificate: &CertificateDer<'static>,
    protocol: Protocol,
) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let provider = CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![kx_group::X25519],
        ..default_provider()
    };
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut settings = builder.with_root_certificates(roots).with_no_client_auth();
    let name = if protocol == Protocol::Http2 { "h2" } else { "http/1.1" };
    settings.alpn_protocols = vec![name.into()];
    Ok(settings)
}

#[derive(Clone)]
pub(crate) struct Dialler {
    pub(crate) port: u16,
    pub(crate) protocol: Protocol,
    pub(crate) settings: Arc<ClientConfig>,
    /// The last byte of the loopback address that connections come from.
    pub(crate) source: Option<u8>,
}

impl Dialler {
    pub(crate) fn new(
        port: u16,
        protocol: Protocol,
        certificate: &CertificateDer<'static>,
    ) -> Result<Self> {
        let settings = tls_settings(certificate, protocol)?.into();
        Ok(Self { port, protocol, settings, source: None })
    }

    pub(crate) async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        Ok(match self.protocol {
            Protocol::Plain => Box::new(self.connect_tcp().await?),
            Protocol::Tls | Protocol::Http2 => Box::new(self.connect_tls().await?),
        })
    }

    pub(crate) async fn connect_tls(&self) -> io::Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(self.settings.clone());
        connector.connect(Ipv4Addr::LOCALHOST.into(), self.connect_tcp().await?).await
    }

    pub(crate) async fn connect_tcp(&self) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        if let Some(source) = self.source {
            socket.bind((Ipv4Addr::new(127, 0, 0, source), 0).into())?;
        }
        socket.connect((Ipv4Addr::LOCALHOST, self.port).into()).await
    }
}
