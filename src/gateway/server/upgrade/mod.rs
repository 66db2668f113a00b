//! Replaces the running binary with the one that is now at its path.
//!
//! The old process starts the new one as its child, and the two talk over the child's standard input:
//!
//! 1. The old one sends an `Offer`: its sockets, and the seeds of its limits.
//! 2. The new one starts up, short of accepting, and says `Ready`. The old one serves meanwhile.
//! 3. The old one pauses, and sends its `Counts`. The new one loads them, and says `Loaded`.
//! 4. The old one sends `Commit`. Up to then, any failure leaves it serving as before.
//! 5. The new one accepts. The old one drains, and sends it each call on a limit.

mod channel;
mod command;
mod counts;
mod messages;
mod predecessor;
mod successor;

pub(crate) use command::ask_to_upgrade;
pub(super) use command::{Asker, CommandSocket};
pub(super) use counts::seeds;
pub(super) use messages::{Offer, OfferedListener, OfferedStateFile, Request};
pub(super) use predecessor::{Draining, Inheritance, Predecessor};
pub(super) use successor::{Place, Successor};
