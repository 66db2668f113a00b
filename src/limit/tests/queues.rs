//! Waiting in line.

use proptest::prelude::*;

use super::world::World;
use super::*;
use crate::tools::testing::seeded;

fn leaky(per_second: u64, places: u32) -> (Limit, Rule) {
    (limit(Kind::LeakyBucket), queued(Kind::LeakyBucket, rule(per_second, 1, 1), places))
}

#[test]
fn a_coarse_timer_does_not_lower_the_rate() {
    let ((limit, rule), mut world) = (leaky(1500, 1500), World::new());
    world.tick = 2 * MILLISECOND;
    world.arrive(&[(&limit, &rule)], 1501);
    world.run_for(SECOND);
    assert_eq!(world.admitted.len(), 1501);
}

#[test]
fn a_long_stall_is_not_made_up_with_a_burst() {
    let ((limit, rule), mut world) = (leaky(10, 20), World::new());
    world.arrive(&[(&limit, &rule)], 21);
    world.now += SECOND;
    world.run_for(0);
    assert_eq!(world.admitted.len(), 2);
}

#[test]
fn stacked_queues_release_no_burst() {
    let ((own, own_rule), (global, global_rule)) = (leaky(2, 5), leaky(10, 50));
    let mut world = World::new();
    world.arrive(&[(&global, &global_rule)], 20);
    world.arrive(&[(&own, &own_rule), (&global, &global_rule)], 3);
    world.run_for(MINUTE);
    assert_eq!(world.departures()[20..], [(20, 2000), (21, 2500), (22, 3000)]);
}

#[test]
fn a_request_that_cannot_leave_in_time_is_refused_on_arrival() {
    let rule = Rule { queue: Queue::within(100, 2 * SECOND), ..rule(1, 1, 1) };
    let (limit, mut world) = (limit(Kind::LeakyBucket), World::new());
    world.arrive(&[(&limit, &rule)], 4);
    assert_eq!((world.waiting(), world.denied[0].2.retry_after), (vec![1, 2], 1));
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_full_queue_drains_in_order_and_its_retry_after_is_true(
        kind in prop::sample::select(&RATES[..]),
        (count, seconds, places) in (1..6u64, 1..5u32, 1..25u32),
        max_wait in prop::option::of(1..30u64),
        offset in 0..5 * SECOND,
    ) {
        let mut rule = queued(kind, rule(count, seconds, count), places);
        if let Some(seconds) = max_wait {
            rule.queue = Queue::within(places, seconds * SECOND);
        }
        let probe = |delay: Option<u64>| {
            let (limit, mut world) = (limit(kind), World::new());
            world.now += offset;
            world.arrive(&[(&limit, &rule)], count as usize + places as usize + 1);
            let (refused, retry_after) = (world.denied.len(), world.denied[0].2.retry_after);
            assert!(max_wait.is_some() || refused == 1, "a place went unused");
            if let Some(delay) = delay {
                world.run_for(delay * SECOND);
                world.arrive(&[(&limit, &rule)], 1);
            }
            let is_taken = world.denied.len() == refused;
            let before = world.denied.len();
            world.run_for(HOUR);
            assert!(world.waiting().is_empty() && world.denied.len() == before, "a waiter was dropped");
            assert!(world.departures().is_sorted());
            (retry_after, is_taken)
        };
        let (retry_after, _) = probe(None);
        prop_assert!(probe(Some(retry_after)).1);
        prop_assert!(!probe(Some(retry_after - 1)).1);
    }
}
