//! The private copy as a child process: both ends of the pipes between it and the drill.

use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::copy::{self, Orders};
use crate::config::Origin;

const START_WITHIN: Duration = Duration::from_secs(20);
const LONGEST_LINE: u64 = 64 * 1024;

/// Ended when dropped. If the drill is killed instead, the child sees its input close.
pub(super) struct Child {
    process: process::Child,
    pub(super) port: u16,
}

impl Child {
    pub(super) fn start(file: &Path, orders: &Orders) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["drill", "--be-the-copy", "--config"]).arg(file).env_remove("NOTIFY_SOCKET");
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut child = Self { process, port: 0 };

        let failed = || io::Error::other("the private copy of the gateway did not start");
        let input = child.process.stdin.as_mut().ok_or_else(failed)?;
        writeln!(input, "{}", serde_json::to_string(orders)?)?;
        let output = child.process.stdout.take().ok_or_else(failed)?;
        let (sender, announced) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(read_line(BufReader::new(output))))?;
        let line = announced.recv_timeout(START_WITHIN).map_err(|_| failed())??;
        child.port = line.trim().parse().map_err(|_| failed())?;
        Ok(child)
    }

    pub(super) fn check(&mut self) -> io::Result<()> {
        let ended = |status| format!("the private copy of the gateway ended early, with {status}");
        self.process.try_wait()?.map_or(Ok(()), |status| Err(io::Error::other(ended(status))))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// In the child: what to serve. The process ends when its input closes.
pub(crate) fn await_orders(file: PathBuf) -> io::Result<Origin> {
    let orders: Orders = serde_json::from_str(&read_line(io::stdin().lock())?)?;
    thread::Builder::new().spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        process::exit(0)
    })?;
    Ok(Origin::Adapted(file, Arc::new(move |config| copy::adapt(config, &orders))))
}

/// In the child: tells the drill where it listens.
pub(crate) fn announce(addresses: &[SocketAddr]) {
    writeln!(io::stdout(), "{}", addresses.first().map_or(0, SocketAddr::port)).ok();
}

fn read_line(reader: impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    reader.take(LONGEST_LINE).read_line(&mut line)?;
    Ok(line)
}
