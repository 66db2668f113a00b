//! New TLS connections, each with one request.

use std::sync::Arc;

use futures_util::future::try_join_all;
use rustls::client::Resumption;
use rustls::{ClientConfig, HandshakeKind, NamedGroup};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Result;
use crate::client::{Answer, Driver, exchange};
use crate::configs::PATH;
use crate::contender::{Entrant, microseconds_of};
use crate::dial::Dialler;
use crate::rounds::{Effort, interleave};

pub(super) const AT_ONCE: u32 = 16;
/// So many small requests take about as long as one connection.
const WEIGHT: u32 = 30;

pub(super) fn connections(effort: Effort) -> u32 {
    effort.requests.div_ceil(WEIGHT).next_multiple_of(AT_ONCE)
}

/// CPU microseconds a connection, by entrant and round.
pub(super) fn run(entrants: &[Entrant], is_resumed: bool, effort: Effort) -> Result<Vec<Vec<f64>>> {
    let driver = Driver::new()?;
    let visit_all = |diallers: &[Dialler], each, kind| {
        let visitors = diallers.iter().map(|dialler| async move {
            for _ in 0..each {
                visit(dialler, kind).await?;
            }
            Ok(())
        });
        driver.run(try_join_all(visitors)).map(drop)
    };
    let mut visitors = Vec::new();
    for entrant in entrants {
        let diallers: Vec<_> = (0..AT_ONCE).map(|_| visitor(entrant, is_resumed)).collect();
        entrant.named(visit_all(&diallers, 1, HandshakeKind::Full))?;
        visitors.push((entrant, diallers));
    }
    let kind = if is_resumed { HandshakeKind::Resumed } else { HandshakeKind::Full };
    let count = connections(effort);
    interleave(&mut visitors, effort.rounds, |(entrant, diallers)| {
        let time =
            microseconds_of(entrant.server.id(), || visit_all(diallers, count / AT_ONCE, kind));
        Ok(entrant.named(time)? / f64::from(count))
    })
}

/// Each keeps its own tickets, as a ticket is used once.
fn visitor(entrant: &Entrant, is_resumed: bool) -> Dialler {
    let mut settings = ClientConfig::clone(&entrant.dialler.settings);
    settings.resumption = if is_resumed { Resumption::default() } else { Resumption::disabled() };
    Dialler { settings: Arc::new(settings), ..entrant.dialler.clone() }
}

async fn visit(dialler: &Dialler, kind: HandshakeKind) -> Result<()> {
    let mut stream = dialler.connect_tls().await?;
    exchange(&mut stream, &mut Vec::with_capacity(1024), [PATH], Answer::Reply).await?;

    let session = stream.get_ref().1;
    let group = session.negotiated_key_exchange_group().map(|group| group.name());
    // A server that made no ticket would have done less work than the others.
    let terms = (session.handshake_kind(), group, session.tls13_tickets_received() > 0);
    if terms != (Some(kind), Some(NamedGroup::X25519), true) {
        return Err(format!("a wrong handshake, key exchange or lack of tickets: {terms:?}").into());
    }
    // Waits for the server's close, however abrupt, so that its cost falls within the round.
    stream.shutdown().await?;
    stream.read_u8().await.ok();
    Ok(())
}
