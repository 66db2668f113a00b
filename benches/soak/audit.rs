//! Holds the upstreams' ledger against what each limit promises.
//!
//! The gateway admitted a request at some time between its sending and its arrival. So all that
//! were both sent and received within a span were admitted within it, however slow the machine.

use std::collections::{BTreeMap, HashSet};

use crate::Result;
use crate::config::RESPONSE_TIMEOUT;
use crate::limits::{Algorithm, Limit, Outages};
use crate::time::Span;

/// Seconds by which two processes' readings of the clock may differ.
const SLACK: f64 = 0.002;
/// Every run of up to so many requests is tried, and from one start in so many, runs of any length.
const REACH: usize = 100;

struct Entry {
    sent: f64,
    arrived: f64,
    ended: f64,
}

/// Where a limit came closest to its bound, or went furthest over it.
#[derive(Clone, Copy)]
pub(crate) struct Closest {
    pub(crate) count: u32,
    pub(crate) most: u32,
    pub(crate) span: Span,
}

/// By limit and key, in order of sending.
pub(crate) struct Ledger(BTreeMap<(String, String), Vec<Entry>>);

impl Ledger {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (mut all, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for line in text.lines() {
            let [limit, key, id, sent, arrived, ended] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                return Err(format!("a broken line in the ledger: {line}").into());
            };
            // A retry at the other upstream is the same admission.
            if seen.insert(id) {
                let (sent, arrived, ended) = (sent.parse()?, arrived.parse()?, ended.parse()?);
                let entries = all.entry((limit.into(), key.into())).or_default();
                entries.push(Entry { sent, arrived, ended });
            }
        }
        all.values_mut().for_each(|entries| entries.sort_by(|a, b| a.sent.total_cmp(&b.sent)));
        Ok(Self(all))
    }

    /// How many arrived, and the closest call if any did.
    pub(crate) fn audit(&self, limit: Limit, outages: &Outages) -> (usize, Option<Closest>) {
        let (name, mut arrived, mut closest) = (limit.name(), 0, None::<Closest>);
        let mut consider = |count, span| {
            let call = Closest { count, most: limit.most(span, outages), span };
            let rank = |call: Closest| (i64::from(call.count) - i64::from(call.most), call.count);
            if closest.is_none_or(|closest| rank(call) > rank(closest)) {
                closest = Some(call);
            }
        };
        for (_, entries) in self.0.iter().filter(|((limit, _), _)| *limit == name) {
            arrived += entries.len();
            match limit.algorithm {
                Algorithm::Concurrency => each_overlap(entries, &mut consider),
                _ => each_run(entries, &mut consider),
            }
        }
        (arrived, closest)
    }
}

fn each_run(entries: &[Entry], consider: &mut impl FnMut(u32, Span)) {
    for (start, first) in entries.iter().enumerate() {
        let reach = if start % REACH == 0 { usize::MAX } else { REACH };
        let mut span = Span { from: first.sent, to: first.sent };
        for (entry, count) in entries[start..].iter().take(reach).zip(1..) {
            span.to = span.to.max(entry.arrived);
            consider(count, span.widened(SLACK, SLACK));
        }
    }
}

fn each_overlap(entries: &[Entry], consider: &mut impl FnMut(u32, Span)) {
    // The gateway gives a slot back when it stops waiting, though the upstream may work on.
    let held: Vec<_> = entries.iter().filter(|e| e.ended - e.sent < RESPONSE_TIMEOUT).collect();
    for (place, entry) in held.iter().enumerate() {
        let near = &held[place.saturating_sub(REACH)..held.len().min(place + REACH)];
        let at_work =
            near.iter().filter(|other| (other.arrived..other.ended).contains(&entry.arrived));
        let from = at_work.clone().map(|other| other.sent).fold(entry.sent, f64::min);
        consider(at_work.count() as u32, Span { from, to: entry.arrived });
    }
}
