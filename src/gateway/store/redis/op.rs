//! What the script is asked, and what it answers.

use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut};

use crate::limit::{BanRule, Claim, Key, Kind, Nanos, Period, Quota, Standing};

pub(super) const SLOTS: u16 = 16_384;

/// Tells this process from the fleet's others. Lua's numbers hold it exactly.
pub(super) static GATEWAY_ID: LazyLock<u64> = LazyLock::new(|| {
    // The standard library seeds this from the system, so gateways started together differ.
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) >> 11
});

pub(super) fn slot_of(name: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(name.as_bytes()) % SLOTS
}

/// The numbers are the script's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// Only looks. With a group that spends, its ban can still stop the others.
    Peek = 0,
    Spend = 1,
    Hold = 2,
    /// Ends a hold, and spends the cost, which may be none.
    Settle = 3,
    Renew = 4,
    /// Charges a refused request.
    Refuse = 5,
    Strike = 6,
    /// Like a peek, but under a rule that may not be the key's own, so it stores nothing.
    Look = 7,
    /// Replaces what the key has used with the cost.
    Set = 8,
    /// Ends the ban, and forgets the strikes.
    Pardon = 9,
    /// Spends what passed earlier, unless this gateway's charge of that number has been taken.
    Charge = 10,
}

#[derive(Clone)]
pub(crate) struct Op {
    pub(crate) verb: Verb,
    /// The start of the names of this limit's keys.
    pub(super) namespace: Arc<str>,
    pub(crate) key: Key,
    pub(super) kind: Kind,
    pub(super) quota: Quota,
    pub(crate) cost: u64,
    /// A hold's id, the size of a lease, or a charge's number.
    pub(crate) extra: u64,
    /// How long ago a waiter may have been due. For a charge, its time on Redis's clock.
    pub(crate) lag: Nanos,
    is_dry: bool,
    holds_count: bool,
    ban: Option<BanRule>,
}

impl Op {
    /// About the claim's count, and about its ban where that falls on the same key.
    pub(crate) fn new(verb: Verb, claim: &Claim) -> Self {
        let limit = claim.limit;
        Self {
            verb,
            namespace: limit.redis.as_ref().map(|it| it.namespace.clone()).unwrap_or_default(),
            key: claim.key,
            kind: limit.kind,
            quota: claim.rule.quota,
            cost: claim.cost.into(),
            extra: 0,
            lag: 0,
            is_dry: limit.charging.dry_run,
            holds_count: limit.charging.statuses.is_empty(),
            ban: limit.ban.filter(|_| claim.ban_key == Some(claim.key)),
        }
    }

    /// About the claim's ban, wherever that falls.
    pub(crate) fn on_ban(verb: Verb, claim: &Claim) -> Option<Self> {
        let (key, op) = (claim.ban_key?, Self::new(verb, claim));
        let cost = if key == op.key { op.cost } else { 0 };
        Some(Self { key, cost, ban: Some(claim.limit.ban?), ..op })
    }

    /// A write that leaves nothing behind, to see whether a server takes writes.
    pub(super) fn probe(namespace: Arc<str>, key: Key) -> Self {
        let (verb, kind, quota) = (Verb::Settle, Kind::Concurrency, Quota::slots(1));
        let (cost, extra, lag, is_dry, holds_count, ban) = Default::default();
        Self { verb, namespace, key, kind, quota, cost, extra, lag, is_dry, holds_count, ban }
    }

    /// Nothing in it is a client's text, so it holds no secret and no `{tag}` that picks a slot.
    pub(super) fn write_name(&self, name: &mut Vec<u8>) {
        name.clear();
        name.extend_from_slice(self.namespace.as_bytes());
        name.extend_from_slice(&self.key.to_hex());
    }

    pub(super) fn slot(&self) -> u16 {
        let mut sum = crc16::State::<crc16::XMODEM>::new();
        sum.update(self.namespace.as_bytes());
        sum.update(&self.key.to_hex());
        sum.get() % SLOTS
    }

    pub(super) fn encode(&self, ends_group: bool, out: &mut Vec<u8>) {
        let algorithm = match self.kind {
            Kind::TokenBucket | Kind::LeakyBucket => 1,
            Kind::FixedWindow => 2,
            Kind::SlidingLog => 3,
            Kind::SlidingCounter => 4,
            Kind::Concurrency => 5,
        };
        let flags = [ends_group, self.is_dry, self.holds_count, self.ban.is_some()];
        let flags = flags.iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(*flag));
        out.extend_from_slice(&[self.verb as u8, algorithm, flags]);
        let Quota { rate, capacity, .. } = self.quota;
        let period = if rate.period == Period::Month { 0 } else { rate.period.length() / MICRO };
        [period, capacity].iter().for_each(|number| out.put_f64_le(*number as f64));
        out.put_f64_le(self.quota.nanos_per_unit());
        [self.cost, self.extra, self.lag / MICRO].iter().for_each(|it| out.put_f64_le(*it as f64));
        if self.verb == Verb::Charge {
            out.put_f64_le(*GATEWAY_ID as f64);
        }
        if let Some(ban) = self.ban.filter(|_| self.verb == Verb::Strike) {
            out.put_f64_le(ban.after.into());
            for length in [ban.within, ban.duration, ban.max_duration] {
                out.put_f64_le((length / MICRO) as f64);
            }
        }
    }
}

const MICRO: Nanos = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Status {
    Fits,
    Full,
    /// It would fit but for requests in progress.
    Busy,
    Banned,
    NewlyBanned,
    #[default]
    Failed,
}

/// Times are lengths from when the script ran, so that no two clocks need agree.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answer {
    pub(crate) status: Status,
    pub(crate) granted: u64,
    pub(crate) remaining: u64,
    next_in: Nanos,
    reset_in: Nanos,
    pub(crate) retry_in: Nanos,
    /// Or the ban, since no limit has both.
    pub(crate) lease_lasts: Nanos,
}

impl Answer {
    const SIZE: usize = 1 + 6 * size_of::<f64>();

    /// The next answer in the script's reply, or a failure if there is none.
    pub(super) fn take(reply: &mut &[u8]) -> Self {
        use Status::{Banned, Busy, Failed, Fits, Full, NewlyBanned};
        if reply.len() < Self::SIZE {
            return Self::default();
        }
        let status =
            [Fits, Full, Busy, Banned, Failed, NewlyBanned].get(usize::from(reply.get_u8()));
        let [granted, remaining] = [(); 2].map(|()| reply.get_f64_le() as u64);
        let [next_in, reset_in, retry_in, lease_lasts] =
            [(); 4].map(|()| (reply.get_f64_le() as u64).min(u64::MAX / 4 / MICRO) * MICRO);
        let status = status.copied().unwrap_or_default();
        Self { status, granted, remaining, next_in, reset_in, retry_in, lease_lasts }
    }

    pub(crate) fn ban_lasts(&self) -> Option<Nanos> {
        matches!(self.status, Status::Banned | Status::NewlyBanned).then_some(self.lease_lasts)
    }

    pub(crate) fn refuses(&self) -> bool {
        !matches!(self.status, Status::Fits | Status::Failed)
    }

    /// `asked_at` is before the script ran, so that a window's end is not rounded up past itself.
    pub(crate) fn standing(&self, asked_at: Nanos) -> Standing {
        let (next_at, reset_at) = (asked_at + self.next_in, asked_at + self.reset_in);
        Standing { remaining: self.remaining, next_at, reset_at }
    }
}
