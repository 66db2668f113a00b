//! The `--counts` table: the instructions, allocations and system calls of a small request.

use std::cell::Cell;
use std::path::Path;

use crate::callgrind::{self, Counts};
use crate::client::{Answer, Clients};
use crate::configs::{self, Job, PATH};
use crate::dial::Protocol;
use crate::load::{CONNECTIONS, STREAMS};
use crate::peers::SLUICEGATE_ARGUMENTS;
use crate::process::{self, Server};
use crate::track::Track;
use crate::workload::{Work, Workload};
use crate::{Options, Result};

/// So many that taking up the idle connections again hardly shows.
const REQUESTS: u32 = 20_000;

pub(crate) fn race(options: &Options) -> Result<()> {
    let mut workloads = Workload::all();
    workloads.retain(|it| matches!(it.work, Work::Forwarded | Work::Refused));
    let workloads = options.choose(workloads, Workload::to_string)?;
    process::check_programs(&["nginx", "valgrind"])?;
    let (track, requests) = (Track::new()?, options.requests.unwrap_or(REQUESTS));
    let program = process::absolute(&options.sluicegate)?;

    println!(
        "| Workload | Instructions | Allocations | System calls | Clock readings |\n|---|--:|--:|--:|--:|"
    );
    for workload in workloads {
        let counts = count(&track, &program, workload, requests);
        let Counts { instructions, allocations, system_calls, clock_readings } =
            counts.map_err(|error| format!("{workload}: {error}"))?;
        let title = workload.title();
        println!(
            "| {title} | {instructions:.0} | {allocations:.1} | {system_calls:.2} | {clock_readings:.1} |"
        );
    }
    println!(
        "\nFor each of {requests} requests, outside the kernel, with the settings of the race's first \
         Sluicegate column. Under callgrind the gateway is always behind, so one wait for the sockets \
         serves many requests."
    );
    Ok(())
}

fn count(track: &Track, program: &Path, workload: Workload, requests: u32) -> Result<Counts> {
    let job = Job { workload, port: process::free_port()?, upstream_port: track.upstream.port };
    let (file, config) = (track.file("counted.toml"), configs::sluicegate(&job, false));
    let mut command = callgrind::command(track, program);
    let server = Server::start(command.args(SLUICEGATE_ARGUMENTS), &file, &config, job.port)?;
    let lanes = CONNECTIONS * if workload.protocol == Protocol::Http2 { STREAMS } else { 1 };
    let mut clients = Clients::connect(&track.dialler(job.port, workload.protocol)?, lanes)?;
    let (id, passed) = (server.id(), Cell::new(0));
    let answer = if workload.is_refused() { Answer::Counted(&passed) } else { Answer::Reply };
    let mut send = |requests| clients.send(requests, |_| PATH.into(), answer);
    // This opens the connections to the upstream.
    send(4 * lanes)?;
    callgrind::watch(id, || send(requests))?;
    drop((clients, server));
    callgrind::read(track, id, requests)
}
