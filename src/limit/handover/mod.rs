//! Passes a limit's memory to another process, as an upgrade does.
//!
//! A key has one count at all times. The new process gets the counts, with the holds and places of
//! the requests under way. From then on the old process counts nothing itself: those requests, and
//! any that it has yet to read, reserve and settle in the new one's tables.

mod calls;
mod forwarded;
mod predecessor;

pub(crate) use calls::{Call, InProgress, Reply, Successor};
pub(crate) use predecessor::Predecessor;
