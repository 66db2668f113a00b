//! Certificates, and the TLS settings for listeners and upstreams.

mod certificates;
mod challenges;
mod client;
mod client_auth;
mod fingerprint;
mod listeners;
mod managed;
mod server;
mod verifier;

pub(crate) use certificates::Certificates;
pub(crate) use challenges::{Challenge, ChallengeKind, Challenges};
pub(crate) use client::Connector;
pub(crate) use client_auth::{Proof, Validity, read_cert};
pub(crate) use fingerprint::LARGEST_HELLO;
#[cfg(any(test, fuzzing))]
pub(crate) use fingerprint::fuzz::fuzz as fuzz_hello;
pub(crate) use listeners::{ListenerRules, Opening};
pub(crate) use managed::{CertificateState, CertificateStatus, Managed};
pub(crate) use server::{Acceptor, Acceptors, Greeting};

pub(crate) const ALPN_HTTP2: &[u8] = b"h2";
const ALPN_HTTP1: &[u8] = b"http/1.1";
