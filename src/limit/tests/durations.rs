//! What a client is told when all of its key's slots are taken.

use super::*;

/// A `concurrency` limit, and the requests that hold its slots until a given time.
struct Slots<'a> {
    limit: &'a Limit,
    rule: Rule,
    running: Vec<(Nanos, Reservation<'a>)>,
    now: Nanos,
}

impl<'a> Slots<'a> {
    fn new(limit: &'a Limit, max: u64) -> Self {
        Self { limit, rule: rule(max, 1, max), running: Vec::new(), now: START }
    }

    fn pass(&mut self, time: Nanos) {
        self.now += time;
        self.running.sort_by_key(|(end, _)| *end);
        for (end, mut request) in self.running.extract_if(.., |(end, _)| *end <= self.now) {
            request.settle(end, 200, |_| None);
        }
    }

    fn reserve(&self, client: u64) -> Reservation<'a> {
        Reservation::new(vec![Claim::new(self.limit, 0, &self.rule, key(client), 1)], self.now)
    }

    fn begin(&mut self, client: u64, duration: Nanos) -> Result<(), u64> {
        let mut request = self.reserve(client);
        match request.poll(self.now, 0, Waker::noop()) {
            Step::Admitted => self.running.push((self.now + duration, request)),
            Step::Denied(denial) => return Err(denial.retry_after),
            Step::Wait(_) => panic!("it has to wait"),
        }
        Ok(())
    }

    /// Another client's requests, one after another.
    fn learn(&mut self, count: usize, mut duration: impl FnMut() -> Nanos) {
        for _ in 0..count {
            let duration = duration();
            self.begin(0, duration).unwrap();
            self.pass(duration);
        }
    }

    /// What a client that retries twice is told, and whether it gets in.
    fn retry(&mut self, client: u64, duration: Nanos) -> (Vec<u64>, bool) {
        let mut told = Vec::new();
        while let Err(seconds) = self.begin(client, duration) {
            if told.len() == 2 {
                return (told, false);
            }
            told.push(seconds);
            self.pass(seconds * SECOND);
        }
        (told, true)
    }
}

#[test]
fn the_wait_is_what_is_left_of_the_keys_oldest_request() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 2);
    slots.learn(1, || 20 * SECOND);
    slots.begin(2, 20 * SECOND).unwrap();
    for pause in [5, 2, 1] {
        slots.pass(pause * SECOND);
        slots.begin(1, 20 * SECOND).ok();
    }
    assert_eq!(slots.retry(1, SECOND), (vec![17], true));
}

#[test]
fn quick_requests_give_one_second_even_after_slow_ones() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 1);
    for (slow, quick) in [(0, 0), (0, 100), (100, 30)] {
        slots.learn(slow, || 20 * SECOND);
        slots.learn(quick, || 5 * MILLISECOND);
        for age in [0, 2, 100] {
            slots.begin(1, (age + 3) * MILLISECOND).unwrap();
            slots.pass(age * MILLISECOND);
            assert_eq!(slots.retry(1, 0), (vec![1], true));
            slots.pass(1);
        }
    }
}

#[test]
fn before_any_request_has_ended_the_wait_grows_with_their_age() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 1);
    slots.begin(1, DAY).unwrap();
    let mut follow = || slots.begin(1, 0).inspect_err(|it| slots.pass(it * SECOND)).unwrap_err();
    assert_eq!([(); 6].map(|()| follow()), [1, 8, 24, 45, 60, 60]);
}

#[test]
fn a_few_slow_requests_among_many_quick_ones_are_known_by_their_age() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 1);
    slots.learn(1, || 20 * SECOND);
    slots.learn(1000, || 5 * MILLISECOND);
    slots.begin(1, 20 * SECOND).unwrap();
    assert_eq!(slots.retry(1, 0), (vec![1, 19], true));
}

#[test]
fn requests_that_never_end_do_not_hide_a_slot_that_is_soon_free() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 50);
    for _ in 0..49 {
        slots.begin(1, DAY).unwrap();
        slots.learn(1, || 3 * SECOND);
    }
    slots.begin(1, 3 * SECOND).unwrap();
    assert_eq!(slots.retry(1, 0), (vec![3], true));
}

