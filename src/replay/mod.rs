//! Runs an access log through the limits.
