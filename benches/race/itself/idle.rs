//! The resident memory of a plain connection that has had one request and then rested.

use std::thread::sleep;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::Result;
use crate::client::{Answer, Clients};
use crate::configs::PATH;
use crate::contender::{Contender, Entrant};
use crate::dial::Protocol;
use crate::gauges::resident_bytes;
use crate::load::CONNECTIONS;
use crate::track::Track;
use crate::workload::{Work, Workload};

const BATCHES: u32 = 50;
const REST: Duration = Duration::from_secs(3);

pub(super) fn race(track: &Track, contenders: &[Contender]) -> Result<()> {
    println!("\n| Proxy | Bytes an idle connection | MB before | MB after |\n|---|--:|--:|--:|");
    let count = BATCHES * CONNECTIONS;
    for contender in contenders.iter().filter(|contender| contender.is_peer() || contender.paces())
    {
        let workload = Workload { protocol: Protocol::Plain, work: Work::Forwarded };
        let entrant = contender.start(track, workload)?;
        let [before, after] = entrant.named(measure(&entrant))?;
        let (name, each) = (&contender.name, (after - before) / f64::from(count));
        println!("| {name} | {each:.0} | {:.1} | {:.1} |", before / 1e6, after / 1e6);
    }
    println!(
        "\nThe growth of anonymous resident memory over {count} plain connections, {REST:?} after \
         each had one forwarded request, {CONNECTIONS} at a time. The kernel's memory is not in \
         it, nor what a proxy sets aside at its start, as nginx does for `worker_connections`."
    );
    Ok(())
}

/// Bytes before and after.
fn measure(entrant: &Entrant) -> Result<[f64; 2]> {
    // The first batch pays for the upstream's connections, and all else that is made only once.
    let mut clients = Clients::usual(&entrant.dialler)?;
    let ask = |clients: &mut Clients| {
        let asked = clients.lanes.iter_mut().map(|lane| lane.exchange([PATH], Answer::Reply));
        clients.driver.run(try_join_all(asked))
    };
    ask(&mut clients)?;
    let mut batches = vec![std::mem::take(&mut clients.lanes)];
    sleep(REST);
    let before = resident_bytes(entrant.server.id())?;
    for _ in 0..BATCHES {
        clients.add(&entrant.dialler, CONNECTIONS)?;
        ask(&mut clients)?;
        batches.push(std::mem::take(&mut clients.lanes));
    }
    sleep(REST);
    let after = resident_bytes(entrant.server.id())?;
    // A proxy that had closed them would have looked thrifty.
    for batch in batches {
        clients.lanes = batch;
        ask(&mut clients)?;
    }
    Ok([before as f64, after as f64])
}
