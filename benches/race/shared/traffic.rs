//! The requests of each pattern.

use super::row::Pattern;
use crate::client::{Answer, Clients};
use crate::dial::Protocol;
use crate::track::Track;
use crate::{Result, configs};

pub(super) const MANY_KEYS: u32 = 10_000;

pub(super) struct Traffic {
    clients: Clients,
    pattern: Pattern,
}

impl Traffic {
    /// Also sends a first request alone, which uses up a flood's allowance.
    pub(super) fn connect(track: &Track, port: u16, pattern: Pattern) -> Result<Self> {
        let mut clients = Clients::usual(&track.dialler(port, Protocol::Plain)?)?;
        clients.send(1, path, Answer::Reply)?;
        Ok(Self { clients, pattern })
    }

    pub(super) fn send(&mut self, requests: u32) -> Result<()> {
        let (keys, answer) = match self.pattern {
            Pattern::HotKey => (1, Answer::Reply),
            Pattern::ManyKeys => (MANY_KEYS, Answer::Reply),
            Pattern::Flood => (1, Answer::Refusal),
        };
        self.clients.send(requests, |number| path(number % keys), answer)
    }
}

pub(super) fn path(key: u32) -> String {
    format!("{}?k={key:05}", configs::PATH)
}
