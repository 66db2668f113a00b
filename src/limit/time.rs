//! Time as a plain number.

/// Nanoseconds: since the Unix epoch for an instant, or a length of time.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;
pub(crate) const MINUTE: Nanos = 60 * SECOND;
pub(crate) const HOUR: Nanos = 60 * MINUTE;
pub(crate) const DAY: Nanos = 24 * HOUR;
/// The time of something that waiting alone never brings.
pub(crate) const NEVER: Nanos = Nanos::MAX;

/// The fewest whole seconds that cover `length`.
pub(crate) fn whole_seconds(length: Nanos) -> u64 {
    length.div_ceil(SECOND)
}
