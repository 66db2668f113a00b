//! Orders and renews a certificate for each of the routes' hosts, on the main thread.
//!
//! Each name has a certificate and a schedule of its own, so one that fails holds up no other.
//! Only a running gateway has a [`Manager`], and nothing else talks to a CA.

mod account;
mod certificate;
mod failure;
mod http;
mod jobs;
mod manager;
mod names;
mod order;
mod record;
mod schedule;
mod setup;
mod sharing;
mod storage;
#[cfg(test)]
mod tests;

pub(crate) use manager::Manager;
pub(crate) use setup::{Prepared, Setup};
