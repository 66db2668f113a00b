//! `sluicegate import`.
