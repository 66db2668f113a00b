//! The arguments that several commands take.

use http::{HeaderName, HeaderValue, Method};

pub(super) const DEFAULT_FILE: &str = "gateway.toml";

/// The exit status, as clap has it.
pub(super) const WRONG_ARGUMENTS: u8 = 2;

pub(super) fn parse_method(text: &str) -> Result<Method, &'static str> {
    text.to_uppercase().parse().map_err(|_| "write one method, such as POST")
}

pub(super) fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
}

pub(super) fn parse_address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    crate::config::parse_address(text)
        .ok_or("write an IP address and a port, such as 127.0.0.1:8080")
}
