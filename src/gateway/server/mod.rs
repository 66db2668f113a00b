//! The running gateway: listeners, workers and connections, reload and drain.
//!
//! The main thread accepts connections and does all the housekeeping. Each worker thread has a
//! runtime of its own, and a connection stays on one worker for life.

mod address_lists;
mod connection;
mod control;
mod download;
mod generation;
mod geo;
mod jwks;
mod listeners;
mod maintenance;
mod preface;
mod screening;
mod self_check;
mod socket;
mod socket_file;
mod systemd;
mod tunnel;
mod tunnel_writer;
mod upgrade;
mod watch;
mod worker;
mod workers;

use std::net::SocketAddr;

use crate::config::Origin;

#[cfg(any(test, fuzzing))]
pub(crate) use connection::fuzz_frames;
pub(crate) use control::run;
pub(crate) use generation::check;
#[cfg(any(test, fuzzing))]
pub(crate) use preface::fuzz as fuzz_preface;
pub(crate) use upgrade::ask_to_upgrade;

pub(crate) struct Options {
    pub(crate) origin: Origin,
    /// Reload when the file, or any file that it names, changes.
    pub(crate) watch: bool,
    /// For a configuration that a command made: the flag that sets each listener's address.
    pub(crate) address_flags: &'static [&'static str],
    /// Its command line can be run again, to take over from it.
    pub(crate) can_upgrade: bool,
    /// Called with the TCP listeners' addresses once they take connections.
    pub(crate) on_ready: fn(&[SocketAddr]),
}

/// Why the gateway did not start.
pub(crate) enum StartError {
    Mistakes(Box<crate::config::Report>),
    System(Box<dyn std::error::Error>),
    /// Another process of the gateway says why.
    Told,
}

impl From<std::io::Error> for StartError {
    fn from(error: std::io::Error) -> Self {
        Self::System(error.into())
    }
}
