//! Decides which lookups reach a service, so that made-up keys neither flood it nor hold others up.
//!
//! Credentials that it has admitted before need only a free slot. The others go through one of
//! three lanes, by how their address's last lookup ended. Each lane has slots and an allowance of
//! refusals of its own, so a flood fills only the lane that it is in.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::gateway::clock;
use crate::limit::{Expiring, HOUR, Key, Nanos, Rate, TtlMap, whole_seconds};

const MAX_ADDRESSES: usize = 100_000;
/// In each lane.
const MAX_LOOKUPS: usize = 1024;
/// A refusal is charged when it comes. So an address that has not been admitted may have only so
/// many calls under way, which is how far it can overshoot.
const CALLS_OF_ONE: usize = 4;
/// Addresses and credentials are hashed to these, so that they need no table.
const GROUPS: usize = 512;

pub(super) struct Throttle {
    slots: Semaphore,
    /// So that one customer cannot keep the others waiting.
    by_credentials: Vec<Semaphore>,
    /// By [`Standing`].
    lanes: [Lane; 3],
    addresses: TtlMap<Address>,
}

struct Lane {
    places: Semaphore,
    /// Empty for the lane of admitted addresses.
    by_address: Vec<Semaphore>,
    slots: Semaphore,
    refusals: parking_lot::Mutex<Bucket>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    New,
    Admitted,
    Refused,
}

#[derive(Clone, Copy, Default)]
struct Address {
    standing: Standing,
    /// Its last lookup got no answer, which may be no fault of its own.
    has_met_failure: bool,
    refusals: Bucket,
    seen_at: Nanos,
}

/// The time at which it is full again. Unlike a limit's bucket, it can be overdrawn.
#[derive(Clone, Copy, Default)]
struct Bucket(Nanos);

#[derive(Clone, Copy)]
pub(super) struct Rates {
    pub(super) in_all: Rate,
    pub(super) per_address: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Throttled {
    /// The client's own address has had too many refusals.
    Address { retry_after: u64 },
    /// Others have, or too many are waiting.
    Busy { retry_after: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Admitted,
    Refused,
    Failed,
}

/// Leave to make one call.
pub(super) struct Turn<'t> {
    lane: Option<&'t Lane>,
    _permits: Vec<SemaphorePermit<'t>>,
}

impl Bucket {
    /// How long until there is room for one, with the rate divided into `parts`.
    fn wait(self, rate: Rate, parts: u64, now: Nanos) -> Nanos {
        let depth = rate.period.length().saturating_sub(Self::interval(rate, parts));
        self.0.saturating_sub(now).saturating_sub(depth)
    }

    fn charge(&mut self, rate: Rate, parts: u64, now: Nanos) {
        self.0 = self.0.max(now).saturating_add(Self::interval(rate, parts));
    }

    fn interval(rate: Rate, parts: u64) -> Nanos {
        rate.period.length().saturating_mul(parts) / rate.count.max(1)
    }
}

impl Expiring for Address {
    fn expires_at(&self) -> Nanos {
        (self.seen_at + HOUR).max(self.refusals.0)
    }
}

impl Throttle {
    const LANES: u64 = 3;

    /// Each lane has a quarter of the slots, which leaves a quarter to known credentials alone.
    pub(super) fn new(max_in_flight: usize) -> Self {
        let lane = |groups| Lane {
            places: Semaphore::new(MAX_LOOKUPS.max(max_in_flight)),
            by_address: (0..groups).map(|_| Semaphore::new(CALLS_OF_ONE)).collect(),
            slots: Semaphore::new(max_in_flight / 4),
            refusals: parking_lot::Mutex::default(),
        };
        Self {
            slots: Semaphore::new(max_in_flight),
            by_credentials: (0..GROUPS).map(|_| Semaphore::new(max_in_flight / 2)).collect(),
            lanes: [lane(GROUPS), lane(0), lane(GROUPS)],
            addresses: TtlMap::new(MAX_ADDRESSES),
        }
    }

    /// Whether this address may have unknown credentials looked up now.
    pub(super) fn check(&self, address: Key, rates: Rates) -> Result<(), Throttled> {
        self.lane_of(address, rates).map(drop)
    }

    fn lane_of(&self, address: Key, rates: Rates) -> Result<&Lane, Throttled> {
        let now = clock::now();
        let known = self.addresses.with(address, now, |known| *known).unwrap_or_default();
        let lane = &self.lanes[known.standing as usize];
        let own = known.refusals.wait(rates.per_address, 1, now);
        let wait = own.max(lane.refusals.lock().wait(rates.in_all, Self::LANES, now));
        let retry_after = whole_seconds(wait).max(1);
        match wait {
            0 => Ok(lane),
            _ if own > 0 && !known.has_met_failure => Err(Throttled::Address { retry_after }),
            _ => Err(Throttled::Busy { retry_after }),
        }
    }

