//! Takes all that the limits know from one process's snapshot to the other's.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use super::channel::Channel;
use super::messages::Counts;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::store::{pack, unpack};
use crate::limit::{Limit, Memory, Predecessor, Rule};
use crate::policy::{LimitPolicy, Policy};

pub(crate) fn seeds(policy: &Policy) -> Vec<(String, [u8; 16])> {
    let tables = policy.limits.iter().flat_map(LimitPolicy::tables);
    tables.map(|(identity, limit, _)| (identity.into(), limit.memory.seed())).collect()
}

/// Gives the limits that both processes have an empty memory with the same keys, and names them.
pub(super) fn take_seeds(policy: &mut Policy, seeds: Vec<(String, [u8; 16])>) -> Vec<String> {
    let mut seeds: HashMap<_, _> = seeds.into_iter().collect();
    let take = |(identity, limit, rule): (&str, &mut Limit, &Rule)| {
        let (identity, seed) = seeds.remove_entry(identity)?;
        limit.memory = Arc::new(Memory::new(limit.kind, rule.max_keys, seed));
        Some(identity)
    };
    policy.limits.iter_mut().flat_map(LimitPolicy::tables_mut).filter_map(take).collect()
}

/// The limits with these identities, in this order.
pub(super) fn find(policy: &Policy, identities: &[String]) -> io::Result<Vec<(Arc<Memory>, Rule)>> {
    let tables = policy.limits.iter().flat_map(LimitPolicy::tables);
    let all: HashMap<_, _> = tables.map(|(id, limit, rule)| (id, (&limit.memory, rule))).collect();
    let find = |id: &String| all.get(&**id).map(|(memory, rule)| (Arc::clone(memory), **rule));
    let found: Option<_> = identities.iter().map(find).collect();
    found.ok_or_else(|| io::Error::other("the two processes disagree about their limits"))
}

/// Gives the size of the state. Nothing may use the limits meanwhile.
pub(super) fn send(
    channel: &Channel,
    Snapshot { policy, bans, upstreams, decision_cache, .. }: &Snapshot,
    limits: &[(Arc<Memory>, Rule)],
) -> io::Result<usize> {
    let now = clock::now();
    let state = pack(policy, bans, upstreams, now)?;
    channel.send_bytes(&state)?;
    channel.send(&Counts {
        in_progress: limits.iter().map(|(memory, _)| memory.in_progress(now)).collect(),
        leases: decision_cache.leases.all(now),
        offenders: bans.memory_offenders(now),
    })?;
    Ok(state.len())
}

pub(super) fn receive(
    channel: &Channel,
    Snapshot { policy, bans, upstreams, decision_cache, .. }: &Snapshot,
    limits: Vec<(Arc<Memory>, Rule)>,
) -> io::Result<Vec<Predecessor>> {
    let state = channel.receive_bytes()?;
    let (Counts { in_progress, leases, offenders }, now) = (channel.receive()?, clock::now());
    unpack(&state, policy, bans, upstreams, now)?;
    decision_cache.leases.adopt(leases, now);
    bans.adopt_memory_offenders(offenders, now);
    let each = limits.into_iter().zip(in_progress);
    Ok(each.map(|((memory, rule), taken)| Predecessor::new(memory, &rule, taken, now)).collect())
}
