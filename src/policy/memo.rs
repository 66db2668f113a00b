//! What has been worked out from a large request, so that each limit, route and reading of its
//! path does not go through it again. A request of the usual size leaves nothing here.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use super::source::Values;
use super::{Normalize, Rejection};

/// Less than this is cheap to read again. And more is kept only if it is a small part of what was
/// read, as the request may wait for long.
const SMALL: usize = 1024;

#[derive(Default)]
pub(super) struct Memo(OnceCell<Box<Found>>);

#[derive(Default)]
struct Found {
    /// By the test's address.
    tests: RefCell<BTreeMap<usize, bool>>,
    keys: RefCell<Vec<(Part, Result<Values<'static>, Rejection>)>>,
}

/// All that the values of a key's part depend on, within one request.
#[derive(PartialEq)]
pub(super) struct Part {
    /// As the configuration writes it.
    pub(super) attribute: String,
    pub(super) normalize: Option<Normalize>,
    pub(super) takes_unreadable: bool,
    pub(super) body_read: usize,
}

impl Memo {
    /// `size` is how much of the request `work_out` reads.
    pub(super) fn holds<T>(&self, test: &T, size: usize, work_out: impl FnOnce() -> bool) -> bool {
        if size <= SMALL {
            return work_out();
        }
        let mut tests = self.0.get_or_init(Box::default).tests.borrow_mut();
        *tests.entry(std::ptr::from_ref(test).addr()).or_insert_with(work_out)
    }

    pub(super) fn values<'v>(
        &self,
        part: impl FnOnce() -> Part,
        size: usize,
        work_out: impl FnOnce() -> Result<Values<'v>, Rejection>,
    ) -> Result<Values<'v>, Rejection> {
        if size <= SMALL {
            return work_out();
        }
        let (part, keys) = (part(), &self.0.get_or_init(Box::default).keys);
        if let Some((_, known)) = keys.borrow().iter().find(|(known, _)| *known == part) {
            return copy(known);
        }
        let found = work_out();
        if found.iter().flatten().map(|value| value.len()).sum::<usize>() <= SMALL.max(size / 4) {
            keys.borrow_mut().push((part, copy(&found)));
        }
        found
    }
}

fn copy<'v>(found: &Result<Values, Rejection>) -> Result<Values<'v>, Rejection> {
    let values = found.as_ref().map_err(|rejection| *rejection)?;
    Ok(values.iter().map(|value| value.to_vec().into()).collect())
}
