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
    in_force: ArcSwap<JointPrefixMap<IpNet, Nanos>>,
    has_any: AtomicBool,
    /// Keeps an older view of the ledger from replacing a newer one.
    enforcing: Mutex<()>,
}

impl Default for Bans {
    fn default() -> Self {
        Self {
            networks: Ledger::new(MAX_BANNED_NETWORKS),
            memory_offenders: Ledger::new(MAX_OFFENDERS),
            redis_offenders: Ledger::new(MAX_OFFENDERS),
            in_force: ArcSwap::default(),
            has_any: AtomicBool::new(false),
            enforcing: Mutex::new(()),
        }
    }
}

impl Bans {
    /// Whether an operator has banned the address.
    pub(crate) fn covers(&self, address: IpAddr) -> bool {
        self.has_any.load(Relaxed) && {
            let (in_force, host) = (self.in_force.load(), IpNet::from(address.to_canonical()));
            in_force.cover_values(&host).any(|until| *until > clock::now())
        }
    }

    pub(crate) fn enforce(&self, now: Nanos) {
        let _enforcing = self.enforcing.lock();
        let live = self.networks.live(now);
        let networks = live.iter().filter_map(|(id, ban)| Some((id.parse().ok()?, ban.until)));
        self.in_force.store(Arc::new(networks.collect()));
        self.has_any.store(!live.is_empty(), Relaxed);
    }

    pub(crate) fn offenders(&self, limit: &Limit) -> &Ledger {
        if limit.redis.is_some() { &self.redis_offenders } else { &self.memory_offenders }
    }

    /// No limit's name has a `~`, and a URL takes one as it is.
    pub(crate) fn offender_id(limit: &Limit, ban_key: Key) -> String {
        format!("{}~{ban_key}", limit.name)
    }
}
