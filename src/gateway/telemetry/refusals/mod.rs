//! The one account of who was turned away and why. A request that is served never comes here.

mod cause;
mod details;
mod table;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;

use parking_lot::Mutex;
use tracing::info;

use crate::gateway::clock;
use crate::gateway::counters::PerThread;
use crate::limit::{Claim, DAY, Key, Nanos};
use table::Table;

pub(crate) use cause::Cause;
pub(crate) use details::{Count, Details};
pub(crate) use table::Refused;

/// Each cause has a table, and the limits share this many, so that one flood hides few others.
const TABLES_OF_LIMITS: usize = 16;
const KEPT_FOR: Nanos = DAY;

type Totals = [u64; Cause::ALL.len()];

/// It outlives a reload.
pub(crate) struct Refusals {
    lanes: PerThread<Mutex<Lane>>,
    /// Odd and random, so that no client can choose its set.
    multiplier: u64,
    /// The totals when the main log last summed them up, and that time.
    logged: Mutex<(Totals, Nanos)>,
}

#[derive(Default)]
struct Lane {
    totals: Totals,
    /// Each is made when it is first needed.
    by_cause: [Option<Box<Table>>; Cause::ALL.len()],
    by_limit: [Option<Box<Table>>; TABLES_OF_LIMITS],
}

/// The count that had no room.
#[derive(Clone, Copy)]
pub(super) struct Refuser {
    pub(super) limit: usize,
    pub(super) key: Key,
    /// Many clients have the key, so they are told apart by address.
    pub(super) is_aggregate: bool,
}

impl From<&Claim<'_>> for Refuser {
    fn from(claim: &Claim) -> Self {
        Self { limit: claim.id, key: claim.key, is_aggregate: claim.is_aggregate }
    }
}

impl Default for Refusals {
    fn default() -> Self {
        let (lanes, logged) = Default::default();
        Self { lanes, multiplier: fastrand::u64(..) | 1, logged }
    }
}

impl Refusals {
    /// For a connection that is closed before any request, if that is a refusal.
    pub(crate) fn note_connection(&self, cause: Option<Cause>, address: IpAddr) {
        if let Some(cause) = cause {
            self.note(cause, address.to_canonical(), None, clock::now(), || None);
        }
    }

    pub(super) fn note(
        &self,
        cause: Cause,
        address: IpAddr,
        refuser: Option<Refuser>,
        now: Nanos,
        details: impl FnOnce() -> Option<Details>,
    ) {
        // One client has a whole /64.
        let sender = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => !(address.to_bits() >> 64) as u64,
        };
        let lane = &mut *self.lanes.mine().lock();
        lane.totals[cause as usize] += 1;
        let (table, who) = match refuser {
            None => (&mut lane.by_cause[cause as usize], sender),
            Some(Refuser { limit, key, is_aggregate }) => (
                &mut lane.by_limit[limit % TABLES_OF_LIMITS],
                key.to_bits() ^ if is_aggregate { sender } else { 0 },
            ),
        };
        let id = who.wrapping_mul(self.multiplier);
        table.get_or_insert_default().count(id, (cause, address), now, details);
    }

    /// Since the start.
    pub(crate) fn totals(&self) -> [(Cause, u64); Cause::ALL.len()] {
        let mut sum = Cause::ALL.map(|cause| (cause, 0));
        for lane in self.lanes.all() {
            sum.iter_mut().zip(lane.lock().totals).for_each(|((_, sum), more)| *sum += more);
        }
        sum
    }

    pub(crate) fn total(&self) -> u64 {
        self.totals().iter().map(|(_, count)| count).sum()
    }

    /// Those with the most recent refusals first, and then the latest.
    pub(crate) fn clients(&self, now: Nanos) -> Vec<Refused> {
        let mut all = HashMap::new();
        for lane in self.lanes.all() {
            // A worker waits for no more than the copy of one table.
            for position in 0..Cause::ALL.len() + TABLES_OF_LIMITS {
                let mut copy = Vec::new();
                if let Some(table) = lane.lock().table(position) {
                    table.each(now, |id, client| copy.push((id, client)));
                }
                for (id, client) in copy {
                    let same = all.entry((client.cause as u8, id));
                    same.and_modify(|same| absorb(same, &client)).or_insert(client);
                }
            }
        }
        let mut all: Vec<_> = all.into_values().filter(|it| now < it.last_at + KEPT_FOR).collect();
        all.sort_by_key(|client| Reverse((client.recent, client.last_at)));
        all
    }

    /// One line for all that was refused since the last call, however large the flood.
    pub(crate) fn sum_up(&self) {
        let (totals, now) = (self.totals(), clock::now());
        let (before, since) =
            std::mem::replace(&mut *self.logged.lock(), (totals.map(|(_, count)| count), now));
        let new = totals.iter().zip(before).map(|((cause, total), old)| (*cause, total - old));
        let mut new: Vec<_> = new.filter(|(_, count)| *count > 0).collect();
        if new.is_empty() {
            return;
        }
        new.sort_by_key(|(_, count)| Reverse(*count));
        let clients = self.clients(now);
        let told = new.iter().map(|(cause, count)| {
            let chief = clients.iter().find(|it| it.cause == *cause && it.last_at >= since);
            let who = chief.map(|chief| format!(" (most often {})", chief.address));
            format!("{count} {}{}", cause.why(), who.unwrap_or_default())
        });
        info!("turned away: {}", told.collect::<Vec<_>>().join("; "));
    }
}

impl Lane {
    fn table(&mut self, position: usize) -> Option<&mut Table> {
        self.by_cause.iter_mut().chain(&mut self.by_limit).nth(position)?.as_deref_mut()
    }
}

/// Adds what another thread knows of the same client. The later details stand.
fn absorb(sum: &mut Refused, other: &Refused) {
    let (earlier, later) =
        if other.last_at > sum.last_at { (&*sum, other) } else { (other, &*sum) };
    let differs = earlier.has_other_addresses || earlier.address != later.address;
    *sum = Refused {
        recent: earlier.recent + later.recent,
        has_other_addresses: later.has_other_addresses || (earlier.recent > 0 && differs),
        ..later.clone()
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_cause_or_limit_does_not_hide_a_client_of_another() {
        let (refusals, customer) = (Refusals::default(), IpAddr::from([192, 0, 2, 7]));
        let refuser = |limit, key| Some(Refuser { limit, key, is_aggregate: false });
        for bot in 1..100_000u32 {
            let (address, key) = (IpAddr::from(bot.to_be_bytes()), Key::from_bits(bot.into()));
            refusals.note(Cause::ConnectionRate, address, None, 0, || None);
            refusals.note(Cause::Limit, address, refuser(0, key), 0, || None);
        }
        refusals.note(Cause::Forbidden, customer, None, 0, || None);
        refusals.note(Cause::Limit, customer, refuser(1, Key::from_bits(1 << 40)), 0, || None);
        let listed = refusals.clients(0);
        assert_eq!(listed.iter().filter(|client| client.address == customer).count(), 2);
        assert_eq!(refusals.total(), 200_000);
        assert!(listed.len() <= 2 * 256 + 2);
    }
}
