//! What serves.

pub(crate) mod acme;
pub(crate) mod admin;
pub(crate) mod admission;
pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod proxy;
pub(crate) mod server;
pub(crate) mod shield;
pub(crate) mod store;
pub(crate) mod telemetry;
pub(crate) mod tls;
pub(crate) mod upstream;
