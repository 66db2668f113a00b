//! The ACME challenges that are open now, and their answers.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_lc_rs::digest::{SHA256, digest};
use http::Method;
use http::request::Parts;
use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::{ClientHello, NoServerSessionStorage};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde::{Deserialize, Serialize};
use tracing::error;

use crate::limit::Key;

const PATH: &str = "/.well-known/acme-challenge/";
const ALPN_ACME: &[u8] = b"acme-tls/1";
const MAX_SOURCES_SPARED: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ChallengeKind {
    #[serde(rename = "tls-alpn-01")]
    TlsAlpn,
    #[serde(rename = "http-01")]
    Http,
}

/// Its JSON goes through Redis.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub(crate) kind: ChallengeKind,
    pub(crate) name: String,
    /// The token, a dot, and the thumbprint of the account's key.
    pub(crate) key_authorization: String,
}

#[derive(Default)]
pub(crate) struct Challenges {
    /// Nearly always false, and then no lock is taken.
    is_any_open: AtomicBool,
    open: Mutex<Vec<(Challenge, Option<Arc<ServerConfig>>)>>,
    /// The connections of each source that have been spared since a challenge last opened.
    spared: Mutex<HashMap<Key, usize>>,
}

impl ChallengeKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::TlsAlpn => "tls-alpn-01",
            Self::Http => "http-01",
        }
    }
}

impl Challenges {
    /// More than a CA opens from one address, for all the names that are ordered at a time.
    pub(crate) const SPARED_CONNECTIONS: usize = 16;

    pub(crate) fn set(&self, wanted: impl IntoIterator<Item = Challenge>) {
        let (before, mut has_new) = (self.open.lock().clone(), false);
        let with_answer = |challenge: Challenge| {
            let known = before.iter().find(|(known, _)| *known == challenge);
            known.cloned().unwrap_or_else(|| {
                has_new = true;
                let config = (challenge.kind == ChallengeKind::TlsAlpn).then(|| {
                    let failed = |why: &_| error!("cannot answer for {}: {why}", challenge.name);
                    tls_answer(&challenge).inspect_err(failed).ok()
                });
                (challenge, config.flatten())
            })
        };
        let open: Vec<_> = wanted.into_iter().map(with_answer).collect();
        if has_new || open.is_empty() {
            *self.spared.lock() = HashMap::new();
        }
        self.is_any_open.store(!open.is_empty(), Relaxed);
        *self.open.lock() = open;
    }

    /// The body for a request that names an open challenge's token. Only the CA knows one.
    pub(crate) fn answer_http(&self, head: &Parts) -> Option<String> {
        if !self.is_any_open.load(Relaxed) || head.method != Method::GET {
            return None;
        }
        let token = head.uri.path().strip_prefix(PATH).filter(|token| !token.is_empty())?;
        let open = self.open.lock();
        let over_http = open.iter().filter(|(it, _)| it.kind == ChallengeKind::Http);
        let mut answers = over_http.map(|(it, _)| &it.key_authorization);
        answers.find(|answer| answer.split('.').next() == Some(token)).cloned()
    }

    /// The settings for a handshake that asks for nothing but an open challenge.
    pub(super) fn answer_tls(&self, hello: &ClientHello) -> Option<Arc<ServerConfig>> {
        if !self.is_any_open.load(Relaxed) || !hello.alpn()?.eq([ALPN_ACME]) {
            return None;
        }
        let (name, open) = (hello.server_name()?, self.open.lock());
        open.iter().filter(|(it, _)| it.name == name).find_map(|(_, config)| config.clone())
    }

    /// Whether to let in a connection that would be closed unread, in case it is the CA's. A CA
    /// does not say which addresses it uses.
    pub(crate) fn spare(&self, source: Key) -> bool {
        if !self.is_any_open.load(Relaxed) {
            return false;
        }
        let mut spared = self.spared.lock();
        if spared.len() >= MAX_SOURCES_SPARED && !spared.contains_key(&source) {
            return false;
        }
        let count = spared.entry(source).or_default();
        *count = count.saturating_add(1);
        *count <= Self::SPARED_CONNECTIONS
    }
}

/// As RFC 8737 has it. It asks for no client certificate, so it leaves no session to resume.
fn tls_answer(challenge: &Challenge) -> Result<Arc<ServerConfig>, Box<dyn Error>> {
    let (pair, provider) = (KeyPair::generate()?, default_provider());
    let mut params = CertificateParams::new([challenge.name.clone()])?;
    let proof = digest(&SHA256, challenge.key_authorization.as_bytes());
    params.custom_extensions = vec![CustomExtension::new_acme_identifier(proof.as_ref())];
    // `from_der` would parse the certificate, and refuse that critical extension.
    let key = CertifiedKey::new(
        vec![params.self_signed(&pair)?.der().clone()],
        provider.key_provider.load_private_key(pair.serialize_der().try_into()?)?,
    );
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = vec![ALPN_ACME.into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn over_http(token: &str) -> Challenge {
        let key_authorization = format!("{token}.thumb");
        Challenge { kind: ChallengeKind::Http, name: "a.test".into(), key_authorization }
    }

    #[test]
    fn only_the_whole_token_of_an_open_challenge_is_answered() {
        let challenges = Challenges::default();
        let answer = |method: &str, token: &str| {
            let request = http::Request::builder().method(method).uri(format!("{PATH}{token}"));
            challenges.answer_http(&request.body(()).unwrap().into_parts().0)
        };
        challenges.set([over_http("abc"), over_http("")]);
        assert_eq!(answer("GET", "abc").unwrap(), "abc.thumb");
        for token in ["", "ab", "abcd", "abc/", "abc.thumb", "ABC"] {
            assert_eq!(answer("GET", token), None, "{token}");
        }
        assert_eq!(answer("POST", "abc"), None);
        challenges.set([]);
        assert_eq!(answer("GET", "abc"), None);
    }

    #[test]
    fn a_source_is_spared_a_few_connections_for_each_new_challenge_and_none_otherwise() {
        let challenges = Challenges::default();
        let spared = |source| (0..99).filter(|_| challenges.spare(Key::from_bits(source))).count();
        assert_eq!(spared(1), 0);
        challenges.set([over_http("a")]);
        assert_eq!([spared(1), spared(2)], [16, 16]);
        challenges.set([over_http("a")]);
        assert_eq!(spared(1), 0);
        challenges.set([over_http("a"), over_http("b")]);
        assert_eq!(spared(1), 16);
    }
}
