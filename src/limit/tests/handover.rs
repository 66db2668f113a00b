//! A limit that passes from one process to the next decides as if there were only one.

use parking_lot::Mutex;

use super::*;

/// The socket between two processes. It keeps all that passed.
#[derive(Default)]
struct Link {
    predecessor: Mutex<Option<Predecessor>>,
    bytes: Mutex<Vec<u8>>,
}

impl Link {
    fn carry<T: serde::Serialize + serde::de::DeserializeOwned>(&self, message: T) -> T {
        let bytes = postcard::to_stdvec(&message).unwrap();
        self.bytes.lock().extend(&bytes);
        postcard::from_bytes(&bytes).unwrap()
    }
}

impl Successor for Link {
    fn call(&self, call: Call) -> Option<Reply> {
        Some(self.carry(self.predecessor.lock().as_mut()?.answer(self.carry(call))))
    }
}

fn hand_over(old: &Limit, new: &Limit, rule: &Rule, now: Nanos) -> Arc<Link> {
    let (from, to, link) = (&old.memory, &new.memory, Arc::<Link>::default());
    let tables =
        [(from.stored_counts(), to.stored_counts()), (from.stored_bans(), to.stored_bans())];
    for (from, to) in tables {
        for batch in from.save(now) {
            let bytes = batch.unwrap().bytes;
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                rest = to.restore(rest, rule, now).unwrap().1;
            }
        }
    }
    let taken = link.carry(from.in_progress(now));
    *link.predecessor.lock() = Some(Predecessor::new(to.clone(), rule, taken, now));
    from.move_to(link.clone());
    link
}

fn strict(kind: Kind, charges_late: bool) -> Limit {
    let statuses = if charges_late { vec![200..=200] } else { Vec::new() };
    let charging = Charging { statuses, refused_too: !charges_late, ..Charging::default() };
    let (within, duration, scope) = (SECOND, SECOND, BanScope::Key);
    let ban = Some(BanRule { after: 4, within, duration, max_duration: 4 * SECOND, scope });
    Limit { charging, ban, ..limit(kind) }
}

#[test]
fn requests_in_three_processes_get_what_they_would_in_one() {
    for (kind, seed) in Kind::ALL.into_iter().flat_map(|kind| (0..20).map(move |it| (kind, it))) {
        let (mut random, rule) = (fastrand::Rng::with_seed(seed), rule(5, 2, 5));
        let [alone, processes @ ..] = &[(); 4].map(|()| strict(kind, seed % 2 == 0));
        let (mut links, mut under_way, mut now) = (Vec::new(), Vec::new(), START);
        for step in 0..600 {
            now += random.u64(..60 * MILLISECOND);
            if step % 200 == 199 && links.len() < 2 {
                links.push(hand_over(
                    &processes[links.len()],
                    &processes[links.len() + 1],
                    &rule,
                    now,
                ));
            }
            let (limit, key) = (&processes[random.usize(..=links.len())], key(random.u64(..3)));
            let mut pair = [alone, limit].map(|limit| reservation(&[(limit, &rule)], key, 1, now));
            let [expected, found] = pair.each_mut().map(|it| it.poll(now, 0, Waker::noop()));
            // When a slot is likely to come free is each process's own estimate.
            assert!(found == expected || kind == Kind::Concurrency, "{kind:?} {seed} {step}");
            assert_eq!(
                found == Step::Admitted,
                expected == Step::Admitted,
                "{kind:?} {seed} {step}"
            );
            under_way.extend((found == Step::Admitted).then_some(pair));
            if random.usize(..12) < under_way.len() {
                let status = if random.bool() { 200 } else { 500 };
                let ended = under_way.swap_remove(random.usize(..under_way.len()));
                ended.into_iter().for_each(|mut it| it.settle(now, status, |_| None));
            }
            assert_eq!(remaining(limit, &rule, key, now), remaining(alone, &rule, key, now));
        }
    }
}

#[test]
fn a_line_keeps_its_order_across_processes() {
    let [old, new] = &[(); 2].map(|()| limit(Kind::Concurrency));
    let rule = queued(Kind::Concurrency, rule(1, 1, 1), 4);
    let arrive = |limit| {
        let mut request = reservation(&[(limit, &rule)], key(1), 1, START);
        (request.poll(START, 0, Waker::noop()), request)
    };
    let mut line = Vec::from([arrive(old).1, arrive(old).1, arrive(old).1]);
    let _link = hand_over(old, new, &rule, START);
    line.extend([arrive(new).1, arrive(old).1]);
    assert!(matches!((arrive(old).0, arrive(new).0), (Step::Denied(_), Step::Denied(_))));
    while line.len() > 1 {
        line.remove(0).settle(START, 200, |_| None);
        let steps = line.iter_mut().rev().map(|it| it.poll(START, 0, Waker::noop()));
        let admitted: Vec<_> = steps.map(|step| step == Step::Admitted).collect();
        assert_eq!(admitted.iter().position(|is| *is), Some(line.len() - 1));
    }
}

#[test]
fn a_process_that_dies_leaves_no_slot_and_no_place_taken() {
    let [old, new] = &[(); 2].map(|()| limit(Kind::Concurrency));
    let rule = queued(Kind::Concurrency, rule(2, 1, 2), 4);
    let arrive = || reservation(&[(old, &rule)], key(1), 1, START).poll(START, 0, Waker::noop());
    arrive();
    let link = hand_over(old, new, &rule, START);
    assert!(matches!((arrive(), arrive()), (Step::Admitted, Step::Wait(_))));
    *link.predecessor.lock() = None;
    assert_eq!((remaining(new, &rule, key(1), START), new.memory.waiting()), (2, 0));
}

#[test]
fn the_calls_of_version_1_are_encoded_the_same() {
    let [old, new] = &[(); 2].map(|()| strict(Kind::FixedWindow, false));
    let rule = queued(Kind::FixedWindow, rule(1, 60, 1), 1);
    let link = hand_over(old, new, &rule, START);
    let arrive = |goal| {
        let mut request = reservation(&[(old, &rule)], key(1), 1, START);
        request.goal = goal;
        request.poll(START, 0, Waker::noop());
        request
    };
    arrive(Goal::Hold).abandon(START);
    let requests = [Goal::Spend; 3].map(arrive);
    requests.into_iter().for_each(|mut request| request.abandon(START));
    let claim = Claim::new(old, 0, &rule, key(1), 1);
    claim.spend(START, 2);
    claim.set_used(START, 3);
    claim.look(START);
    claim.pardon();
    old.memory.counts.hold(claim.ask(), START);
    assert!(*link.bytes.lock() == include_bytes!("../../../tests/fixtures/v1-upgrade.calls"));
}
