//! The `Date` header, formatted once a second.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use http::HeaderValue;

use crate::gateway::clock;
use crate::limit::SECOND;

thread_local! {
    static LATEST: RefCell<(u64, HeaderValue)> = const { RefCell::new((0, HeaderValue::from_static(""))) };
}

pub(super) fn with_date<R>(read: impl FnOnce(&HeaderValue) -> R) -> R {
    let second = clock::now() / SECOND;
    LATEST.with_borrow_mut(|latest| {
        if latest.0 != second
            && let Ok(date) =
                httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(second)).parse()
        {
            *latest = (second, date);
        }
        read(&latest.1)
    })
}
