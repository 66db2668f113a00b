//! The limits that are audited, and what the manual promises of each.

use crate::time::Span;

/// A second, for each key.
pub(crate) const RATE: u32 = 4;
pub(crate) const SLOTS: u32 = 2;
const BURST: u32 = 8;
const LEASE: u32 = 3;
/// While Redis is away, the gateway allows itself one part in so many.
pub(crate) const NODES: u32 = 2;
/// Seconds in a window.
const PERIOD: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    Concurrency,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Store {
    Memory,
    Redis,
    Leased,
    /// Refuses everything while Redis is away.
    Strict,
}

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) algorithm: Algorithm,
    pub(crate) store: Store,
}

/// When Redis did not decide.
pub(crate) struct Outages {
    /// While it was dead or paused, in order.
    pub(crate) caused: Vec<Span>,
    /// While the gateway's log says that it did without.
    pub(crate) logged: Vec<Span>,
}

impl Limit {
    pub(crate) fn all() -> Vec<Self> {
        use Algorithm::*;
        let algorithms =
            [TokenBucket, LeakyBucket, FixedWindow, SlidingLog, SlidingCounter, Concurrency];
        let each = |store| algorithms.map(|algorithm| Self { algorithm, store });
        let others =
            [Store::Leased, Store::Strict].map(|store| Self { algorithm: TokenBucket, store });
        [&each(Store::Memory)[..], &each(Store::Redis), &others].concat()
    }

    pub(crate) fn name(self) -> String {
        let store = match self.store {
            Store::Memory => "memory",
            Store::Redis => "redis",
            Store::Leased => "leased",
            Store::Strict => "strict",
        };
        format!("{}_{store}", self.algorithm_name())
    }

    fn algorithm_name(self) -> &'static str {
        match self.algorithm {
            Algorithm::TokenBucket => "token_bucket",
            Algorithm::LeakyBucket => "leaky_bucket",
            Algorithm::FixedWindow => "fixed_window",
            Algorithm::SlidingLog => "sliding_log",
            Algorithm::SlidingCounter => "sliding_counter",
            Algorithm::Concurrency => "concurrency",
        }
    }

    /// The lines of its section.
    pub(crate) fn settings(self) -> String {
        let rate = format!("rate = \"{}/{PERIOD}s\"", RATE * PERIOD);
        let quota = match self.algorithm {
            Algorithm::TokenBucket => format!("{rate}\nburst = {BURST}"),
            Algorithm::LeakyBucket => format!("{rate}\nqueue = 2"),
            Algorithm::Concurrency => format!("max = {SLOTS}\nqueue = 1\nmax_wait = \"200ms\""),
            Algorithm::FixedWindow | Algorithm::SlidingLog | Algorithm::SlidingCounter => rate,
        };
        let store = match self.store {
            Store::Memory => "store = \"memory\"".into(),
            Store::Redis => String::new(),
            Store::Leased => format!("lease = {LEASE}"),
            Store::Strict => "on_store_failure = \"reject\"".into(),
        };
        format!("algorithm = \"{}\"\n{quota}\n{store}", self.algorithm_name())
    }

    /// The most that one key may have admitted within `span`, or for `concurrency` in progress.
    pub(crate) fn most(self, span: Span, outages: &Outages) -> u32 {
        if self.store == Store::Memory {
            return self.promised(span, 1);
        }
        let spells = outages.logged.iter().filter_map(|spell| spell.overlap(span));
        // No spell without Redis gets more than a whole share.
        let alone = match self.store {
            Store::Strict => 0,
            _ => spells.map(|spell| self.promised(spell, NODES)).sum(),
        };
        if self.algorithm == Algorithm::Concurrency {
            // A restarted Redis does not know of the slots that it gave out before.
            return SLOTS + alone + if alone > 0 { SLOTS } else { 0 };
        }
        // Redis admits nothing while it is away, and may come back with no counts.
        let (mut shared, mut from) = (0, span.from);
        let leased = if self.store == Store::Leased { LEASE - 1 } else { 0 };
        for outage in outages.caused.iter().filter(|outage| outage.overlap(span).is_some()) {
            if from < outage.from {
                shared += self.promised(Span { from, to: outage.from }, 1);
            }
            from = outage.to;
        }
        if from <= span.to {
            shared += self.promised(Span { from, to: span.to }, 1);
        }
        shared + leased + alone
    }

    /// What one store may admit of a limit that is divided into `parts`.
    fn promised(self, span: Span, parts: u32) -> u32 {
        let (count, period) = (RATE * PERIOD / parts, f64::from(PERIOD));
        let refilled = (span.seconds() * f64::from(count) / period) as u32;
        match self.algorithm {
            Algorithm::TokenBucket => BURST / parts + refilled,
            Algorithm::LeakyBucket => 1 + refilled,
            Algorithm::SlidingLog => count * (1 + (span.seconds() / period) as u32),
            Algorithm::FixedWindow | Algorithm::SlidingCounter => {
                count * (1 + ((span.to / period).floor() - (span.from / period).floor()) as u32)
            }
            Algorithm::Concurrency => SLOTS / parts,
        }
    }
}
