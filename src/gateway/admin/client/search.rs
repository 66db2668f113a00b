//! Finds all that belongs to the client whom an operator has named.
//!
//! The text is tried as a key of every limit. What has lately been seen of those keys leads to the
//! client's other keys, its addresses and its consumer.

use std::collections::HashMap;
use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::IpNet;

use crate::gateway::admin::fleet::Peers;
use crate::gateway::admin::keys;
use crate::gateway::admin::refusals::Row;
use crate::gateway::proxy::Snapshot;
use crate::limit::{HOUR, Key, MILLISECOND, Nanos};
use crate::policy::{
    ANONYMOUS_PLAN, Attribute, Consumer, LimitPolicy, Policy, Subject, key_digest, parse_network,
};

/// After this an address may be somebody else's.
const LINKED_FOR: Nanos = HOUR;
const MAX_REFUSALS: usize = 20;
const MAX_COUNTS: usize = 2000;

pub(super) struct Client<'p> {
    snapshot: &'p Snapshot,
    /// If it was named by one.
    pub(super) network: Option<IpNet>,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) consumers: Vec<String>,
    /// By the limit's position.
    pub(super) counts: IndexMap<(usize, Key), Count<'p>>,
    /// The latest first.
    pub(super) refusals: Vec<Refusal>,
}

pub(super) struct Count<'p> {
    pub(super) limit: &'p LimitPolicy,
    pub(super) subject: Subject<'p>,
    /// As the lists show it, if it has been seen.
    pub(super) text: Option<String>,
    /// The operator's text is its key.
    pub(super) is_named: bool,
    /// It is the client's for sure, even if nothing is counted.
    pub(super) is_certain: bool,
    pub(super) is_plan_known: bool,
}

impl Count<'_> {
    /// Many clients share it, and nothing shows that this one's requests fall under it.
    pub(super) fn is_doubtful(&self) -> bool {
        self.limit.key.is_aggregate() && !self.is_certain && !self.is_named
    }
}

pub(super) struct Refusal {
    pub(super) row: Row,
    /// The name of the other gateway that made it.
    pub(super) gateway: Option<String>,
    pub(super) ago: Nanos,
}

impl<'p> Client<'p> {
    /// `text` may be a key's id, which `limit` then places if nothing else does.
    pub(super) fn find(
        snapshot: &'p Snapshot,
        peers: &Peers,
        (text, limit): (&str, Option<usize>),
        now: Nanos,
    ) -> Self {
        let (addresses, consumers, counts, refusals) = Default::default();
        let network = parse_network(text).map(|network| network.trunc());
        let mut client = Self { snapshot, network, addresses, consumers, counts, refusals };
        let id = keys::of_id(text);
        match id.zip(limit) {
            Some((key, limit)) => client.add_seen(limit, key, None, None).is_named = true,
            None if id.is_none() => client.add_named(text),
            None => {}
        }
        client.follow_heaviest(id, now);
        client.follow_refusals(all_refusals(snapshot, peers, now), id);
        if client.is_someone() {
            client.add_aggregates();
        }
        client
    }

    /// Whether the limits were too many to try them all.
    pub(super) fn is_partial(&self) -> bool {
        self.counts.len() >= MAX_COUNTS
    }

    /// Whether the text is an address, a consumer's name, or a key that has been seen.
    pub(super) fn is_someone(&self) -> bool {
        self.network.is_some()
            || !(self.consumers.is_empty() && self.refusals.is_empty())
            || self.counts.values().any(|count| count.is_certain)
    }

    /// Without the first address of a named prefix, which only stands for it in the look-ups.
    pub(super) fn real_addresses(&self) -> Vec<IpAddr> {
        let prefix = self.network.filter(|network| network.prefix_len() < network.max_prefix_len());
        let stand_in = prefix.map(|prefix| prefix.addr());
        self.addresses.iter().copied().filter(|address| Some(*address) != stand_in).collect()
    }

