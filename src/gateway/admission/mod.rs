//! Takes a request through its limits, in memory and in Redis, and through its upstream's queue.

mod memory;
mod permit;
mod redis;
mod room;
mod settle;
#[cfg(test)]
mod tests;
mod turn;
mod wait;

pub(crate) use permit::{Permit, Redis};
pub(crate) use redis::{DecisionCache, Leases};
pub(crate) use room::WaitingRoom;
pub(crate) use turn::Arrival;
pub(crate) use wait::{Declined, WaitOptions};
