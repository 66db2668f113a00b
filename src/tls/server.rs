//! TLS for listeners.

use std::error::Error;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::server::{ProducesTickets, WantsServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ConfigBuilder, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::{ALPN_HTTP1, ALPN_HTTP2, Certificates};
use crate::config::{ListenerTls, Report};

/// What every listener shares over reloads, so that sessions still resume after one.
pub(crate) struct Acceptors {
    builder: ConfigBuilder<ServerConfig, WantsServerCert>,
    ticketer: Arc<dyn ProducesTickets>,
    self_signed: Arc<Certificates>,
}

impl Acceptors {
    pub(crate) fn new() -> Result<Self, Box<dyn Error>> {
        let made =
            rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(Into::into))?;
        let (chain, key) = (vec![made.cert.der().clone()], made.signing_key.serialize_der());
        let key = CertifiedKey::from_der(chain, key.try_into()?, &default_provider())?;
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        Ok(Self {
            builder: builder.with_safe_default_protocol_versions()?.with_no_client_auth(),
            ticketer: Ticketer::new()?,
            self_signed: Arc::new(Certificates::fixed(key)),
        })
    }

    pub(crate) fn make(
        &self,
        tls: &ListenerTls,
        report: &Report,
    ) -> (TlsAcceptor, Arc<Certificates>) {
        let certificates = match tls {
            ListenerTls::SelfSigned => self.self_signed.clone(),
            ListenerTls::Files(files) => Arc::new(Certificates::load(files, report)),
        };
        let mut config = self.builder.clone().with_cert_resolver(certificates.clone());
        config.alpn_protocols = vec![ALPN_HTTP2.into(), ALPN_HTTP1.into(), b"http/1.0".into()];
        config.ticketer = self.ticketer.clone();
        (Arc::new(config).into(), certificates)
    }
}
