//! Sends requests to a proxy on loopback with h2load, and checks its answers.

use std::time::Instant;

use crate::contender::microseconds_of;
use crate::dial::Protocol;
use crate::peers::IDENTITY;
use crate::process::Server;
use crate::rounds::Effort;
use crate::track::Track;
use crate::workload::{Work, Workload};
use crate::{Result, configs, process};

pub(crate) const CONNECTIONS: u32 = 64;
/// Requests in progress on each HTTP/2 connection.
pub(crate) const STREAMS: u32 = 8;
/// The only one offered, so that no proxy can prefer another.
pub(crate) const CIPHER: &str = "TLS_AES_128_GCM_SHA256";
/// Large responses go over fewer connections, with fewer streams on each.
pub(crate) const LARGE_SHAPE: (u32, u32) = (16, 2);
/// So many small requests take about as long as one large one.
pub(crate) const LARGE_WEIGHT: u32 = 60;
const TIME_LIMIT: &str = "120s";

/// h2load connects anew for each round, so the same requests go into fewer and longer ones.
pub(crate) fn effort(usual: Effort) -> Effort {
    Effort { rounds: usual.rounds.div_ceil(3), requests: 3 * usual.requests }
}

pub(crate) struct Load<'a> {
    pub(crate) track: &'a Track,
    pub(crate) workload: Workload,
    /// A time before the proxy's first request.
    pub(crate) started: Instant,
}

impl Load<'_> {
    fn url(&self, port: u16, path: &str) -> String {
        let scheme = if self.workload.uses_tls() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{port}{path}")
    }

    /// Reads one answer in full, and sees that it leaves the connection open. The request before
    /// it uses up the allowance of a workload that is to be refused.
    pub(crate) fn check_sample(&self, port: u16) -> Result<()> {
        let version = if self.workload.protocol == Protocol::Http2 { "2" } else { "1.1" };
        let mut curl = process::pinned(self.track.load_core, "curl");
        curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "10"]);
        curl.arg(format!("--http{version}")).arg("--cacert");
        curl.arg(self.track.file(IDENTITY));
        curl.args(["--write-out", "\t%{http_code} %{http_version} %{num_connects}\t"]);
        let output = process::output(curl.args([&self.url(port, configs::PATH); 3]))?;

        let is_right = match output.split('\t').collect::<Vec<_>>()[..] {
            [first, _, body, facts, _, next, _] if first == configs::REPLY => {
                let (status, has_body) = match self.workload.is_refused() {
                    true => (429, body.contains("Too Many Requests")),
                    false => (200, body == configs::REPLY),
                };
                has_body && facts == format!("{status} {version} 0") && next == facts
            }
            _ => false,
        };
        if is_right { Ok(()) } else { Err(format!("wrong answers to curl:\n{output}").into()) }
    }

    /// CPU microseconds a request, over `requests` small ones or their worth in large ones.
    pub(crate) fn cost(&self, proxy: &Server, requests: u32) -> Result<f64> {
        let (requests, shape) = match self.workload.work {
            Work::Large => (requests.div_ceil(LARGE_WEIGHT), LARGE_SHAPE),
            _ => (requests, (CONNECTIONS, STREAMS)),
        };
        let cost_of =
            |more| microseconds_of(proxy.id(), || self.send(proxy.port, shape.0 + more, shape));
        // Handshakes differ far more between TLS libraries than requests do, so they are taken out.
        let connecting = cost_of(0)?;
        Ok((cost_of(requests)? - connecting) / f64::from(requests))
    }

    /// Fails unless every answer is of the right class, and every reply of the right size.
    fn send(&self, port: u16, requests: u32, (connections, streams): (u32, u32)) -> Result<()> {
        let (path, size) = match self.workload.work {
            Work::Large => (format!("/{}", configs::LARGE_FILE), configs::LARGE_BYTES),
            _ => (configs::PATH.into(), configs::REPLY.len()),
        };
        let mut h2load = process::pinned(self.track.load_core, "timeout");
        h2load.args(["--foreground", TIME_LIMIT, "h2load", "--tls13-ciphers", CIPHER]);
        h2load.args([format!("--requests={requests}"), format!("--clients={connections}")]);
        let (flag, protocol) = match self.workload.protocol {
            Protocol::Http2 => (format!("--max-concurrent-streams={streams}"), "h2"),
            Protocol::Plain | Protocol::Tls => ("--h1".into(), "http/1.1"),
        };
        let output = process::output(h2load.arg(flag).arg(self.url(port, &path)))?;

        let stated = |label: &str| output.lines().find_map(|line| line.strip_prefix(label));
        let count = |class: &str| -> Option<u32> {
            let mut counts = stated("status codes: ")?.split(", ");
            counts.find_map(|count| count.strip_suffix(class))?.parse().ok()
        };
        let (passed, refused) = (count(" 2xx").unwrap_or(0), count(" 4xx").unwrap_or(0));
        let has_right_answers = match self.workload.is_refused() {
            true => {
                let minutes = self.started.elapsed().as_secs() / 60;
                passed + refused == requests && u64::from(passed) <= minutes
            }
            false => {
                let bodies = format!("({}) data", requests as usize * size);
                passed == requests
                    && count_succeeded(&output) == Some(requests)
                    && stated("traffic: ").is_some_and(|traffic| traffic.ends_with(&bodies))
            }
        };
        let has_right_terms = stated("Application protocol: ") == Some(protocol)
            && (!self.workload.uses_tls() || stated("Cipher: ") == Some(CIPHER));
        if !(has_right_answers && has_right_terms) {
            return Err(format!("wrong status, size, protocol or cipher:\n{output}").into());
        }
        Ok(())
    }
}

/// h2load counts a status when it sees the head, and a success only once the body is whole.
fn count_succeeded(output: &str) -> Option<u32> {
    output.split_once(" succeeded")?.0.rsplit(' ').next()?.parse().ok()
}
