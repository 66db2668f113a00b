//! Reads access logs.
