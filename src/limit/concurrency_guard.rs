//! The concurrency slots that a response keeps until its body or its tunnel ends.

use std::any::Any;
use std::sync::Arc;

use super::{Key, Memory};

#[derive(Default)]
pub(crate) struct ConcurrencyGuard {
    slots: Vec<(Arc<Memory>, Key, u32)>,
    /// Slots elsewhere, which free themselves when dropped.
    others: Vec<Box<dyn Any>>,
}

impl ConcurrencyGuard {
    pub(crate) fn attach(&mut self, slot: impl Any) {
        self.others.push(Box::new(slot));
    }

    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.slots.append(&mut other.slots);
        self.others.append(&mut other.others);
    }

    pub(super) fn keep(&mut self, memory: &Arc<Memory>, key: Key, cost: u32) {
        self.slots.push((Arc::clone(memory), key, cost));
    }
}

impl Drop for ConcurrencyGuard {
    fn drop(&mut self) {
        for (memory, key, cost) in &self.slots {
            memory.counts.release(*key, *cost);
        }
    }
}
