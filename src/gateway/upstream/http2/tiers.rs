//! Keeps one client's many streams off the connections that carry others' few.
//!
//! A response waits for all that was sent before it on its connection, and each stream may be sent a
//! whole window ahead. So a client's first 3 streams go on connections of one tier, its next 12 on
//! those of another, then 48, and then the rest.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use crate::limit::Key;

const GROWTH: usize = 4;
pub(in crate::gateway::upstream) const TIERS: usize = 4;

/// How many streams each client has in one pool, with those that wait for a connection.
#[derive(Clone, Default)]
pub(in crate::gateway::upstream) struct OpenStreams(Rc<RefCell<HashMap<Key, usize>>>);

/// One of those streams.
pub(in crate::gateway::upstream) struct Counted {
    streams: OpenStreams,
    client: Option<Key>,
    pub(in crate::gateway::upstream) tier: usize,
}

impl OpenStreams {
    pub(in crate::gateway::upstream) fn add(&self, client: Option<Key>) -> Rc<Counted> {
        let count = client.map_or(1, |client| {
            *self.0.borrow_mut().entry(client).and_modify(|open| *open += 1).or_insert(1)
        });
        let tier = (count.ilog(GROWTH) as usize).min(TIERS - 1);
        Rc::new(Counted { streams: self.clone(), client, tier })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut all = self.streams.0.borrow_mut();
        match self.client.map(|client| all.entry(client)) {
            Some(Entry::Occupied(open)) if *open.get() == 1 => drop(open.remove()),
            Some(Entry::Occupied(mut open)) => *open.get_mut() -= 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::tests::key;

    #[test]
    fn a_clients_tier_rises_with_its_own_open_streams_alone() {
        let (streams, [one, other]) = (OpenStreams::default(), [1, 2].map(|n| Some(key(n))));
        let mut open = Vec::from_iter((0..1000).map(|_| streams.add(one)));
        let sizes = Vec::from_iter(open.chunk_by(|a, b| a.tier == b.tier).map(<[_]>::len));
        assert_eq!(sizes, [3, 12, 48, 937]);
        assert_eq!([other, None].map(|client| streams.add(client).tier), [0; 2]);
        open.truncate(2);
        assert_eq!(streams.add(one).tier, 0);
        drop(open);
        assert!(streams.0.borrow().is_empty());
    }
}
