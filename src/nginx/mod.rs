//! Translates an nginx configuration.
