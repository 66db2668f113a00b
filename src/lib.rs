//! A rate-limiting reverse proxy. This library exists for its binary, tests and benchmarks.
//!
//! Modules import only from those listed after them:
//! `cli`, `server`, `proxy`, `admission`, `store`, `upstream`, `tls`, `config`, `policy`, `limit`.

mod admission;
#[doc(hidden)]
pub mod bench;
mod cli;
mod clock;
mod config;
mod limit;
mod nginx;
mod policy;
mod proxy;
mod server;
mod store;
#[cfg(test)]
mod testing;
mod tls;
mod upstream;

pub use cli::main;
