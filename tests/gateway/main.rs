//! The real binary, driven over real sockets. One module to a topic.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, unreachable_pub)]

mod support;

mod acme;
mod admin;
mod advice;
mod attributes;
mod auth;
mod client_certs;
mod commands;
mod deciding;
mod drill;
mod fleet;
mod import;
mod limits;
mod proxy;
mod routes;
mod routing;
mod sdks;
mod shield;
mod size;
mod sockets;
mod traces;
mod units;
mod usage;
