//! Where limits and usage are kept beyond the process's own memory.

pub(crate) mod bans;
pub(crate) mod redis;
pub(crate) mod revocations;
mod seal;
mod state_file;
pub(crate) mod usage;

pub(crate) use seal::Seal;
#[cfg(any(test, fuzzing))]
pub(crate) use state_file::fuzz as fuzz_state;
pub(crate) use state_file::{StateFile, default_folder, pack, unpack};
