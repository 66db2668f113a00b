//! Forwarding, upstreams, TLS, reload and drain.

pub mod kit;

mod addresses;
mod backups;
mod balancing;
mod bodies;
mod broken;
mod browser;
mod chunks;
mod compression;
mod connection_auth;
mod cuts;
mod grpc;
mod headers;
mod http2_upstreams;
mod keep_alive;
mod large_heads;
mod malformed;
mod nginx;
mod proxy_protocol;
mod redirects;
mod reload;
mod responses;
mod running;
mod self_signed;
mod streams;
mod timeouts;
mod tls;
mod upgrades;
