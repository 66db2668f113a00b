//! The admin listener, metrics and logs.
