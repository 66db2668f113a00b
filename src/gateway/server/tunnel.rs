//! Carries an upgraded connection, such as a WebSocket, in both directions.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use super::socket::Traffic;
use super::tunnel_writer::TunnelWriter;
use crate::config;
use crate::gateway::proxy::{TunnelThrottles, Upgraded};
use crate::http::{Deadline, Throttles};

/// `early` is what the client sent right behind its request.
pub(super) async fn carry(
    client: impl AsyncRead + AsyncWrite + Unpin,
    early: Bytes,
    Upgraded { tunnel, throttles, request }: &mut Upgraded,
    traffic: &Traffic,
    settings: &config::Server,
) {
    let TunnelThrottles { messages, upload, download } = std::mem::take(throttles);
    let mut server = TunnelWriter::new(&mut tunnel.stream, messages, upload);
    let mut client = TunnelWriter::new(client, Throttles::default(), download);
    let mut copying = pin!(async {
        server.write_all(&early).await?;
        server.flush().await?;
        client.write_all(&tunnel.early).await?;
        client.flush().await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        io::Result::Ok(())
    });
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
        let patience = if is_stuck { settings.body_timeout } else { settings.tunnel_timeout };
        deadline.poll(context, last_moved + patience.min(settings.tunnel_timeout))
    })
    .await;
}
