//! Where limits are kept beyond the process's own memory.

mod state_file;

pub(crate) use state_file::StateFile;
