//! The sockets that systemd has opened for the gateway.

use std::io;

use listenfd::ListenFd;
use socket2::Socket;

use super::listeners::Bound;

pub(super) fn sockets() -> io::Result<Vec<Bound>> {
    let mut passed = ListenFd::from_env();
    let numbers = 0..passed.len();
    let take = |number| {
        let socket = match passed.take_tcp_listener(number) {
            Ok(listener) => listener.map(Socket::from),
            Err(_) => passed.take_unix_listener(number).ok().flatten().map(Socket::from),
        };
        // With `Accept=yes` it is a connection, which has a peer.
        let socket = socket.filter(|socket| socket.peer_addr().is_err()).ok_or_else(|| {
            io::Error::other("a socket from systemd needs `ListenStream` and `Accept=no`")
        })?;
        Bound::from_systemd(socket)
    };
    numbers.map(take).collect()
}
