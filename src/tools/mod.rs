//! What works offline.

pub mod bench;
pub(crate) mod demo;
pub(crate) mod drill;
pub(crate) mod explain;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod nginx;
pub(crate) mod replay;
pub(crate) mod terminal;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod unverified_tls;
