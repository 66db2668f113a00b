//! The access log. A request only adds to its worker's buffer, which another thread writes out.

mod combined;
mod json;
mod text;
mod writer;

use std::ops::Range;

use http::request::Parts;

use super::Outcome;
use crate::config::AccessFormat;
use crate::gateway::clock;
use crate::limit::Nanos;
use crate::policy::{ConnectionInfo, Policy, Target};

pub(crate) use writer::{Output, dropped_lines, flush, reopen, switch_to};

/// What is known of a request by the time of its response's head.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a, 'p> {
    pub(super) policy: &'a Policy,
    pub(super) head: &'a Parts,
    pub(super) peer: &'a ConnectionInfo,
    pub(super) target: Option<&'a Target<'p, 'a>>,
    pub(super) arrived: Nanos,
    pub(super) outcome: Outcome,
    pub(super) limit: Option<usize>,
    /// In queues, once the limits have decided.
    pub(super) waited: Option<Nanos>,
}

impl Facts<'_, '_> {
    fn write_client(&self, out: &mut Vec<u8>) {
        let found = || self.policy.client_of(self.head, self.peer);
        match self.target.map_or_else(found, |target| target.request.client) {
            client if client == self.peer.address => {
                out.extend_from_slice(self.peer.text.as_bytes())
            }
            client => text::address(out, client),
        }
    }

    fn route(&self) -> Option<&str> {
        self.target.map(|target| &*target.route.name)
    }

    fn limit_name(&self) -> Option<&str> {
        self.limit.map(|id| &*self.policy.limits[id].limit.name)
    }

    fn protocol(&self) -> &'static str {
        match self.head.version {
            http::Version::HTTP_10 => "HTTP/1.0",
            http::Version::HTTP_2 => "HTTP/2.0",
            _ => "HTTP/1.1",
        }
    }
}

/// A line that lacks only the size and the duration. Dropping it logs it.
pub(crate) struct Line {
    format: AccessFormat,
    text: Vec<u8>,
    /// Where those two go.
    gap: usize,
    /// Where the outcome stands, which is after the gap.
    outcome: Range<usize>,
    arrived: Nanos,
    /// Of the response's body, so far.
    pub(crate) bytes: u64,
}

impl Line {
    pub(super) fn new(format: AccessFormat, facts: &Facts, status: u16) -> Self {
        let mut text = Vec::with_capacity(512);
        let (gap, outcome) = match format {
            AccessFormat::Json => json::write(&mut text, facts, status),
            AccessFormat::Combined => combined::write(&mut text, facts, status),
        };
        let outcome = outcome..outcome + facts.outcome.name().len();
        Self { format, text, gap, outcome, arrived: facts.arrived, bytes: 0 }
    }

    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        self.text.splice(self.outcome.clone(), outcome.name().bytes());
        self.outcome.end = self.outcome.start + outcome.name().len();
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        writer::append(|out| {
            let (before, after) = self.text.split_at(self.gap);
            out.extend_from_slice(before);
            text::number(out, self.bytes);
            if self.format == AccessFormat::Json {
                out.extend_from_slice(b",\"duration_ms\":");
                text::milliseconds(out, clock::now().saturating_sub(self.arrived));
            }
            out.extend_from_slice(after);
        });
    }
}
