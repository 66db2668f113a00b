//! What a running server says of itself, through /proc and its metrics.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::{Result, cpu};

/// Of a process and its children. Pages of files are left out: they are the program, not its data.
pub(crate) fn resident_bytes(process: u32) -> Result<u64> {
    let of = |id| -> Option<u64> {
        // The counters in `status` are cheaper, but lag by many pages.
        let text = fs::read_to_string(format!("/proc/{id}/smaps_rollup")).ok()?;
        let size = text.lines().find_map(|line| line.strip_prefix("Anonymous:"))?;
        size.split_whitespace().next()?.parse().ok()
    };
    let kibibytes = cpu::family(process)?.map(of).sum::<Option<u64>>();
    Ok(1024 * kibibytes.ok_or("one of its processes has ended")?)
}

/// The body of a page of the admin listener.
pub(crate) fn admin_page(port: u16, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.into()),
        _ => Err(format!("a wrong answer for {path}:\n{answer}").into()),
    }
}

/// The sum of the series whose name and labels start with `prefix`.
pub(crate) fn metric(metrics: &str, prefix: &str) -> f64 {
    let lines = metrics.lines().filter(|line| line.starts_with(prefix));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |a, b| a + b)
}
