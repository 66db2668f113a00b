//! The signals that the gateway acts on.
//!
//! A supervisor, a container or a shell knows only the process that it started. So after an upgrade
//! that first process stays. It passes its signals down a line to whichever process serves, and it
//! ends when that one does, with the same status.

use std::future::pending;
use std::io::{self, Write};
use std::os::fd::{AsFd, IntoRawFd, OwnedFd};

use rustix::process::{WaitOptions, wait};
use sd_notify::NotifyState;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::warn;

use crate::gateway::server::upgrade::Request;
use crate::gateway::telemetry::access;

/// What the last process says before it ends, if all went well.
const STOPPED_CLEANLY: &[u8] = b"stopped";

pub(super) struct Signals {
    hang_up: Signal,
    reopen: Signal,
    upgrade: Signal,
    terminate: Signal,
    interrupt: Signal,
    line: Line,
    /// How many signals to stop have come directly, and how many down the line.
    stops: [u32; 2],
    /// They wait for a reload or an upgrade to end.
    pub(super) put_off: Vec<Request>,
}

enum Line {
    /// This is the first process, and it serves. It has its end once an upgrade has been tried.
    Unused(Option<UnixStream>),
    ToServing(UnixStream),
    FromFirst(UnixStream),
    /// A later process has it, or the first is gone.
    Closed,
}

impl Signals {
    pub(super) fn ask_for() -> io::Result<Self> {
        // With a handler, which stays, a write past `ulimit -f` fails and kills nothing.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            reopen: signal(SignalKind::user_defined1())?,
            upgrade: signal(SignalKind::user_defined2())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            line: Line::Unused(None),
            stops: [0; 2],
            put_off: Vec::new(),
        })
    }

    pub(super) async fn next(&mut self, is_busy: bool) -> Request {
        loop {
            if !is_busy && !self.put_off.is_empty() {
                return self.put_off.remove(0);
            }
            match self.receive().await {
                request @ (Request::Reload | Request::Upgrade) if is_busy => {
                    self.put_off.extend((!self.put_off.contains(&request)).then_some(request));
                }
                request => return request,
            }
        }
    }

    /// Waits for the next signal to stop.
    pub(super) async fn stop(&mut self) {
        loop {
            match self.receive().await {
                Request::Stop => return,
                Request::Reopen | Request::Reload => access::reopen(),
                Request::Upgrade => {}
            }
        }
    }

    async fn receive(&mut self) -> Request {
        loop {
            let (request, is_passed_on) = tokio::select! {
                _ = self.hang_up.recv() => (Request::Reload, false),
                _ = self.reopen.recv() => (Request::Reopen, false),
                _ = self.upgrade.recv() => (Request::Upgrade, false),
                _ = self.terminate.recv() => (Request::Stop, false),
                _ = self.interrupt.recv() => (Request::Stop, false),
                request = self.line.read() => (request, true),
            };
            if let Line::ToServing(line) = &self.line {
                socket2::SockRef::from(line).send(&[request as u8]).ok();
            }
            if request != Request::Stop {
                return request;
            }
            // A terminal signals every process of a job, and that must count as one signal.
            let [direct, passed_on] = self.stops;
            self.stops[usize::from(is_passed_on)] += 1;
            if self.stops[0].max(self.stops[1]) > direct.max(passed_on) {
                return request;
            }
        }
    }

    /// The end of the line that a successor is to read.
    pub(super) fn line_for_successor(&mut self) -> io::Result<OwnedFd> {
        if let Line::FromFirst(line) = &self.line {
            return line.as_fd().try_clone_to_owned();
        }
        let (ours, theirs) = UnixStream::pair()?;
        self.line = Line::Unused(Some(ours));
        theirs.into_std().map(OwnedFd::from)
    }

    pub(super) fn took_over(&mut self, line: UnixStream, put_off: Vec<Request>) {
        (self.line, self.put_off) = (Line::FromFirst(line), put_off);
    }

    pub(super) fn handed_over(&mut self) {
        self.line = match std::mem::replace(&mut self.line, Line::Closed) {
            Line::Unused(Some(line)) => Line::ToServing(line),
            _ => Line::Closed,
        };
    }

    /// For a process whose work is over. The first one waits here for the last, and says whether
    /// that stopped cleanly.
    pub(super) async fn finish(mut self, is_clean: bool) -> io::Result<bool> {
        let line = match std::mem::replace(&mut self.line, Line::Closed) {
            Line::ToServing(line) => line.into_std()?,
            Line::FromFirst(line) => {
                let mut line = line.into_std()?;
                line.write_all(if is_clean { STOPPED_CLEANLY } else { b"" }).ok();
                // It closes only as the process ends, with the logs written.
                let _ = line.into_raw_fd();
                return Ok(true);
            }
            Line::Unused(_) | Line::Closed => return Ok(true),
        };
        self.line = Line::ToServing(UnixStream::from_std(line.try_clone()?)?);
        let (mut line, mut said) = (UnixStream::from_std(line)?.take(64), Vec::new());
        let mut children = signal(SignalKind::child())?;
        loop {
            // As process 1 of a container, it becomes the parent of each later gateway.
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
            if self.stops != [0; 2] {
                notify(NotifyState::Stopping);
            }
            tokio::select! {
                _ = line.read_to_end(&mut said) => return Ok(said == STOPPED_CLEANLY),
                _ = self.receive() => {}
                _ = children.recv() => {}
            }
        }
    }
}

impl Line {
    async fn read(&mut self) -> Request {
        let Self::FromFirst(line) = self else { return pending().await };
        let Ok(byte) = line.read_u8().await else {
            // Its supervisor takes the gateway for dead, and is about to start another.
            warn!("the first process is gone");
            *self = Self::Closed;
            return Request::Stop;
        };
        let known = [Request::Reload, Request::Upgrade, Request::Stop];
        known.into_iter().find(|request| *request as u8 == byte).unwrap_or(Request::Reopen)
    }
}

pub(super) fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot reach systemd: {error}");
    }
}
