//! Takes a request through its limits, in memory and in Redis, and through its upstream's queue.

mod memory;
mod permit;
mod redis;
mod room;
mod stage;
#[cfg(test)]
mod tests;
mod turn;
mod wait;

pub(crate) use permit::Permit;
pub(crate) use redis::DecisionCache as RedisState;
pub(crate) use room::WaitingRoom;
pub(crate) use stage::{Redis, Stage};
pub(crate) use wait::{Declined, WaitOptions};
