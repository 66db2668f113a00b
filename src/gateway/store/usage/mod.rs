//! The usage ledger: what each consumer was served, by plan, route and hour.
//!
//! Workers count in memory. Each second, the ledger's thread puts the rows that have changed into a
//! numbered batch, and appends that to the file's journal. The journal is folded into the tables of
//! totals now and then, and before a report.
//!
//! Each run of a gateway is a writer with a random id, and a batch holds that writer's totals for
//! the hour so far. So a batch can be written, sent or folded twice, and a file can be copied or
//! shared, without counting anything twice. In a fleet every file holds every writer's batches, and
//! Redis only passes them on.

mod batch;
mod book;
mod counts;
mod file;
mod fold;
mod health;
mod keeper;
mod kept;
mod ledger;
mod locks;
mod output;
mod query;
mod report;
mod reserve;
mod share;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod time;
mod writers;

pub(crate) use book::Role;
pub(crate) use counts::{Account, Counts};
pub(crate) use kept::KeptAccount;
pub(crate) use ledger::Ledger;
pub(crate) use query::{Format, Query};
pub(crate) use report::Report;
