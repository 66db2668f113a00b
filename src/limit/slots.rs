//! An array that grows by blocks of one size.
//!
//! Were each table one allocation, every growth would leave a hole of a size that nothing asks for
//! again, and those holes doubled the memory that a key takes.

use std::ops::{Index, IndexMut};

const BLOCK: usize = 128;

#[derive(Default)]
pub(super) struct Slots<T> {
    blocks: Vec<Box<[T; BLOCK]>>,
}

impl<T: Default> Slots<T> {
    pub(super) fn len(&self) -> usize {
        self.blocks.len() * BLOCK
    }

    pub(super) fn get(&self, slot: usize) -> Option<&T> {
        Some(&self.blocks.get(slot / BLOCK)?[slot % BLOCK])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.blocks.iter().flat_map(|block| block.iter())
    }

    /// Empties each slot as it is reached.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = T> {
        self.blocks.iter_mut().flat_map(|block| block.iter_mut()).map(std::mem::take)
    }

    pub(super) fn resize(&mut self, at_least: usize) {
        let empty = || Box::new(std::array::from_fn(|_| T::default()));
        self.blocks.resize_with(at_least.div_ceil(BLOCK), empty);
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;

    fn index(&self, slot: usize) -> &T {
        &self.blocks[slot / BLOCK][slot % BLOCK]
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    fn index_mut(&mut self, slot: usize) -> &mut T {
        &mut self.blocks[slot / BLOCK][slot % BLOCK]
    }
}
