//! Rehearses floods against a private copy of a configuration.