    fn policy(&self) -> &'p Policy {
        &self.snapshot.policy
    }

    fn listed(&self, name: Option<&str>) -> Option<&'p Consumer> {
        self.policy().consumers.as_ref()?.named(name?)
    }

    fn add_named(&mut self, text: &str) {
        let policy = self.policy();
        let owner = policy.consumers.as_ref().and_then(|known| {
            let by_key = || Some(&known.list[*known.owners.get(&key_digest(text.as_bytes()))?]);
            known.named(text).or_else(by_key)
        });
        self.consumers.extend(owner.map(|owner| owner.name.clone()));
        self.addresses.extend(self.network.filter(is_one_client).map(|network| network.addr()));
        let plan = self.snapshot.auth.iter().find_map(|service| service.cache.plan_of(text));
        for (position, limit) in policy.limits.iter().enumerate() {
            let is_certain = limit.key.parts == [Attribute::Ip]
                || (limit.key.parts == [Attribute::Consumer]
                    && (owner.is_some() || plan.is_some()))
                || limit.key.parts == [Attribute::Global];
            for texts in readings(policy, position, text) {
                let found = policy.subjects(limit, &texts, None, (None, plan.as_deref()));
                for (subject, order) in found.into_iter().flatten().zip(0..) {
                    if let Some(count) = self.add(position, subject) {
                        count.is_named = true;
                        count.is_certain |= is_certain && order == 0;
                        count.is_plan_known |= plan.is_some();
                    }
                }
            }
        }
    }

    /// The counts that all clients of a route share.
    fn add_aggregates(&mut self) {
        let policy = self.policy();
        for (route, usage) in
            policy.routes.iter().flat_map(|it| it.limits.iter().map(move |usage| (it, usage)))
        {
            let limit = &policy.limits[usage.id];
            let text = match &limit.key.parts[..] {
                [Attribute::Global] => "global",
                [Attribute::Route] => &route.name,
                _ => continue,
            };
            let found = policy.subjects(limit, &[text.into()], None, (None, None));
            for subject in found.into_iter().flatten() {
                if let Some(count) = self.add(usage.id, subject) {
                    count.text.get_or_insert_with(|| text.into());
                }
            }
        }
    }

    fn add(&mut self, position: usize, subject: Subject<'p>) -> Option<&mut Count<'p>> {
        (!self.is_partial()).then(|| self.insert(position, subject))
    }

    fn insert(&mut self, position: usize, subject: Subject<'p>) -> &mut Count<'p> {
        let (policy, limit) = (self.policy(), &self.policy().limits[position]);
        // Only its requests tell the plan that a token or an auth service gives.
        let is_plan_known = limit.rules.plans.is_empty()
            || limit.counts_plans_apart()
            || subject.is_fallback
            || (subject.consumer.is_some() && policy.auth.is_empty());
        let (text, is_named, is_certain) = Default::default();
        let count = Count { limit, subject, text, is_named, is_certain, is_plan_known };
        self.counts.entry((position, count.subject.key)).or_insert(count)
    }

    /// A count of which only the hash is known, with what a request has told of it.
    fn add_seen(
        &mut self,
        position: usize,
        key: Key,
        consumer: Option<&str>,
        plan: Option<&str>,
    ) -> &mut Count<'p> {
        let (policy, limit) = (self.policy(), &self.policy().limits[position]);
        let consumer = self.listed(consumer).or_else(|| policy.consumer_with(limit, key));
        let is_new = !self.counts.contains_key(&(position, key));
        // The list may have given a consumer another plan since. A count that is apart keeps its own.
        let is_settled =
            policy.auth.is_empty() && policy.jwt.is_none() && !limit.counts_plans_apart();
        let listed_plan = consumer.map(|one| &*one.plan);
        let plan = if is_settled { listed_plan.or(plan) } else { plan.or(listed_plan) };
        let seen = policy.subject_with(limit, key, consumer, plan.unwrap_or(ANONYMOUS_PLAN));
        let count = self.insert(position, seen.clone());
        if is_new || !count.is_plan_known {
            count.subject = Subject { ban_key: count.subject.ban_key, ..seen };
            count.is_plan_known = plan.is_some() || limit.rules.plans.is_empty();
        }
        count.is_certain = true;
        count
    }

    fn follow_heaviest(&mut self, id: Option<Key>, now: Nanos) {
        for (position, limit) in self.policy().limits.iter().enumerate() {
            for heavy in self.snapshot.meters.heaviest(position, now) {
                let label = &heavy.label;
                let is_named = Some(heavy.key) == id || self.is_named(position, heavy.key);
                if !is_named && !self.has_consumer(&label.consumer) {
                    continue;
                }
                let is_name = limit.key.parts == [Attribute::Consumer];
                let consumer = if is_name { Some(&label.text) } else { label.consumer.as_ref() };
                let (name, plan) = (consumer.map(String::as_str), label.plan.as_deref());
                let count = self.add_seen(position, heavy.key, name, plan);
                count.text = Some(label.text.clone());
                count.is_named |= is_named;
                if !limit.key.is_aggregate() {
                    self.link(label.address, name, plan);
                }
            }
        }
    }

    fn is_named(&self, position: usize, key: Key) -> bool {
        self.counts.get(&(position, key)).is_some_and(|count| count.is_named)
    }

    fn has_consumer(&self, name: &Option<String>) -> bool {
        self.network.is_none() && name.as_ref().is_some_and(|name| self.consumers.contains(name))
    }

    fn follow_refusals(&mut self, all: Vec<Refusal>, id: Option<Key>) {
        let limits = self.policy().limits.iter().zip(0..);
        let positions: HashMap<_, usize> = limits.map(|(it, at)| (&*it.limit.name, at)).collect();
        let place = |limit: &str, id: &str| Some((*positions.get(limit)?, keys::of_id(id)?));
        // An id that another gateway gave a key in its memory is known only from its refusals.
        let is_its_own = |Refusal { row, .. }: &Refusal| {
            let mut own = row.counts.iter().filter(|count| !count.aggregate);
            self.network.is_some_and(|network| network.contains(&row.address))
                || self.has_consumer(&row.consumer)
                || own.any(|count| {
                    place(&count.limit, &count.id)
                        .is_some_and(|(at, key)| Some(key) == id || self.is_named(at, key))
                })
        };
        let mut own: Vec<_> = all.into_iter().filter(is_its_own).collect();
        own.sort_by_key(|refusal| refusal.ago);
        own.truncate(MAX_REFUSALS);

        // A whole network has many clients, whose counts are not its own.
        let leads_on = self.network.is_none_or(|network| is_one_client(&network));
        for Refusal { row, gateway, ago } in own.iter().filter(|_| leads_on) {
            let (consumer, is_linked) = (row.consumer.as_deref(), *ago < LINKED_FOR);
            for seen in &row.counts {
                let Some((at, key)) = place(&seen.limit, &seen.id) else { continue };
                let is_here = gateway.is_none() || self.policy().limits[at].limit.redis.is_some();
                if is_here && (is_linked || Some(key) == id || self.is_named(at, key)) {
                    let count = self.add_seen(at, key, consumer, seen.plan.as_deref());
                    count.text.get_or_insert_with(|| seen.key.clone());
                    count.is_named |= Some(key) == id;
                }
            }
            if is_linked {
                let plan = row.counts.iter().find_map(|count| count.plan.as_deref());
                self.link(Some(row.address), consumer, plan);
            }
        }
        self.refusals = own;
    }

    /// Adds the counts that a request of this address and consumer falls under for sure.
    fn link(&mut self, address: Option<IpAddr>, consumer: Option<&str>, plan: Option<&str>) {
        let (policy, listed) = (self.policy(), self.listed(consumer));
        let address = address.filter(|address| !self.addresses.contains(address));
        let new_consumer = consumer.filter(|name| self.consumers.iter().all(|it| it != name));
        self.addresses.extend(address);
        self.consumers.extend(new_consumer.map(String::from));
        let plan =
            plan.filter(|_| listed.is_none() || policy.jwt.is_some() || !policy.auth.is_empty());
        for (position, limit) in policy.limits.iter().enumerate() {
            let text = match &limit.key.parts[..] {
                [Attribute::Ip] => address.map(|address| limit.key.network_label(address)),
                [Attribute::Consumer] => consumer.map(String::from),
                _ => None,
            };
            let Some(text) = text else { continue };
            let found = policy.subjects(limit, &[text.clone().into()], None, (listed, plan));
            for subject in found.into_iter().flatten() {
                if let Some(count) = self.add(position, subject) {
                    count.text.get_or_insert_with(|| text.clone());
                    count.is_plan_known |= plan.is_some_and(|plan| plan == count.subject.plan);
                }
            }
        }
    }
}

