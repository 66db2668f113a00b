//! The `Date` header, formatted once a second.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, HeaderValue, header};

use crate::gateway::clock;
use crate::limit::SECOND;

thread_local! {
    static LATEST: RefCell<(u64, HeaderValue)> = const { RefCell::new((0, HeaderValue::from_static(""))) };
}

pub(super) fn add_if_missing(headers: &mut HeaderMap) {
    if let Ok(entry) = headers.try_entry(header::DATE) {
        entry.or_try_insert_with(now).ok();
    }
}

fn now() -> HeaderValue {
    let second = clock::now() / SECOND;
    LATEST.with_borrow_mut(|latest| {
        if latest.0 != second
            && let Ok(date) =
                httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second)).parse()
        {
            *latest = (second, date);
        }
        latest.1.clone()
    })
}
