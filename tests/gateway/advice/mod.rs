//! The commands that say what a configuration would do.
