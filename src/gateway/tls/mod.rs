//! Certificates, and the TLS settings for listeners and upstreams.

mod certificates;
mod client;
mod server;
mod verifier;

pub(crate) use certificates::Certificates;
pub(crate) use client::Connector;
pub(crate) use server::{Acceptor, Acceptors};

pub(crate) const ALPN_HTTP2: &[u8] = b"h2";
const ALPN_HTTP1: &[u8] = b"http/1.1";
