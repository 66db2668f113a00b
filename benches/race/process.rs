//! Finds, starts and stops other programs.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

/// Each program with its Debian package.
const PROGRAMS: [(&str, &str); 9] = [
    ("nginx", "nginx"),
    ("haproxy", "haproxy"),
    ("h2load", "nghttp2-client"),
    ("curl", "curl"),
    ("redis-server", "redis-server"),
    ("valgrind", "valgrind"),
    ("timeout", "coreutils"),
    ("taskset", "util-linux"),
    ("setpriv", "util-linux"),
];

/// Looks for these, and for the two that start every other.
pub(crate) fn check_programs(needed: &[&str]) -> Result<()> {
    let is_needed =
        |program| needed.contains(&program) || ["taskset", "setpriv"].contains(&program);
    let (programs, mut packages): (Vec<_>, Vec<_>) = PROGRAMS
        .into_iter()
        .filter(|(program, _)| is_needed(*program) && find(program).is_err())
        .unzip();
    if programs.is_empty() {
        return Ok(());
    }
    packages.dedup();
    let (programs, packages) = (programs.join(", "), packages.join(" "));
    Err(format!("missing: {programs}; on Debian, run `sudo apt-get install {packages}`").into())
}

/// Also looks where Debian keeps servers, which is off an ordinary user's `PATH`.
pub(crate) fn find(program: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(program)).find(|file| file.is_file());
    Ok(found.ok_or_else(|| format!("{program} is not installed"))?)
}

/// Servers run in another folder, where a relative path would mean something else.
pub(crate) fn absolute(program: &Path) -> Result<PathBuf> {
    Ok(program.canonicalize().map_err(|error| format!("{}: {error}", program.display()))?)
}

pub(crate) fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// A command that stays on a core, or on a list of them, and ends with this process even if that
/// is killed.
pub(crate) fn pinned(cores: impl Display, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "TERM", "taskset", "-c", &cores.to_string()]).arg(program);
    command.stdin(Stdio::null());
    command
}

/// Keeps the main thread on a core, or on a list of them.
pub(crate) fn pin_self(cores: impl Display) -> Result<()> {
    let arguments = [cores.to_string(), std::process::id().to_string()];
    output(Command::new("taskset").arg("-pc").args(arguments)).map(drop)
}

/// Runs a command to its end, and returns all that it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}:\n{text}", output.status).into());
    }
    Ok(text)
}

/// Stopped when dropped.
pub(crate) struct Server {
    pub(crate) child: Child,
    pub(crate) port: u16,
}

impl Server {
    /// Writes `config` to `file`, runs `command FILE` in its folder, and waits until it listens.
    pub(crate) fn start(
        command: &mut Command,
        file: &Path,
        config: &str,
        port: u16,
    ) -> Result<Self> {
        fs::write(file, config)?;
        let log_path = file.with_extension("log");
        let log = File::create(&log_path)?;
        let folder = file.parent().ok_or("the configuration has no folder")?;
        // A state file would carry one round's counts into the next.
        let state = folder.join(format!("state-{:x}", fastrand::u64(..)));
        command.arg(file).current_dir(folder).env("STATE_DIRECTORY", state);
        let child = command.stdout(log.try_clone()?).stderr(log).spawn()?;

        let mut server = Self { child, port };
        let listens = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok();
        // Under valgrind, or with thousands of routes, a start takes longer than one wait.
        if !(0..12).any(|_| wait_until(|| server.has_ended() || listens())) || server.has_ended() {
            return Err(format!("it did not start:\n{}", fs::read_to_string(log_path)?).into());
        }
        Ok(server)
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.has_ended() {
            return;
        }
        // Killed outright, nginx would leave its worker behind.
        kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
        if !wait_until(|| self.has_ended()) {
            self.child.kill().ok();
            self.child.wait().ok();
        }
    }
}

/// False if it gave up.
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
