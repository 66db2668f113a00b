//! An upstream's own request to be left alone for a while.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

use crate::gateway::clock;
use crate::http::response::Response;
use crate::limit::{HOUR, Nanos, SECOND};

/// One absurd header must not stop all traffic for days.
const LONGEST_PAUSE: Nanos = HOUR;

#[derive(Default)]
pub(crate) struct Pause {
    until: AtomicU64,
}

impl Pause {
    pub(crate) fn until(&self) -> Nanos {
        self.until.load(Relaxed)
    }

    pub(super) fn note_response<B>(&self, response: &Response<B>) {
        match response.status {
            StatusCode::TOO_MANY_REQUESTS => self.extend(asked_for(response).unwrap_or(SECOND)),
            StatusCode::SERVICE_UNAVAILABLE => self.extend(asked_for(response).unwrap_or(0)),
            _ => {}
        }
    }

    pub(crate) fn extend(&self, length: Nanos) {
        self.until.fetch_max(clock::now() + length.min(LONGEST_PAUSE), Relaxed);
    }
}

fn asked_for<B>(response: &Response<B>) -> Option<Nanos> {
    let text = response.fields.get("retry-after")?.trim();
    let until_date = || {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(clock::unix_time(date).saturating_sub(clock::now()))
    };
    text.parse().ok().map(|seconds: f64| (seconds * SECOND as f64) as Nanos).or_else(until_date)
}
