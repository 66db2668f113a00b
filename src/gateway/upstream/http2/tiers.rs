//! Keeps one client's many streams off the connections that carry others' few.
//!
//! A response waits for all that was sent before it on its connection, and each stream may be sent a
//! whole window ahead. So a client's first 3 streams go on connections of one tier, its next 12 on
//! those of another, then 48, and so on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use crate::limit::Key;

const GROWTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::gateway::upstream) struct Tier(u32);

/// How many streams each client has in one pool.
#[derive(Clone, Default)]
pub(in crate::gateway::upstream) struct OpenStreams(Rc<RefCell<HashMap<Key, usize>>>);

/// One of those streams.
pub(in crate::gateway::upstream) struct Counted(OpenStreams, Option<Key>);

impl OpenStreams {
    /// Where the client's next stream belongs.
    pub(in crate::gateway::upstream) fn tier(&self, client: Option<Key>) -> Tier {
        let open = client.and_then(|client| self.0.borrow().get(&client).copied());
        Tier((open.unwrap_or(0) + 1).ilog(GROWTH))
    }

    pub(in crate::gateway::upstream) fn add(&self, client: Option<Key>) -> Counted {
        if let Some(client) = client {
            *self.0.borrow_mut().entry(client).or_default() += 1;
        }
        Counted(self.clone(), client)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let (mut all, client) = (self.0.0.borrow_mut(), self.1);
        match client.map(|client| all.entry(client)) {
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
        let mut open = Vec::from_iter((0..64).map(|_| (streams.tier(one), streams.add(one))));
        let sizes = Vec::from_iter(open.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len));
        assert_eq!(sizes, [3, 12, 48, 1]);
        assert_eq!([other, None].map(|client| streams.tier(client)), [Tier(0); 2]);
        open.truncate(2);
        assert_eq!(streams.tier(one), Tier(0));
        drop(open);
        assert!(streams.0.borrow().is_empty());
    }
}
