//! Carries an upgraded connection, such as a WebSocket, in both directions.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::future::{poll_immediate, try_join};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::Instant;

use super::socket::Traffic;
use super::tunnel_writer::TunnelWriter;
use crate::config;
use crate::gateway::proxy::{TunnelThrottles, Upgraded};
use crate::gateway::shield::Account;
use crate::http::{Deadline, Holder, Throttles};

/// For each direction. The larger is only for as long as there is always more to read.
const IDLE_BUFFER: usize = 8 * 1024;
const BUSY_BUFFER: usize = 128 * 1024;

/// `early` is what the client sent right behind its request.
pub(super) async fn carry(
    client: impl AsyncRead + AsyncWrite + Unpin,
    early: Bytes,
    Upgraded { tunnel, throttles, request }: &mut Upgraded,
    (traffic, account): (&Traffic, &Rc<Account>),
    settings: &config::Server,
) {
    let TunnelThrottles { messages, upload, download } = std::mem::take(throttles);
    let (from_client, to_client) = split(client);
    let (from_server, to_server) = split(&mut tunnel.stream);
    let to_server = TunnelWriter::new(to_server, messages, upload);
    let to_client = TunnelWriter::new(to_client, Throttles::default(), download);
    let mut copying = pin!(try_join(
        copy(early.chain(from_client), to_server, account),
        copy(tunnel.early.chain(from_server), to_client, account),
    ));
    let (mut last_moved, mut deadline) = (Instant::now(), Deadline::default());
    let mut was_half_closed = false;
    poll_fn(|context| {
        if copying.as_mut().poll(context).is_ready() {
            return Poll::Ready(());
        }
        request.note_progress();
        let is_half_closed = traffic.is_half_closed.get();
        let has_just_closed =
            std::mem::replace(&mut was_half_closed, is_half_closed) != is_half_closed;
        if (traffic.bytes_read.take() > 0) | traffic.has_written.take() | has_just_closed {
            last_moved = Instant::now();
        }
        // Silence is normal for a tunnel, but not a side that has closed or does not read.
        let is_stuck = is_half_closed || traffic.is_blocked.get();
        let patience = if is_stuck { settings.send_timeout } else { settings.tunnel_timeout };
        deadline.poll(context, last_moved + patience.min(settings.tunnel_timeout))
    })
    .await;
}

/// tokio's own has one size of buffer, which is either slow or too much for an idle tunnel.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    account: &Rc<Account>,
) -> io::Result<()> {
    let (mut buffer, mut buffered) = (Vec::with_capacity(IDLE_BUFFER), None);
    loop {
        buffer.clear();
        if poll_immediate(from.read_buf(&mut buffer)).await.transpose()?.is_none() {
            to.flush().await?;
            if buffered.take().is_some() {
                buffer = Vec::with_capacity(IDLE_BUFFER);
            }
            from.read_buf(&mut buffer).await?;
        }
        if buffer.is_empty() {
            return to.shutdown().await;
        }
        to.write_all(&buffer).await?;
        if buffered.is_none() && buffer.len() == IDLE_BUFFER && !account.is_over_share() {
            (buffer, buffered) =
                (Vec::with_capacity(BUSY_BUFFER), Some(account.buffer(BUSY_BUFFER)));
        }
    }
}
