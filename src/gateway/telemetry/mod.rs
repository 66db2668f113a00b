//! What the gateway tells of itself: counters, refusals, heaviest keys, health, and both logs.

pub(crate) mod access;
mod heaviest;
mod log;
pub(crate) mod main_log;
mod meters;
mod networks;
mod outcome;
mod overload_log;
mod record;
mod refusals;
mod traces;
mod upstream_health;

pub(crate) use heaviest::{Heavy, Label};
pub(crate) use log::Sink;
pub(crate) use meters::{LimitTotals, Meters, UpstreamTotals};
pub(crate) use outcome::Outcome;
pub(crate) use record::RequestRecord;
pub(crate) use refusals::{Cause, Count, Refused};
pub(crate) use traces::{Trace, Tracer};
pub(crate) use upstream_health::Reading;
