//! The bans that an operator has made, and who the limits' own bans fell on.

mod ledger;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use ipnet::IpNet;
use parking_lot::Mutex;
use prefix_trie::joint::JointPrefixMap;

use crate::gateway::clock;
use crate::limit::{Key, Limit, Nanos};

use ledger::Update;
pub(crate) use ledger::{Ban, Ledger};

pub(crate) const MAX_BANNED_NETWORKS: usize = 10_000;
/// Bans beyond these hold all the same. Only their names are not kept.
const MAX_OFFENDERS: usize = 1000;

/// It outlives a reload.
pub(crate) struct Bans {
    /// The operator's, by network. Call [`Self::enforce`] after a change.
    pub(crate) networks: Ledger,
    /// By [`Self::offender_id`]: of limits in memory, and of those in Redis.
    memory_offenders: Ledger,
    pub(super) redis_offenders: Ledger,
    /// When the ban on each network ends, for requests to read.
    in_force: ArcSwap<Networks>,
    has_any: AtomicBool,
    spare: Mutex<Spare>,
}

type Networks = JointPrefixMap<IpNet, Nanos>;

/// A copy of the bans in force that no request reads, so it can be changed in place.
#[derive(Default)]
struct Spare {
    networks: Arc<Networks>,
    /// Of the ledger.
    revision: u64,
}

impl Default for Bans {
    fn default() -> Self {
        Self {
            networks: Ledger::new(MAX_BANNED_NETWORKS),
            memory_offenders: Ledger::new(MAX_OFFENDERS),
            redis_offenders: Ledger::new(MAX_OFFENDERS),
            in_force: ArcSwap::default(),
            has_any: AtomicBool::new(false),
            spare: Mutex::default(),
        }
    }
}

impl Bans {
    /// Whether an operator has banned the address.
    pub(crate) fn covers(&self, address: IpAddr) -> bool {
        self.has_any.load(Relaxed) && self.covers_all_of(address.to_canonical().into())
    }

    pub(crate) fn covers_all_of(&self, network: IpNet) -> bool {
        self.in_force.load().cover_values(&network).any(|until| *until > clock::now())
    }

    pub(crate) fn enforce(&self, now: Nanos) {
        let spare = &mut *self.spare.lock();
        let update = self.networks.since(Some(spare.revision), now);
        if std::mem::replace(&mut spare.revision, update.revision) == update.revision {
            return;
        }
        // The two copies change places, and each gets the update while it is the spare.
        apply(&update, Arc::make_mut(&mut spare.networks), now);
        spare.networks = self.in_force.swap(std::mem::take(&mut spare.networks));
        apply(&update, Arc::make_mut(&mut spare.networks), now);
        self.has_any.store(!spare.networks.is_empty(), Relaxed);
    }

    /// Whom the bans of limits in memory fell on, for the next process.
    pub(crate) fn memory_offenders(&self, now: Nanos) -> Vec<(String, Ban)> {
        self.memory_offenders.on_record(now)
    }

    pub(crate) fn adopt_memory_offenders(&self, offenders: Vec<(String, Ban)>, now: Nanos) {
        self.memory_offenders.merge(offenders, now);
    }

    pub(crate) fn offenders(&self, limit: &Limit) -> &Ledger {
        if limit.redis.is_some() { &self.redis_offenders } else { &self.memory_offenders }
    }

    /// No limit's name has a `~`, and a URL takes one as it is.
    pub(crate) fn offender_id(limit: &Limit, ban_key: Key) -> String {
        format!("{}~{ban_key}", limit.name)
    }
}

fn apply(update: &Update, networks: &mut Networks, now: Nanos) {
    if update.is_whole {
        networks.clear();
    }
    for (id, ban) in &update.bans {
        let Ok(network) = id.parse() else { continue };
        match ban.as_ref().filter(|ban| ban.until > now) {
            Some(ban) => networks.insert(network, ban.until),
            None => networks.remove(&network),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::NEVER;

    #[test]
    fn what_is_in_force_follows_the_ledger_by_small_steps_and_large() {
        let (bans, mut random) = (Bans::default(), fastrand::Rng::with_seed(1));
        let address = |last| IpAddr::from([192, 0, 2, last]);
        let id = |last| IpNet::from(address(last)).to_string();
        for changes in [1, 1, 5, 5000, 1, 300, 2] {
            for _ in 0..changes {
                let until = if random.bool() { NEVER } else { 0 };
                bans.networks.record(id(random.u8(..)), until, None, None, 1);
            }
            bans.enforce(1);
            let is_listed = |last| bans.networks.get(&id(last), 1).is_some();
            assert!((0..=255).all(|last| bans.covers(address(last)) == is_listed(last)));
        }
    }
}
