//! Admission on paused time. Times are milliseconds from the start of a test.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::*;
use crate::config::{Origin, Report};
use crate::gateway::clock;
use crate::gateway::upstream::{Pause, Upstream};
use crate::limit::tests::{key, limit, queued, remaining, rule};
use crate::limit::{
    Applicant, Claim, Claims, Kind, Limit, MILLISECOND, MINUTE, Rule, SECOND, Traits,
};

type Use = (Limit, Rule);
/// What became of a request, and when.
type Fate = (&'static str, u64);

const STAYS: u64 = 86_400_000;

struct Rig {
    start: Instant,
    room: WaitingRoom,
    max_waiting: usize,
}

impl Rig {
    async fn new(max_waiting: usize) -> Self {
        // The clock's origin may be later than the moment at which this runtime was paused.
        sleep_until(clock::instant_of(clock::now())).await;
        Self { start: Instant::now(), room: WaitingRoom::default(), max_waiting }
    }

    async fn at(&self, time: u64) {
        sleep_until(self.start + Duration::from_millis(time)).await;
    }

    fn options(&self) -> WaitOptions<'_> {
        WaitOptions {
            room: &self.room,
            max_waiting: self.max_waiting,
            has_other_upstreams: false,
            pause: None,
            longest_pause: 0,
        }
    }

    fn fate<T>(&self, outcome: &Result<T, Declined>) -> Fate {
        let word = match outcome {
            Ok(_) => "ok",
            Err(Declined::OverLimit(_)) => "refused",
            Err(Declined::ClientLeft) => "left",
            Err(Declined::TooManyWaiting) => "too many",
            Err(Declined::Paused { .. }) => "paused",
            Err(Declined::Overloaded { .. }) => "shed",
            Err(Declined::StoreUnavailable) => "no store",
        };
        (word, self.start.elapsed().as_millis() as u64)
    }

    /// Requests by when they arrive and when their clients leave. Each response's head comes at
    /// once, and its body takes a second.
    async fn run(&self, uses: &Use, requests: &[(u64, u64)]) -> Vec<Fate> {
        let request = async |&(arrives, leaves): &(u64, u64)| {
            self.at(arrives).await;
            let mut permit = Permit::new(None);
            let fate =
                self.fate(&permit.admit(claims(uses), self.options(), || self.at(leaves)).await);
            if fate.0 == "ok" {
                permit.charge_response(200, |_| None, false).await;
                sleep(Duration::from_secs(1)).await;
            }
            fate
        };
        join_all(requests.iter().map(request)).await
    }
}

fn limit_of(kind: Kind, (count, seconds): (u64, u32), places: u32) -> Use {
    let capacity = if kind == Kind::LeakyBucket { 1 } else { count };
    (limit(kind), queued(kind, rule(count, seconds, capacity), places))
}

fn claims((limit, rule): &Use) -> Claims<'_> {
    vec![Claim::new(limit, 0, rule, key(1), 1)]
}

fn left((limit, rule): &Use) -> u64 {
    remaining(limit, rule, key(1), clock::now())
}

#[tokio::test(start_paused = true)]
async fn waiters_go_in_order_and_one_that_leaves_gives_up_its_turn() {
    let (rig, leaky) = (Rig::new(9).await, limit_of(Kind::LeakyBucket, (10, 1), 3));
    let requests = [(0, STAYS), (1, 50), (2, STAYS), (3, STAYS), (4, STAYS), (60, STAYS)];
    let fates = [("ok", 0), ("left", 50), ("ok", 100), ("ok", 200), ("refused", 4), ("ok", 300)];
    assert_eq!(rig.run(&leaky, &requests).await, fates);
}

#[tokio::test(start_paused = true)]
async fn a_slot_passes_on_when_the_body_ends_and_a_wait_ends_at_max_wait() {
    let (rig, mut slots) = (Rig::new(9).await, limit_of(Kind::Concurrency, (1, 1), 2));
    slots.1.queue.max_wait = 1500 * MILLISECOND;
    let fates = rig.run(&slots, &[(0, STAYS), (1, STAYS), (2, STAYS)]).await;
    assert_eq!((fates, left(&slots)), (vec![("ok", 0), ("ok", 1000), ("refused", 1502)], 1));
}

