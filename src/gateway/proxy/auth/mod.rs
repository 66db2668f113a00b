//! Asks an auth service who a request is. Start at `lookup`.

mod answer;
mod cache;
mod call;
mod lookup;
mod question;
mod service;
mod throttle;

pub(super) use lookup::{check, recall};
pub(crate) use service::{CallResult, LookupResult, Service};
