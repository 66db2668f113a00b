//! A rate-limiting reverse proxy. This library exists for its binary, tests and benchmarks.
//!
//! docs/architecture.md lists the modules, in the order in which they may import from each other.

mod cli;
mod config;
mod gateway;
mod http;
mod limit;
mod policy;
mod tools;

pub use cli::main;
#[cfg(fuzzing)]
pub use tools::fuzz::fuzz_target;

#[doc(hidden)]
pub use tools::bench;
