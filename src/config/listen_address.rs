//! Where a listener listens.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::reader::Value;

/// The serialised form is part of the upgrade's protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl ListenAddress {
    pub(crate) fn tcp(&self) -> Option<SocketAddr> {
        if let Self::Tcp(address) = self { Some(*address) } else { None }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        if let Self::Unix(path) = self { Some(path) } else { None }
    }

    /// It is 0 for a Unix socket.
    pub(crate) fn port(&self) -> u16 {
        self.tcp().map_or(0, |address| address.port())
    }

    /// False where the system chooses the port.
    pub(crate) fn is_fixed(&self) -> bool {
        self.tcp().is_none_or(|address| address.port() != 0)
    }

    /// The same however a path is spelled, and from whatever folder the file was named.
    pub(crate) fn absolute(&self) -> Self {
        let path = self.path().and_then(|path| std::path::absolute(path).ok());
        path.map_or_else(|| self.clone(), Self::Unix)
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
        }
    }
}

pub(super) fn read(value: Value) -> Option<ListenAddress> {
    let help =
        "write an IP address and a port, such as `0.0.0.0:8080` or `[::]:8080`, or `unix:PATH`";
    let address =
        value.parsed("an address to listen on", help, |text| match text.split_once(':') {
            Some((kind, path)) if kind.eq_ignore_ascii_case("unix") => {
                let path = Some(path.trim()).filter(|path| !path.is_empty())?;
                Some(ListenAddress::Unix(value.beside(path)))
            }
            _ => parse_address(text).map(ListenAddress::Tcp),
        })?;
    // A command that serves nothing may read the file from any folder.
    if let Some(path) = address.path().filter(|_| !value.report().is_for_advice())
        && let Err(error) = net::SocketAddr::from_pathname(path)
    {
        let cause = format!("a socket cannot be at {}: {error}", path.display());
        return value.reject(cause, "use a path of at most 100 bytes, such as one under `/run`");
    }
    Some(address)
}

/// Also takes `:PORT` for every IPv4 address, and `localhost:PORT`.
pub(crate) fn parse_address(text: &str) -> Option<SocketAddr> {
    match text.to_lowercase().rsplit_once(':')? {
        ("", port) => Some((Ipv4Addr::UNSPECIFIED, port.parse().ok()?).into()),
        ("localhost", port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        _ => text.parse().ok(),
    }
}
