//! TLS for upstreams. Certificates are always verified.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::certificates::read_chain;
use super::verifier::{Verifier, with_help};
use super::{ALPN_HTTP1, ALPN_HTTP2, Certificates};
use crate::config::{Report, Upstream};

pub(crate) struct Connector {
    usual: TlsConnector,
    /// Only HTTP/1.1 can carry an upgrade.
    http1_only: TlsConnector,
    server_name: Option<ServerName<'static>>,
    pub(crate) client_certificate: Arc<Certificates>,
}

impl Connector {
    pub(crate) fn new(upstream: &Upstream, report: &Report) -> Option<Self> {
        let own = Arc::new(Certificates::load(upstream.client_certificate.as_slice(), report));
        let pinned = upstream.ca.as_ref().map_or(Some(Vec::new()), |ca| read_chain(ca, report))?;
        let (roots, provider) = (roots(upstream, &pinned, report), Arc::new(default_provider()));
        // It fails only for want of roots, which has been reported.
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let verifier = Verifier { usual: usual.build().ok()?, pinned };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .inspect_err(|error| report.mistake(upstream.place, error.to_string(), "use `http://`"))
            .ok()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(own.clone());
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Some(Self {
            usual: offering(if upstream.http2 { &[ALPN_HTTP2, ALPN_HTTP1] } else { &[ALPN_HTTP1] }),
            http1_only: offering(&[ALPN_HTTP1]),
            server_name: upstream.server_name.clone(),
            client_certificate: own,
        })
    }

    pub(crate) async fn connect(
        &self,
        host: &ServerName<'static>,
        socket: TcpStream,
        http1_only: bool,
    ) -> io::Result<TlsStream<TcpStream>> {
        let connector = if http1_only { &self.http1_only } else { &self.usual };
        connector
            .connect(self.server_name.as_ref().unwrap_or(host).clone(), socket)
            .await
            .map_err(with_help)
    }
}

/// A private CA replaces the system's, so that no public one can vouch for a private server.
fn roots(upstream: &Upstream, ca: &[CertificateDer], report: &Report) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    match &upstream.ca {
        Some(file) => {
            if roots.add_parsable_certificates(ca.iter().cloned()).0 == 0 {
                let cause = format!("no certificate in {} can be used", file.value.display());
                report.mistake(file.place, cause, "give the CA's own certificate, in PEM");
            }
        }
        None => {
            if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0
                == 0
            {
                let help = "install the system's CA certificates, or name a file in `ca`";
                report.mistake(upstream.place, "no CA is known to verify this server", help);
            }
        }
    }
    roots
}
