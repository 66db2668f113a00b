//! Redis's memory for a live key of each algorithm.
//!
//! A concurrency key lives only while its request does. So the upstream here never answers, and
//! each request passes many limits, which makes many keys from few connections.

use std::net::{Ipv4Addr, TcpListener, TcpStream};

use super::gateway::Bench;
use super::traffic::path;
use crate::client::write_request;
use crate::{Result, process};

const LIMITS: u32 = 100;
const REQUESTS: u32 = 100;
pub(super) const KEYS: u32 = LIMITS * REQUESTS;

/// Slow enough that no key expires during the measurement.
const RATE: &str = "rate = \"10/day\"";
const ALGORITHMS: [(&str, &str); 6] = [
    ("token_bucket", RATE),
    ("leaky_bucket", RATE),
    ("fixed_window", RATE),
    ("sliding_log", RATE),
    ("sliding_counter", RATE),
    ("concurrency", "max = 10"),
];

/// Bytes a key, by the algorithm's name.
pub(super) fn of_each_algorithm(bench: &Bench) -> Result<Vec<(&'static str, f64)>> {
    let measured = ALGORITHMS.into_iter().map(|(algorithm, quota)| {
        let bytes = measure(bench, algorithm, quota);
        Ok((algorithm, bytes.map_err(|error| format!("memory of {algorithm}: {error}"))?))
    });
    measured.collect()
}

fn measure(bench: &Bench, algorithm: &str, quota: &str) -> Result<f64> {
    let upstream = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    upstream.set_nonblocking(true)?;
    let rules = rules(algorithm, quota, upstream.local_addr()?.port());
    bench.with_gateway(true, &rules, |gateway| {
        // One at a time, so that Redis's buffers stay small.
        let begin_request = |key| -> Result<_> {
            let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, gateway.port))?;
            write_request(&mut client, &path(key))?;
            let mut forwarded = None;
            process::wait_until(|| {
                forwarded = upstream.accept().ok();
                forwarded.is_some()
            });
            Ok((client, forwarded.ok_or("a request was not forwarded")?))
        };
        // The first pays for what Redis allocates only once.
        let _first = begin_request(0)?;
        let before = bench.store.bytes_used()?;
        let _others = (1..=REQUESTS).map(begin_request).collect::<Result<Vec<_>>>()?;
        let after = bench.store.bytes_used()?;

        let (found, made) = (bench.store.count_keys("*:limit*")?, LIMITS + KEYS);
        if found != made as usize {
            return Err(format!("Redis has {found} keys, not {made}").into());
        }
        Ok(after.saturating_sub(before) as f64 / f64::from(KEYS))
    })
}

fn rules(algorithm: &str, quota: &str, upstream_port: u16) -> String {
    let names: Vec<_> = (0..LIMITS).map(|number| format!("limit{number:02}")).collect();
    let limit = |name| {
        format!("[limits.{name}]\nalgorithm = \"{algorithm}\"\nkey = \"query:k\"\n{quota}\n")
    };
    let limits: String = names.iter().map(limit).collect();
    format!(
        r#"
{limits}
[[routes]]
path = "/"
upstream = "http://127.0.0.1:{upstream_port}"
limits = {names:?}
"#
    )
}
