//! Decides on a new connection from its address alone, before any TLS.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};

use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::{Action, ConnectionRefusal, Shield};
use crate::gateway::tls::{Acceptor, Challenges};
use crate::limit::Key;
use crate::policy::Dialect;

/// How the connections of one listener begin.
pub(super) struct ListenerConfig {
    pub(super) id: Key,
    pub(super) tls: Option<Acceptor>,
    pub(super) proxy_protocol: bool,
    pub(super) port: u16,
    pub(super) dialect: Option<Dialect>,
}

/// What the shield knows the client by, which is nothing for a trusted proxy.
pub(super) fn screen(
    shield: &Shield,
    snapshot: &Snapshot,
    address: IpAddr,
    listener_config: &ListenerConfig,
) -> Result<Option<Key>, ConnectionRefusal> {
    let (address, is_tls) = (address.to_canonical(), listener_config.tls.is_some());
    if snapshot.policy.trust.proxies.contains(address) {
        return Ok(None);
    }
    let source = shield.source(address, &snapshot.server);
    let screened = if snapshot.bars(address, is_tls) {
        Err(Action::Banned.into())
    } else {
        shield.screen(source, is_tls, &snapshot.server)
    };
    match screened {
        Err(refusal) if !may_be_challenge(shield, snapshot, source) => Err(refusal),
        _ => Ok(Some(source)),
    }
}

/// Any other request on such a connection still meets the bans and limits.
fn may_be_challenge(shield: &Shield, snapshot: &Snapshot, source: Key) -> bool {
    let usual = snapshot.server.shield.connections_per_ip.unwrap_or(0);
    snapshot.managed.challenges.spare(source)
        && shield.connections_of(source) < usual + Challenges::SPARED_CONNECTIONS
}

/// Says why where that is cheap. A TLS handshake is not.
pub(super) fn refuse(
    mut stream: &TcpStream,
    ConnectionRefusal { cause, retry_after }: ConnectionRefusal,
    shield: &Shield,
    listener_config: &ListenerConfig,
) {
    shield.note(cause);
    let (status, reason) = match cause {
        _ if listener_config.tls.is_some() => return,
        Action::MaxConnections | Action::BufferShare => (503, "Service Unavailable"),
        Action::ConnectionsPerIp | Action::ConnectionRate => (429, "Too Many Requests"),
        _ => return,
    };
    if stream.set_nonblocking(true).is_err() {
        return;
    }
    let body = format!(r#"{{"error":"{reason}","retry_after":{retry_after}}}"#);
    let response = format!(
        "HTTP/1.1 {status} {reason}\r\ncontent-type: application/json\r\ncache-control: no-store\r\n\
         retry-after: {retry_after}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(response.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write)).ok();
    // Closing with the request unread would send a reset after the response.
    std::io::copy(&mut stream.take(8192), &mut std::io::sink()).ok();
}
