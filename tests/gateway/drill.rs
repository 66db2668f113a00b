//! `sluicegate drill`.