#[test]
fn with_uneven_durations_nine_in_ten_get_in_and_do_not_wait_twice_as_long_as_needed() {
    for max in [1, 3, 10] {
        let (limit, mut rng) = (limit(Kind::Concurrency), fastrand::Rng::with_seed(max));
        // From 4 s to 64 s, and 16 s in the middle.
        let mut duration = || (4.0 * 16_f64.powf(rng.f64()) * SECOND as f64) as Nanos;
        let mut slots = Slots::new(&limit, max);
        slots.learn(10, &mut duration);
        let (mut served, mut needed, mut waited) = (0, 0, 0);
        for _ in 0..500 {
            while slots.begin(1, duration()).is_ok() {}
            let first_end = slots.running.iter().map(|(end, _)| *end).min().unwrap();
            needed += whole_seconds(first_end - slots.now);
            let (told, is_served) = slots.retry(1, duration());
            (served, waited) = (served + u32::from(is_served), waited + told.iter().sum::<u64>());
        }
        println!("max {max}: {served} of 500 served, {waited} s waited, {needed} s needed");
        assert!(served >= 450 && waited < 2 * needed);
    }
}

#[test]
fn a_full_queue_tells_of_the_next_slot_and_one_that_was_waited_in_of_less() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 1);
    slots.rule = queued(Kind::Concurrency, slots.rule, 1);
    slots.learn(1, || 55 * SECOND);
    slots.begin(1, 55 * SECOND).unwrap();
    let mut waiter = slots.reserve(1);
    assert_eq!(waiter.poll(slots.now, 0, Waker::noop()), Step::Wait(slots.now + 30 * SECOND));
    assert_eq!(slots.begin(1, 0), Err(55));
    slots.pass(30 * SECOND);
    let refused = waiter.poll(slots.now, 0, Waker::noop());
    assert_eq!(refused, Step::Denied(Denial { id: 0, retry_after: 10 }));
}

#[test]
fn requests_in_other_gateways_are_as_old_as_the_refusals_that_they_cause() {
    let limit = limit(Kind::Concurrency);
    let mut slots = Slots::new(&limit, 1);
    let claim = Claim::new(&limit, 0, &slots.rule, key(1), 1);
    let told = |slots: &mut Slots, pause| {
        slots.pass(pause * SECOND);
        whole_seconds(claim.slot_expected_at(slots.now) - slots.now).max(1)
    };
    assert_eq!([0, 1, 8, 100].map(|pause| told(&mut slots, pause)), [1, 8, 24, 1]);
    slots.learn(1, || 20 * SECOND);
    assert_eq!([0, 5].map(|pause| told(&mut slots, pause)), [20, 15]);
    // A request that gets in ends the run.
    slots.begin(1, SECOND / 2).unwrap();
    assert_eq!(told(&mut slots, 1), 20);
}

#[test]
fn a_request_that_another_limit_refuses_teaches_nothing() {
    let (limit, other) = (limit(Kind::Concurrency), limit(Kind::FixedWindow));
    let (mut slots, daily) = (Slots::new(&limit, 1), rule(1, 86_400, 1));
    slots.learn(1, || 20 * SECOND);
    send(&other, &daily, 2, slots.now).unwrap();
    for _ in 0..100 {
        request(&[(&limit, &slots.rule), (&other, &daily)], key(2), 1, slots.now).unwrap_err();
    }
    slots.begin(1, 20 * SECOND).unwrap();
    assert_eq!(slots.begin(1, 0), Err(20));
}

#[test]
fn a_retry_for_tokens_allows_for_the_requests_that_hold_them() {
    let charging = Charging { unit: Unit::LlmTokens, ..Charging::default() };
    // Streams of 20 s, each of which holds and uses 600 of the 1000 tokens.
    for (period, first_wait) in [(10, 17 + 2), (86_400, 17)] {
        let limit = Limit { charging: charging.clone(), ..limit(Kind::TokenBucket) };
        let (rule, client) = (rule(1000, period, 1000), key(period.into()));
        let ask = |now| {
            let mut request =
                Reservation::new(vec![Claim::new(&limit, 0, &rule, client, 600)], now);
            (request.poll(now, 0, Waker::noop()), request)
        };
        let mut now = START;
        for _ in 0..2 {
            ask(now).1.charge_tokens(now + 20 * SECOND, 0);
            now += 20 * SECOND;
        }
        let (_, mut running) = ask(now);
        let denial = Denial { id: 0, retry_after: first_wait };
        assert_eq!(ask(now + 3 * SECOND).0, Step::Denied(denial));
        running.charge_tokens(now + 20 * SECOND, 600);
        let retried = ask(now + (3 + first_wait) * SECOND).0;
        assert_eq!(retried == Step::Admitted, period == 10, "{retried:?}");
    }
}
