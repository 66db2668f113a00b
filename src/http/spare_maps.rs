//! The header maps of ended requests, kept for responses. Making one costs more than filling it.

use std::cell::RefCell;

use http::HeaderMap;

/// With these two caps, a worker keeps a few MB at most.
const MAX_KEPT: usize = 256;
const MAX_CAPACITY: usize = 24;

thread_local! {
    static SPARE: RefCell<Vec<HeaderMap>> = const { RefCell::new(Vec::new()) };
}

/// An empty map with room for so many fields.
pub(super) fn take(count: usize) -> HeaderMap {
    let spare = SPARE.with_borrow_mut(Vec::pop).filter(|map| map.capacity() >= count);
    spare.unwrap_or_else(|| HeaderMap::try_with_capacity(count).unwrap_or_default())
}

pub(crate) fn keep(mut map: HeaderMap) {
    // The capacity leaves out the room for a name's further values.
    if (1..=MAX_CAPACITY).contains(&map.capacity()) && map.len() <= MAX_CAPACITY {
        map.clear();
        // A request that is dropped with its worker's thread may find the list gone.
        _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_KEPT {
                spare.push(map);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderValue, header};

    use super::*;

    #[test]
    fn a_map_comes_back_empty_and_only_so_many_small_ones_are_kept() {
        for capacity in [2 * MAX_CAPACITY, MAX_CAPACITY].repeat(2 * MAX_KEPT) {
            let mut map = HeaderMap::with_capacity(capacity);
            map.append(header::COOKIE, HeaderValue::from_static("secret"));
            keep(map);
        }
        drop(take(1));
        let mut repeating = HeaderMap::new();
        (0..1000).for_each(|_| _ = repeating.append(header::COOKIE, HeaderValue::from(0)));
        keep(repeating);
        assert_eq!(SPARE.with_borrow(Vec::len), MAX_KEPT - 1);
        let maps: Vec<_> = (0..2 * MAX_KEPT).map(|_| take(1)).collect();
        assert!(maps.iter().all(|map| map.is_empty() && map.capacity() <= MAX_CAPACITY));
        assert_eq!(maps.iter().filter(|map| map.capacity() == MAX_CAPACITY).count(), MAX_KEPT - 1);
    }
}