#[tokio::test(start_paused = true)]
async fn no_more_than_max_waiting_wait() {
    let (rig, leaky) = (Rig::new(1).await, limit_of(Kind::LeakyBucket, (10, 1), 9));
    let fates = rig.run(&leaky, &[(0, STAYS), (1, STAYS), (2, STAYS), (101, STAYS)]).await;
    assert_eq!(fates, [("ok", 0), ("ok", 100), ("too many", 2), ("ok", 200)]);
    assert_eq!((rig.room.occupied(), leaky.0.memory.waiting()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn both_steps_are_charged_or_neither_and_retry_after_covers_both() {
    for (counts_refused, expected) in [(false, (1, 60)), (true, (0, 3600))] {
        let rig = Rig::new(9).await;
        let [mut early, late] = [(2, 3600), (1, 60)].map(|it| limit_of(Kind::SlidingLog, it, 0));
        early.0.charging.refused_too = counts_refused;
        let request = async |late: Option<&Use>| {
            let mut permit = Permit::new(None);
            permit.hold(claims(&early), rig.options(), || rig.at(STAYS)).await?;
            let Some(late) = late else { return Ok(()) };
            permit.admit(claims(late), rig.options(), || rig.at(STAYS)).await
        };
        request(Some(&late)).await.unwrap();
        if !counts_refused {
            // This one ends between its steps.
            request(None).await.unwrap();
        }
        let Err(Declined::OverLimit(denial)) = request(Some(&late)).await else { panic!("passed") };
        assert_eq!(((left(&early), denial.retry_after), left(&late)), (expected, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_an_early_line_and_its_spacing_unless_it_is_too_long() {
    let (rig, leaky) = (Rig::new(9).await, limit_of(Kind::LeakyBucket, (10, 1), 5));
    let pause = Pause::default();
    pause.extend(5 * MINUTE);
    let request = async |(arrives, longest_pause)| {
        rig.at(arrives).await;
        let options = WaitOptions { longest_pause, pause: Some(&pause), ..rig.options() };
        let mut permit = Permit::new(None);
        permit.hold(claims(&leaky), options, || rig.at(STAYS)).await.unwrap();
        rig.fate(&permit.admit(Claims::new(), options, || rig.at(STAYS)).await)
    };
    let fates = join_all([(0, MINUTE), (1, 5 * MINUTE), (2, 5 * MINUTE)].map(request)).await;
    assert_eq!(fates, [("paused", 0), ("ok", 300_000), ("ok", 300_100)]);
}

#[tokio::test(start_paused = true)]
async fn the_upstreams_queue_charges_only_those_that_get_a_slot() {
    let text = "upstreams.a = { servers = ['http://127.0.0.1:1'], max_in_flight = 1 }
                routes = [{ upstream = 'a' }]";
    let report = Report::default();
    let config = Origin::Text { name: "test", text: text.into() }.load(&report).unwrap();
    let limiter = Upstream::new(config.upstreams[0].clone(), &report).limiter.unwrap();
    let (rig, hourly) = (Rig::new(9).await, limit_of(Kind::SlidingLog, (9, 3600), 0));
    let request = async |(arrives, leaves)| {
        rig.at(arrives).await;
        let who = Applicant { client: key(1), weight: 1, is_consumer: true, max_wait: SECOND };
        let (mut permit, departure) = (Permit::new(None), || rig.at(leaves));
        let arrival = Arrival { who, route: key(1), traits: || Traits::new(|_| None) };
        let slot = permit
            .admit_through(claims(&hourly), (&limiter, arrival), rig.options(), departure)
            .await;
        let fate = rig.fate(&slot);
        sleep(Duration::from_millis(700)).await;
        fate
    };
    let fates = join_all([(0, STAYS), (1, 50), (2, STAYS), (3, STAYS)].map(request)).await;
    assert_eq!(fates, [("ok", 0), ("left", 50), ("ok", 700), ("shed", 1003)]);
    assert_eq!(
        (left(&hourly), limiter.with(|it| it.queue.in_flight()), rig.room.occupied()),
        (7, 0, 0)
    );
}
