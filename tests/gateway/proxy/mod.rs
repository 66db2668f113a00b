//! Forwarding, upstreams, TLS, reload and drain.

pub mod kit;

mod balancing;
mod bodies;
mod broken;
mod browser;
mod grpc;
mod headers;
mod http2_upstreams;
mod malformed;
mod nginx;
mod proxy_protocol;
mod reload;
mod running;
mod timeouts;
mod tls;
mod upgrades;
