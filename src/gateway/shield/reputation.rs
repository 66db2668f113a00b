//! How one address has behaved of late. Time is an argument.

use crate::limit::{Expiring, Nanos, Quota, SECOND};

/// So many refusals, or abandoned handshakes, within a second make a flood.
const FLOOD: u32 = 100;
/// How long a paced refusal waits.
pub(crate) const PACE: Nanos = SECOND;
/// Paced refusals that have cost a handshake go out so far apart, and wait up to so long for that.
const TURN: Nanos = SECOND / 50;
const LONGEST_PACE: Nanos = 12 * SECOND;

#[derive(Default)]
pub(super) struct Reputation {
    refusals: Run,
    refusals_paced_until: Nanos,
    /// When the last refusal goes out that has cost a handshake.
    last_turn: Nanos,
    abandoned: Run,
    handshakes: Run,
    handshakes_paced_until: Nanos,
    /// When `connection_rate` is whole again.
    connections_rest_at: Nanos,
}

/// The events of the second that began with the first of them.
#[derive(Default)]
struct Run {
    ends_at: Nanos,
    count: u32,
}

impl Run {
    fn add(&mut self, now: Nanos) -> u32 {
        if now >= self.ends_at {
            *self = Self { ends_at: now + SECOND, count: 0 };
        }
        self.count = self.count.saturating_add(1);
        self.count
    }
}

impl Reputation {
    pub(super) fn is_paced(&self, now: Nanos) -> bool {
        now < self.refusals_paced_until
    }

    /// Says whether this refusal waits.
    pub(super) fn note_refusal(&mut self, now: Nanos) -> bool {
        let waits = self.refusals.add(now) > FLOOD || self.is_paced(now);
        if waits {
            // No `Retry-After` is below a second, so whoever heeds it is never back in time for this.
            self.refusals_paced_until = now + PACE + SECOND;
        }
        waits
    }

    /// When a paced refusal goes out that has cost a handshake. Such refusals take turns, so that a
    /// client which reconnects for each request makes few handshakes, evenly spread.
    pub(super) fn take_turn(&mut self, now: Nanos) -> Option<Nanos> {
        let turn = (self.last_turn + TURN).max(now + PACE);
        Some(turn).filter(|turn| *turn <= now + LONGEST_PACE).inspect(|turn| self.last_turn = *turn)
    }

    pub(super) fn note_abandoned(&mut self, now: Nanos) {
        let is_paced = now < self.handshakes_paced_until;
        // A paced address gets no more than `FLOOD`, and shares those with its honest neighbours.
        if self.abandoned.add(now) >= if is_paced { FLOOD / 2 } else { FLOOD } {
            self.handshakes_paced_until = now + 2 * SECOND;
            if !is_paced {
                self.handshakes = Run { ..self.abandoned };
            }
        }
    }

    pub(super) fn may_handshake(&mut self, now: Nanos) -> bool {
        now >= self.handshakes_paced_until || self.handshakes.add(now) <= FLOOD
    }

    pub(super) fn are_handshakes_paced(&self, now: Nanos) -> bool {
        now < self.handshakes_paced_until
    }

    /// The time until `connection_rate` has a token.
    pub(super) fn connection_wait(&self, quota: Quota, now: Nanos) -> Nanos {
        let depth = quota.interval.saturating_mul(quota.capacity);
        (self.connections_rest_at.saturating_sub(now) + quota.interval).saturating_sub(depth)
    }

    /// A token bucket as deep as the rate's count. The error is the time until it has a token.
    pub(super) fn connect(&mut self, quota: Quota, now: Nanos) -> Result<(), Nanos> {
        if let wait @ 1.. = self.connection_wait(quota, now) {
            return Err(wait);
        }
        self.connections_rest_at = self.connections_rest_at.max(now) + quota.interval;
        Ok(())
    }
}

impl Expiring for Reputation {
    fn expires_at(&self) -> Nanos {
        let paced_until = self.refusals_paced_until.max(self.handshakes_paced_until);
        let runs_end_at = self.refusals.ends_at.max(self.abandoned.ends_at);
        paced_until.max(runs_end_at).max(self.connections_rest_at).max(self.last_turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::{MILLISECOND, Period, Rate};

    #[test]
    fn refusals_wait_from_the_hundred_and_first_for_as_long_as_the_client_is_back_early() {
        let mut reputation = Reputation::default();
        assert!((0..100).all(|n| !reputation.note_refusal(n * MILLISECOND)));
        let mut now = 100 * MILLISECOND;
        for _ in 0..50 {
            assert!(reputation.note_refusal(now));
            now += PACE + 900 * MILLISECOND;
        }
        assert!(!reputation.note_refusal(now + 100 * MILLISECOND));
    }

    #[test]
    fn a_hundred_refusals_a_second_never_wait() {
        let mut reputation = Reputation::default();
        assert!((0..5000).all(|n| !reputation.note_refusal(n * 10 * MILLISECOND)));
    }

    #[test]
    fn refusals_that_cost_a_handshake_go_out_fifty_a_second_as_far_as_the_line_reaches() {
        let mut reputation = Reputation::default();
        let waits = (0..600).map_while(|_| reputation.take_turn(0));
        assert!(waits.eq((1000..=12_000).step_by(20).map(|wait| wait * MILLISECOND)));
        let mut slow = (0..1000).map(|n| 11 * SECOND + (n + 1) * 20 * MILLISECOND);
        assert!(slow.all(|now| reputation.take_turn(now) == Some(now + PACE)));
    }

    #[test]
    fn a_flood_of_abandoned_handshakes_gets_a_hundred_a_second_until_it_stops() {
        let (mut reputation, mut granted) = (Reputation::default(), [0; 10]);
        for now in (0..40_000).map(|n| n * MILLISECOND / 4) {
            if reputation.may_handshake(now) {
                granted[(now / SECOND) as usize] += 1;
                reputation.note_abandoned(now);
            }
        }
        assert_eq!(granted, [100; 10]);
        assert!((0..1000).all(|_| reputation.may_handshake(12 * SECOND)));
    }

    #[test]
    fn a_connection_rate_allows_its_count_at_once_and_refills_evenly() {
        let quota = Quota::new(Rate { count: 50, period: Period::Seconds(1) }, 50);
        let mut reputation = Reputation::default();
        let mut passed = |now| (0..80).filter(|_| reputation.connect(quota, now).is_ok()).count();
        assert_eq!([SECOND, SECOND + 100 * MILLISECOND, 9 * SECOND].map(&mut passed), [50, 5, 50]);
    }
}
