//! Divides something scarce, such as descriptors, so that no one user can take all of it.
//!
//! A user may hold a fixed multiple of what is still free. So one user alone gets most, each of
//! many gets less, and there is always some left for the next.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Key;

pub(crate) struct Resource {
    capacity: AtomicUsize,
    used: AtomicUsize,
}

/// One user's part of a resource.
pub(crate) struct Share {
    resource: &'static Resource,
    multiple: usize,
    used: AtomicUsize,
    /// Which clients have taken the share's second half.
    clients: Mutex<HashMap<Key, usize>>,
}

/// One unit of a share, until it is dropped.
pub(crate) struct Portion<S: Deref<Target = Share>> {
    share: S,
    client: Option<Key>,
}

impl Resource {
    /// It is ample until it is resized.
    pub(crate) const fn new() -> Self {
        Self { capacity: AtomicUsize::new(u32::MAX as usize), used: AtomicUsize::new(0) }
    }

    pub(crate) fn resize(&self, capacity: usize) {
        self.capacity.store(capacity, Relaxed);
    }
}

impl Share {
    pub(crate) fn new(resource: &'static Resource, multiple: usize) -> Self {
        Self { resource, multiple, used: 0.into(), clients: Mutex::default() }
    }

    /// How many more units it can have, if no other user takes any.
    pub(crate) fn room(&self) -> usize {
        let Resource { capacity, used } = self.resource;
        let free = capacity.load(Relaxed).saturating_sub(used.load(Relaxed));
        let lead = free.saturating_mul(self.multiple).saturating_sub(self.used.load(Relaxed));
        lead.div_ceil(self.multiple + 1)
    }
}

impl<S: Deref<Target = Share>> Portion<S> {
    /// A client may have no more of the share's second half than is left of it.
    pub(crate) fn take(share: S, client: Option<Key>) -> Option<Self> {
        let room = Some(share.room()).filter(|room| *room > 0)?;
        let client = client.filter(|_| share.used.load(Relaxed) >= room);
        if let Some(client) = client {
            let mut clients = share.clients.lock();
            *Some(clients.entry(client).or_default()).filter(|held| **held < room)? += 1;
        }
        Some(Self::count(share, client))
    }

    /// For what is in use already, whether there was room or not.
    pub(crate) fn in_use(share: S) -> Self {
        Self::count(share, None)
    }

    fn count(share: S, client: Option<Key>) -> Self {
        share.used.fetch_add(1, Relaxed);
        share.resource.used.fetch_add(1, Relaxed);
        Self { share, client }
    }

    pub(crate) fn share(&self) -> &Share {
        &self.share
    }
}

impl<S: Deref<Target = Share>> Drop for Portion<S> {
    fn drop(&mut self) {
        self.share.used.fetch_sub(1, Relaxed);
        self.share.resource.used.fetch_sub(1, Relaxed);
        let Some(client) = self.client else { return };
        match self.share.clients.lock().entry(client) {
            Entry::Occupied(mut held) if *held.get() > 1 => *held.get_mut() -= 1,
            Entry::Occupied(held) => _ = held.remove(),
            Entry::Vacant(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(share: &Share, client: impl Fn(u64) -> u64) -> Vec<Portion<&Share>> {
        (1..).map_while(|n| Portion::take(share, Some(Key::from_bits(client(n))))).collect()
    }

    #[test]
    fn each_user_leaves_room_for_the_next_and_gives_all_back() {
        static RESOURCE: Resource = Resource::new();
        RESOURCE.resize(1024);
        let shares = [3, 3, 3].map(|multiple| Share::new(&RESOURCE, multiple));
        let held = shares.each_ref().map(|share| fill(share, |n| n));
        assert_eq!(held.each_ref().map(Vec::len), [768, 192, 48]);
        drop(held);
        assert_eq!((shares[0].room(), shares[0].clients.lock().len()), (768, 0));
    }

    #[test]
    fn one_client_leaves_a_quarter_of_a_share_to_the_others() {
        static RESOURCE: Resource = Resource::new();
        RESOURCE.resize(1024);
        let share = Share::new(&RESOURCE, 3);
        let of_one = fill(&share, |_| 1);
        assert_eq!((of_one.len(), fill(&share, |n| n + 1).len()), (576, 192));
    }
}
