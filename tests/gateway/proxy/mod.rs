//! Forwarding, upstreams, TLS, reload and drain.
