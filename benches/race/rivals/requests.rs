//! Small requests, over connections that stay open through all the rounds.

use std::cell::Cell;
use std::time::Instant;

use crate::Result;
use crate::client::{Answer, Clients};
use crate::configs::PATH;
use crate::contender::{Entrant, microseconds_of};
use crate::dial::Protocol;
use crate::load::{CONNECTIONS, STREAMS};
use crate::rounds::{Effort, interleave};
use crate::workload::Workload;

/// CPU microseconds a request, by entrant and round. `started` is before any entrant's first.
pub(super) fn run(
    workload: Workload,
    entrants: &[Entrant],
    effort: Effort,
    started: Instant,
) -> Result<Vec<Vec<f64>>> {
    let lanes = CONNECTIONS * if workload.protocol == Protocol::Http2 { STREAMS } else { 1 };
    let mut connected = Vec::new();
    for entrant in entrants {
        let clients = entrant.named(Clients::connect(&entrant.dialler, lanes))?;
        connected.push((entrant, clients, Cell::new(0)));
    }
    let mut rounds = |count| {
        interleave(&mut connected, count, |(entrant, clients, passed)| {
            let answer =
                if workload.is_refused() { Answer::Counted(passed) } else { Answer::Reply };
            let send = || clients.send(effort.requests, |_| PATH.into(), answer);
            let time = entrant.named(microseconds_of(entrant.server.id(), send))?;
            if passed.get() > started.elapsed().as_secs() / 60 {
                return entrant.named(Err("it allowed more than one request a minute".into()));
            }
            Ok(time / f64::from(effort.requests))
        })
    };
    // The first only warms up.
    rounds(1)?;
    rounds(effort.rounds)
}
