//! What the gateway tells of itself: counters, heaviest keys and networks, and both logs.

pub(crate) mod access;
mod heaviest;
mod log;
pub(crate) mod main_log;
mod meters;
mod networks;
mod outcome;
mod overload_log;
mod record;
mod traces;

pub(crate) use heaviest::{Heavy, Label};
pub(crate) use log::Sink;
pub(crate) use meters::{LimitTotals, Meters, RequestTotals, UpstreamTotals};
pub(crate) use outcome::Outcome;
pub(crate) use record::RequestRecord;
pub(crate) use traces::{Trace, Tracer};
