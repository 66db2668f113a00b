//! The path of a request, from its head to the end of its response. Start at `pipeline`.

mod answers;
pub(crate) mod auth;
mod billing;
mod charges;
mod checks;
mod compression;
mod context;
mod deciding;
mod downstream;
mod fairness;
mod forward;
mod forwarding;
mod hints;
mod metering;
mod pacing;
mod pipeline;
mod rate_headers;
mod reason;
mod redirects;
mod refusal;
mod request_guard;
mod response_body;
mod route_headers;
mod snapshot;
#[cfg(test)]
mod tests;
mod waiting_page;

pub(crate) use downstream::Downstream;
pub(crate) use hints::EarlyHints;
pub(crate) use metering::TunnelThrottles;
pub(crate) use pipeline::serve;
pub(crate) use reason::unreadable_head;
pub(crate) use request_guard::{RequestGuard, Stall};
pub(crate) use response_body::{ResponseBody, SMALL_BODY, Upgraded};
pub(crate) use snapshot::{Snapshot, WorkerState};
