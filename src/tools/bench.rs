//! What the benchmarks measure, without the network around it. Not a stable interface.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::Waker;

use http::request::Parts;

use crate::config::{Origin, Report};
use crate::limit::{Claim, Memory, Reservation, Step};
use crate::policy::{ConnectionInfo, Policy, Scheme};

/// A configuration's routes and limits.
pub struct Gateway {
    policy: Policy,
    peer: ConnectionInfo,
}

impl Gateway {
    /// Reads the text of a configuration file. The error is the report of its mistakes.
    pub fn new(text: String) -> Result<Self, String> {
        let report = Report::default();
        let config = Origin::Text { name: "the benchmark", text }.load(&report);
        let config = config.filter(|_| !report.has_mistakes());
        let mut policy = config.ok_or_else(|| report.render(false))?.policy;
        // With a fixed seed, every run does the same work at the same step.
        for limit in &mut policy.limits {
            let memory = Memory::new(limit.limit.kind, limit.rules.own.max_keys, [0; 16]);
            limit.limit.memory = Arc::new(memory);
        }
        Ok(Self { policy, peer: ConnectionInfo::new(Ipv4Addr::LOCALHOST.into(), Scheme::Http, 80) })
    }

    /// The name of the route that serves a request.
    pub fn route(&self, head: &Parts) -> Option<&str> {
        Some(&self.policy.resolve(head, &self.peer).ok()?.route.name)
    }

    /// Whether the first limit admits the IPv4 address `client` at `now`, in Unix nanoseconds.
    /// Unless the request `ends`, it keeps its concurrency slot for good.
    pub fn decide(&self, client: u32, now: u64, ends: bool) -> bool {
        let Some(first) = self.policy.limits.first() else { return true };
        let mut hasher = first.limit.memory.hasher();
        hasher.part(0, &client.to_be_bytes());
        let claims = vec![Claim::new(&first.limit, 0, &first.rules.own, hasher.finish(), 1)];

        let mut reservation = Reservation::new(claims, now);
        match reservation.poll(now, 0, Waker::noop()) {
            Step::Admitted => {
                if ends {
                    reservation.settle(now, 200, |_| None);
                }
                true
            }
            Step::Wait(_) => {
                reservation.abandon(now);
                false
            }
            Step::Denied(denial) => {
                // Or the optimiser would skip working out `retry_after`.
                std::hint::black_box(denial);
                false
            }
        }
    }
}
