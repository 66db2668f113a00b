//! A gateway that lives through all the rounds, with its clients.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::Command;

use super::setup::{Ports, Setup};
use crate::Result;
use crate::client::{Answer, Clients};
use crate::gauges::{admin_page, metric};
use crate::peers::SLUICEGATE_ARGUMENTS;
use crate::process::{self, Server};
use crate::track::Track;

pub(super) const PIPELINE: u32 = 64;
const WARM_UP_REQUESTS: u32 = 1024;

pub(super) struct Gateway<'a> {
    setup: &'a Setup,
    ports: Ports,
    /// Before the server, which would wait for them to leave.
    clients: Clients,
    pub(super) server: Server,
}

impl<'a> Gateway<'a> {
    /// `command` lacks only the gateway's arguments. Every key and route is used before it returns.
    pub(super) fn start(track: &Track, setup: &'a Setup, mut command: Command) -> Result<Self> {
        let (port, admin) = (process::free_port()?, process::free_port()?);
        let ports = Ports { gateway: port, admin, upstream: track.upstream.port };
        let (file, config) = (track.file(&format!("proxy-{port}.conf")), setup.config(ports));
        let server = Server::start(command.args(SLUICEGATE_ARGUMENTS), &file, &config, port)?;
        let clients = Clients::connect(&track.dialler(port, setup.protocol)?, setup.connections)?;
        let mut gateway = Self { setup, ports, clients, server };
        match setup.question {
            // The first one passes even a limit that refuses the rest.
            Some(_) => {
                gateway.clients.send(1, |it| setup.forwarded_path(it), Answer::Among(&[200]))?
            }
            // As many for one key as would fill every pipeline, so that buffers grow alike.
            None => gateway.send_direct(setup.keys.max(PIPELINE * setup.connections))?,
        }
        gateway.send_forwarded(setup.routes.max(WARM_UP_REQUESTS))?;
        Ok(gateway)
    }

    pub(super) fn send_forwarded(&mut self, requests: u32) -> Result<()> {
        self.clients.pipeline = 1;
        let status = self.setup.question.map(|question| [question.status]);
        let answer = status.as_ref().map_or(Answer::Reply, |status| Answer::Among(status));
        self.clients.send(requests, |number| self.setup.forwarded_path(number), answer)?;
        if self.setup.is_polled {
            admin_page(self.ports.admin, "/metrics")?;
            admin_page(self.ports.admin, "/api/v1/limits")?;
        }
        Ok(())
    }

    pub(super) fn send_direct(&mut self, requests: u32) -> Result<()> {
        self.clients.pipeline = PIPELINE;
        self.clients.send(requests, |number| self.setup.direct_path(number), Answer::Reply)
    }

    /// Stops it, and sees that it did the work that it was measured for.
    pub(super) fn finish(self, track: &Track) -> Result<()> {
        let Self { setup, ports, clients, server } = self;
        let sent = clients.sent;
        if setup.has_admin {
            let metrics = admin_page(ports.admin, "/metrics")?;
            expect("keys", metric(&metrics, "sluicegate_limit_keys{") as usize, setup.keys)?;
            let counted = metric(&metrics, "sluicegate_requests_total{");
            expect("requests in the metrics", counted as usize, sent)?;
            if setup.sample.is_some() {
                expect(
                    "dropped spans",
                    metric(&metrics, "sluicegate_spans_dropped_total") as usize,
                    0,
                )?;
                if metric(&metrics, "sluicegate_spans_exported_total") as usize == 0 {
                    return Err("no span has reached the collector".into());
                }
            }
            if setup.has_auth {
                let lookups = metric(&metrics, "sluicegate_auth_lookups_total{");
                expect("lookups", lookups as usize, sent)?;
                let calls = metric(&metrics, "sluicegate_auth_calls_total{");
                expect("calls to the auth service", calls as usize, setup.keys)?;
            }
        }
        if setup.has_ledger {
            let report = admin_page(ports.admin, "/api/v1/usage?from=2000-01-01&format=csv")?;
            let served =
                report.lines().filter_map(|row| row.split(',').nth(1)?.parse::<usize>().ok());
            expect("requests in the ledger", served.sum(), sent)?;
        }
        drop((clients, server));
        if setup.log_format.is_some() {
            let file = track.file(&ports.access_log());
            let lines = BufReader::new(File::open(&file)?).split(b'\n').count();
            fs::remove_file(file)?;
            expect("lines in the access log", lines, sent)?;
        }
        Ok(())
    }
}

fn expect(what: &str, found: usize, wanted: u32) -> Result<()> {
    if found == wanted as usize {
        return Ok(());
    }
    Err(format!("there are {found} {what}, not {wanted}").into())
}
