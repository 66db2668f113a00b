//! The cost of a refusal that is paced.
//!
//! Each waits for a second, so the usual count over the usual connections would take minutes.

use std::time::Instant;

use super::Cell;
use crate::Result;
use crate::client::{Answer, Clients};
use crate::configs::PATH;
use crate::contender::{Entrant, microseconds_of};
use crate::load::{CONNECTIONS, STREAMS};
use crate::rounds::Effort;

/// Requests in progress: as many as the other rounds have on HTTP/2.
pub(super) const AT_ONCE: u32 = CONNECTIONS * STREAMS;
const MOST_WAVES: u32 = 3;

pub(super) fn measure(entrant: &Entrant, effort: Effort) -> Result<Cell> {
    let mut clients = Clients::connect(&entrant.dialler, AT_ONCE)?;
    let mut wave = || clients.send(AT_ONCE, |_| PATH.into(), Answer::Refusal);
    // Pacing sets in during the first.
    wave()?;
    let (waves, started) = (effort.rounds.min(MOST_WAVES), Instant::now());
    let times = (0..waves)
        .map(|_| Ok(microseconds_of(entrant.server.id(), &mut wave)? / f64::from(AT_ONCE)));
    let times = times.collect::<Result<_>>()?;
    let rate = f64::from(waves * AT_ONCE) / started.elapsed().as_secs_f64();
    Ok(Cell { is_peer: false, times, paced_to: Some(rate) })
}
