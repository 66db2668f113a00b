//! The 99th percentile of latency, at half of the most that the best peer serves.
//!
//! Requests are due at even intervals whatever the answers do, and each is timed from when it was
//! due. A proxy that stalls is then charged for all the requests that it holds up.

use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::Row;
use crate::Result;
use crate::client::{Answer, Clients, Lane};
use crate::configs::PATH;
use crate::contender::Entrant;
use crate::rounds::{Effort, interleave};
use crate::statistics::{median, quantile};
use crate::workload::Workload;

const FULL_LOAD_ROUNDS: u32 = 3;

/// Half the requests take as long at half the rate.
pub(super) fn effort(usual: Effort) -> Effort {
    Effort { requests: usual.requests / 2, ..usual }
}

pub(super) fn run(workload: Workload, entrants: &[Entrant], usual: Effort) -> Result<Row> {
    let connected = entrants.iter().map(|entrant| Ok((entrant, Clients::usual(&entrant.dialler)?)));
    let mut connected = connected.collect::<Result<Vec<_>>>()?;
    let rates = interleave(&mut connected, FULL_LOAD_ROUNDS, |(entrant, clients)| {
        let (requests, started) = (usual.requests, Instant::now());
        entrant.named(clients.send(requests, |_| PATH.into(), Answer::Reply))?;
        Ok(f64::from(requests) / started.elapsed().as_secs_f64())
    })?;
    let peers = entrants.iter().zip(&rates).filter(|(entrant, _)| entrant.contender.is_peer());
    let offered = peers.map(|(_, rates)| median(rates)).fold(0.0, f64::max) / 2.0;

    let Effort { rounds, requests } = effort(usual);
    let interval = Duration::from_secs_f64(1.0 / offered);
    let latencies = interleave(&mut connected, rounds, |(entrant, clients)| {
        entrant.named(clients.driver.run(offer(&mut clients.lanes, interval, requests)))
    })?;
    let tails = |rounds: &Vec<Vec<f64>>| rounds.iter().map(|all| quantile(all, 0.99)).collect();
    let mut row = Row::new(workload, entrants, latencies.iter().map(tails).collect());
    let pooled = |share| {
        let each = latencies.iter().map(|all| format!("{:.0}", quantile(&all.concat(), share)));
        each.collect::<Vec<_>>().join(", ")
    };
    let (medians, tails) = (pooled(0.5), pooled(0.99));
    row.note = Some(format!(
        "{offered:.0} requests a second. Over all rounds together, by column, the median is \
         {medians} and the p99 is {tails}."
    ));
    Ok(row)
}

/// Each request's latency in microseconds.
async fn offer(lanes: &mut [Lane], interval: Duration, requests: u32) -> Result<Vec<f64>> {
    let (mut free, mut busy) = (Vec::from_iter(lanes), FuturesUnordered::new());
    let (mut sent, mut latencies) = (0, Vec::with_capacity(requests as usize));
    let started = Instant::now();
    let (mut timer, mut ticks) = (metronome(interval)?, [0; 8]);
    while latencies.len() < requests as usize {
        let due = started + interval * (sent + 1);
        if let Some(lane) = free.pop_if(|_| sent < requests && due <= Instant::now()) {
            sent += 1;
            busy.push(async move {
                lane.exchange([PATH], Answer::Reply).await.map(|()| (due.elapsed(), lane))
            });
            continue;
        }
        tokio::select! {
            biased;
            Some(answered) = busy.next() => {
                let (latency, lane) = answered?;
                latencies.push(latency.as_secs_f64() * 1e6);
                free.push(lane);
            }
            ticked = timer.read(&mut ticks) => drop(ticked?),
        }
    }
    Ok(latencies)
}

/// Tokio's own timer counts in milliseconds, which is longer than the latencies.
fn metronome(interval: Duration) -> Result<Receiver> {
    let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
    let times = Itimerspec { it_interval: interval.try_into()?, it_value: interval.try_into()? };
    rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times)?;
    // It is no pipe, but reads like one, and tokio's wrapper for any descriptor is unsafe.
    Ok(Receiver::from_owned_fd_unchecked(timer)?)
}
