//! A rate-limiting reverse proxy. This library exists for its binary, tests and benchmarks.
//!
//! docs/architecture.md lists the modules, in the order in which they may import from each other.

mod access_log;
mod admin;
mod admission;
#[doc(hidden)]
pub mod bench;
mod cli;
mod clock;
mod config;
mod counters;
mod drill;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod limit;
mod nginx;
mod policy;
mod proxy;
mod replay;
mod response;
mod server;
mod shield;
mod store;
mod telemetry;
mod terminal;
#[cfg(test)]
mod testing;
mod tls;
mod upstream;
mod words;

pub use cli::main;
#[cfg(fuzzing)]
pub use fuzz::fuzz_target;