fn is_one_client(network: &IpNet) -> bool {
    network.prefix_len() >= network.max_prefix_len().min(64)
}

/// The ways to share out `text` among the parts of a limit's key.
fn readings(policy: &Policy, position: usize, text: &str) -> Vec<Vec<Vec<u8>>> {
    let parts = &policy.limits[position].key.parts;
    let split = |separator| text.splitn(parts.len(), separator).map(Vec::from).collect();
    let mut all = vec![split('/')];
    if parts.len() == 1 {
        return all;
    }
    all.push(split(' '));
    // Of the parts, the operator need not name the route.
    let is_open = |part: &&Attribute| !matches!(part, Attribute::Route | Attribute::Global);
    if parts.iter().filter(is_open).count() == 1 {
        let routes = policy.routes.iter().filter(|it| it.limits.iter().any(|it| it.id == position));
        all.extend(routes.map(|route| {
            let text_of = |part: &Attribute| match part {
                Attribute::Route => &route.name,
                Attribute::Global => "global",
                _ => text,
            };
            parts.iter().map(text_of).map(Vec::from).collect()
        }));
    }
    all
}

fn all_refusals(snapshot: &Snapshot, peers: &Peers, now: Nanos) -> Vec<Refusal> {
    let here = snapshot.meters.refusals.clients(now).into_iter().map(|client| Refusal {
        row: Row::of(&client),
        gateway: None,
        ago: now.saturating_sub(client.last_at),
    });
    let reports =
        peers.gateways.iter().filter_map(|peer| Some((peer.report.as_ref()?, peer.age_ms?)));
    let elsewhere = reports.flat_map(|(report, age_ms)| {
        let name = report.status["gateway"]["name"].as_str().unwrap_or("another gateway");
        // On that gateway's own clock.
        let now_ms = report.status["time_ms"].as_u64().unwrap_or(0).saturating_add(age_ms);
        report.refusals.clients.iter().map(move |row| Refusal {
            ago: now_ms.saturating_sub(row.last_ms).saturating_mul(MILLISECOND),
            gateway: Some(name.into()),
            row: row.clone(),
        })
    });
    here.chain(elsewhere).collect()
}
