//! The clients that have been refused, in a table of fixed size.
//!
//! It admits as the table of heaviest keys does, so a flood of distinct clients gets in ever more
//! rarely. But a client that has gone quiet stays until its place is needed, since an operator
//! often hears of a refusal long after it.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Cause, Details};
use crate::limit::{Nanos, SECOND};

const SETS: usize = 32;
const PLACES: usize = 8;
/// Recent refusals are those of this period and the last.
const PERIOD: Nanos = 30 * SECOND;

#[derive(Default)]
pub(super) struct Table([Set; SETS]);

#[derive(Default)]
struct Set {
    ids: [u64; PLACES],
    period: u64,
    misses: u64,
    places: [Option<Place>; PLACES],
}

struct Place {
    weight: u64,
    /// Since it got in: this period's, and the last's.
    counts: [u64; 2],
    client: Refused,
}

/// One client, refused for one cause.
#[derive(Clone)]
pub(crate) struct Refused {
    pub(crate) cause: Cause,
    /// That of the request which the details are of.
    pub(crate) address: IpAddr,
    pub(crate) has_other_addresses: bool,
    /// At least so many in the last 30 to 60 seconds.
    pub(crate) recent: u64,
    pub(crate) last_at: Nanos,
    pub(crate) details: Option<Arc<Details>>,
}

impl Table {
    /// The top bits of `id` pick its set. `details` is asked for at most once a period.
    pub(super) fn count(
        &mut self,
        id: u64,
        (cause, address): (Cause, IpAddr),
        now: Nanos,
        details: impl FnOnce() -> Option<Details>,
    ) {
        let set = &mut self.0[(id >> (64 - SETS.ilog2())) as usize];
        set.age(now);
        let describe = || Refused {
            cause,
            address,
            has_other_addresses: false,
            recent: 0,
            last_at: now,
            details: details().map(Arc::new),
        };
        let known = set.ids.iter().position(|known| *known == id);
        if let Some(place) = known.and_then(|at| set.places[at].as_mut()) {
            if place.counts[0] == 0 {
                place.client = describe();
            }
            place.client.has_other_addresses |= place.client.address != address;
            place.client.last_at = now;
            place.weight += 1;
            place.counts[0] += 1;
        } else if let Some((at, weight)) = set.make_room() {
            set.ids[at] = id;
            set.places[at] = Some(Place { weight: weight + 1, counts: [1, 0], client: describe() });
        }
    }

    pub(super) fn each(&mut self, now: Nanos, mut visit: impl FnMut(u64, Refused)) {
        for set in &mut self.0 {
            set.age(now);
            for (id, place) in set.ids.iter().zip(&set.places) {
                let Some(Place { counts, client, .. }) = place else { continue };
                visit(*id, Refused { recent: counts.iter().sum(), ..client.clone() });
            }
        }
    }
}

impl Set {
    #[inline]
    fn age(&mut self, now: Nanos) {
        if now / PERIOD > self.period {
            self.begin_period(now / PERIOD);
        }
    }

    #[cold]
    fn begin_period(&mut self, period: u64) {
        let is_next = period == self.period + 1;
        (self.period, self.misses) = (period, 0);
        for place in self.places.iter_mut().flatten() {
            place.weight = if is_next { place.counts[0] } else { 0 };
            place.counts = [0, place.weight];
        }
    }

    /// The lightest place and its weight, once there have been more misses than that.
    fn make_room(&mut self) -> Option<(usize, u64)> {
        let worth = |place: &Option<Place>| {
            place.as_ref().map_or((0, 0), |place| (place.weight, place.client.last_at))
        };
        let ((weight, _), lightest) = self.places.iter().map(worth).zip(0..).min()?;
        self.misses += 1;
        (self.misses > weight).then(|| {
            self.misses = 0;
            (lightest, weight)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    const WHO: (Cause, IpAddr) = (Cause::Limit, IpAddr::V4(std::net::Ipv4Addr::LOCALHOST));

    fn recent(table: &mut Table, now: Nanos) -> HashMap<u64, u64> {
        let mut all = HashMap::new();
        table.each(now, |id, client| _ = all.insert(id, client.recent));
        all
    }

    #[test]
    fn a_steady_client_stands_out_of_a_flood_that_makes_few_details() {
        let (mut table, mut random, mut made) = (Table::default(), fastrand::Rng::with_seed(1), 0);
        for sent in 0..1_000_000 {
            let id = if sent >= 200_000 && sent % 100 == 0 { 7 } else { random.u64(..) };
            table.count(id, WHO, 0, || {
                made += 1;
                None
            });
        }
        assert!((6000..=8000).contains(&recent(&mut table, 0)[&7]));
        assert!(made < 30_000, "{made}");
    }

    #[test]
    fn a_quiet_client_is_no_longer_recent_and_stays_until_its_place_is_needed() {
        let mut table = Table::default();
        table.count(1, WHO, PERIOD - 1, || None);
        table.count(1, WHO, PERIOD, || None);
        let times = [2 * PERIOD - 1, 2 * PERIOD, 3 * PERIOD, 999 * PERIOD];
        assert_eq!(times.map(|now| recent(&mut table, now)[&1]), [2, 1, 0, 0]);
        for id in 2..=PLACES as u64 + 1 {
            assert!(recent(&mut table, 999 * PERIOD).contains_key(&1));
            table.count(id, WHO, 999 * PERIOD, || None);
        }
        assert!(!recent(&mut table, 999 * PERIOD).contains_key(&1));
    }
}