    /// `known` is a hash of the credentials, if the service has admitted them before.
    pub(super) async fn wait_for_turn(
        &self,
        address: Key,
        known: Option<u128>,
        rates: Rates,
    ) -> Result<Turn<'_>, Throttled> {
        let (mut lane, mut permits) = (None, Vec::new());
        if let Some(hash) = known {
            permits.extend(self.by_credentials[hash as usize % GROUPS].acquire().await);
        }
        // An address can change lanes while it waits.
        while known.is_none() && lane.is_none() {
            permits.clear();
            let own = self.lane_of(address, rates)?;
            permits.push(own.places.try_acquire().or(Err(Throttled::Busy { retry_after: 1 }))?);
            let group = (address.to_bits() as usize).checked_rem(own.by_address.len());
            lane = Some(own);
            for slots in group.map(|at| &own.by_address[at]).into_iter().chain([&own.slots]) {
                permits.extend(slots.acquire().await);
                if !std::ptr::eq(self.lane_of(address, rates)?, own) {
                    lane = None;
                    break;
                }
            }
        }
        permits.extend(self.slots.acquire().await);
        Ok(Turn { lane, _permits: permits })
    }

    pub(super) fn end(&self, turn: Turn, address: Key, ending: Ending, rates: Rates) {
        let now = clock::now();
        let charged = turn.lane.filter(|_| ending != Ending::Admitted);
        if charged.is_none() && ending != Ending::Admitted {
            return;
        }
        self.addresses.write(address, now, |known| {
            (known.seen_at, known.has_met_failure) = (now, ending == Ending::Failed);
            known.standing = if charged.is_some() { Standing::Refused } else { Standing::Admitted };
            charged.inspect(|_| known.refusals.charge(rates.per_address, 1, now));
        });
        charged.inspect(|lane| lane.refusals.lock().charge(rates.in_all, Self::LANES, now));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::limit::Period;

    const RATES: Rates = Rates {
        in_all: Rate { count: 60, period: Period::Seconds(86_400) },
        per_address: Rate { count: 5, period: Period::Seconds(86_400) },
    };

    /// `None` if it has to wait.
    fn begin(
        throttle: &Throttle,
        address: u64,
        is_known: bool,
    ) -> Option<Result<Turn<'_>, Throttled>> {
        let known = is_known.then_some(address.into());
        throttle.wait_for_turn(Key::from_bits(address), known, RATES).now_or_never()
    }

    fn ask(throttle: &Throttle, address: u64, ending: Ending) -> Result<(), Throttled> {
        let turn = begin(throttle, address, false).unwrap()?;
        throttle.end(turn, Key::from_bits(address), ending, RATES);
        Ok(())
    }

    #[test]
    fn a_flood_uses_up_only_the_lanes_that_it_is_in() {
        let throttle = Throttle::new(8);
        let refusals = |addresses: std::ops::Range<u64>| {
            let tries = addresses.cycle().take(500);
            tries.filter(|address| ask(&throttle, *address, Ending::Refused).is_ok()).count()
        };
        assert_eq!(refusals(1..2), 5);
        assert!(matches!(ask(&throttle, 1, Ending::Admitted), Err(Throttled::Address { .. })));
        // One each as a newcomer, and what is left of the third for refused addresses.
        assert_eq!(refusals(10..20), 10 + 16);
        assert_eq!(ask(&throttle, 2, Ending::Admitted), Ok(()));
        assert_eq!(refusals(100..600), 20 - 11);
        assert!(matches!(ask(&throttle, 3, Ending::Admitted), Err(Throttled::Busy { .. })));
        assert_eq!(ask(&throttle, 2, Ending::Admitted), Ok(()));
        assert!(matches!(begin(&throttle, 1, true), Some(Ok(_))));
    }

    #[test]
    fn calls_that_hang_leave_slots_to_known_credentials_and_to_other_addresses() {
        let throttle = Throttle::new(40);
        let hold = |addresses: Vec<u64>, is_known| -> Vec<_> {
            addresses.into_iter().filter_map(|it| begin(&throttle, it, is_known)?.ok()).collect()
        };
        let of_one = hold(vec![1; 100], false);
        let of_many = hold((2..100).collect(), false);
        let (of_customer, of_others) = (hold(vec![1; 100], true), hold((2..100).collect(), true));
        assert_eq!([of_one, of_many, of_customer, of_others].map(|it| it.len()), [4, 6, 20, 10]);
    }

    #[test]
    fn an_outage_is_not_told_as_the_clients_own_fault() {
        let throttle = Throttle::new(8);
        (0..5).for_each(|_| ask(&throttle, 1, Ending::Failed).unwrap());
        assert!(matches!(ask(&throttle, 1, Ending::Failed), Err(Throttled::Busy { .. })));
    }
}
