//! Clients, gateways and an upstream with a pool of workers, on a virtual clock.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Wake, Waker};

use fastrand::Rng;
use parking_lot::Mutex;

use super::visitors::Looks;
use crate::limit::{
    Applicant, Flight, HOUR, LoadControl, MILLISECOND, Nanos, SECOND, Turn, TurnStatus,
};

pub(super) const START: Nanos = 1000 * HOUR;
const MAX_WAIT: Nanos = 10 * SECOND;
const PLACES: usize = 10_000;
const STEP: Nanos = 250 * MILLISECOND;

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) looks: Looks,
    pub(super) is_bot: bool,
    /// In seconds: how long it takes a worker, if it needs one, and how long it then waits without one.
    pub(super) work: f64,
    pub(super) idle: f64,
}

/// Of one kind of client, since the last [`World::count_from_here`].
#[derive(Debug, Default)]
pub(super) struct Fate {
    pub(super) sent: usize,
    pub(super) held_back: usize,
    pub(super) shed: usize,
    pub(super) served: usize,
    pub(super) served_in_a_second: usize,
}

#[derive(Clone, Copy)]
struct Job {
    request: Request,
    sent_at: Nanos,
    gateway: usize,
    flight: Flight,
}

enum Event {
    Arrives(Request),
    LeavesWorker(Job),
    IsAnswered(Job),
    WaitEnds(usize, Turn),
}

struct WakeLog((usize, Turn), Arc<Mutex<Vec<(usize, Turn)>>>);

impl Wake for WakeLog {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

pub(super) struct World {
    pub(super) gateways: Vec<LoadControl>,
    pub(super) workers: usize,
    /// How long a client waits in a queue.
    pub(super) patience: Nanos,
    pub(super) now: Nanos,
    pub(super) visitors: Fate,
    pub(super) bots: Fate,
    /// By workers, or waiting for one.
    pub(super) most_held: usize,
    /// In seconds of a worker.
    work_done: f64,
    counted_from: Nanos,
    busy: usize,
    backlog: VecDeque<Job>,
    waiting: HashMap<(usize, Turn), Job>,
    woken: Arc<Mutex<Vec<(usize, Turn)>>>,
    events: BTreeMap<(Nanos, u64), Event>,
    random: Rng,
}

pub(super) fn nanos(seconds: f64) -> Nanos {
    (seconds * SECOND as f64) as Nanos
}

/// Exponentially distributed.
pub(super) fn around(mean: f64, random: &mut Rng) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

/// Requests a second, and what one is like, at so many seconds into a run.
pub(super) type Flow<'a> = (&'a dyn Fn(f64) -> f64, &'a dyn Fn(f64, &mut Rng) -> Request);

impl World {
    pub(super) fn new(seed: u64, gateways: u64, workers: usize) -> Self {
        Self {
            gateways: (0..gateways).map(|n| LoadControl::new(None, seed + n, START)).collect(),
            workers,
            patience: MAX_WAIT,
            now: START + seed * 1370 * MILLISECOND % (10 * SECOND),
            visitors: Fate::default(),
            bots: Fate::default(),
            most_held: 0,
            work_done: 0.0,
            counted_from: 0,
            busy: 0,
            backlog: VecDeque::new(),
            waiting: HashMap::new(),
            woken: Arc::default(),
            events: BTreeMap::new(),
            random: Rng::with_seed(seed),
        }
    }

    pub(super) fn count_from_here(&mut self) {
        (self.visitors, self.bots) = Default::default();
        (self.most_held, self.work_done, self.counted_from) = (0, 0.0, self.now);
    }

    pub(super) fn utilization(&self) -> f64 {
        self.work_done * SECOND as f64 / (self.now - self.counted_from) as f64 / self.workers as f64
    }

    pub(super) fn run(&mut self, seconds: f64, flows: &[Flow]) {
        let began = self.now;
        while self.now < began + nanos(seconds) {
            let (end, elapsed) = (self.now + STEP, (self.now - began) as f64 / SECOND as f64);
            for (rate, make) in flows {
                let mut at = self.now;
                loop {
                    at = at.saturating_add(nanos(around(1.0 / rate(elapsed), &mut self.random)));
                    if at >= end {
                        break;
                    }
                    let request = make(elapsed, &mut self.random);
                    self.plan(at, Event::Arrives(request));
                }
            }
            while let Some(first) = self.events.first_entry().filter(|it| it.key().0 < end) {
                let ((at, _), event) = first.remove_entry();
                self.now = at;
                self.happen(event);
                self.wake();
            }
            self.now = end;
            self.gateways.iter_mut().for_each(|gateway| gateway.advance(end));
            self.wake();
        }
    }

    /// As after `kill -9` just after a save. The upstream goes on with what it has.
    pub(super) fn restart(&mut self, keeps_state: bool) {
        let mut new = LoadControl::new(None, 0, self.now);
        if keeps_state {
            let saved = postcard::to_stdvec(&self.gateways[0].learned(self.now)).unwrap();
            new.restore(postcard::from_bytes(&saved).unwrap(), self.now);
        }
        self.gateways[0] = new;
        self.waiting.clear();
        self.events.retain(|_, event| !matches!(event, Event::IsAnswered(_)));
        let at_work = self.events.values_mut().filter_map(|event| match event {
            Event::LeavesWorker(job) => Some(job),
            _ => None,
        });
        at_work.chain(&mut self.backlog).for_each(|job| job.request.idle = 1e6);
    }

    fn plan(&mut self, at: Nanos, event: Event) {
        self.events.insert((at, self.random.u64(..)), event);
    }

    fn tally(&mut self, job: &Job, count: impl FnOnce(&mut Fate)) {
        if job.sent_at >= self.counted_from {
            count(if job.request.is_bot { &mut self.bots } else { &mut self.visitors });
        }
    }

    fn happen(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Arrives(request) => self.arrive(request),
            Event::LeavesWorker(job) => {
                self.busy -= 1;
                self.work_done += job.request.work;
                self.plan(now + nanos(job.request.idle), Event::IsAnswered(job));
                self.fill_workers();
            }
            Event::IsAnswered(job) => {
                self.gateways[job.gateway].end(job.flight, Some(job.request.looks.route()), now);
                self.tally(&job, |fate| {
                    fate.served += 1;
                    fate.served_in_a_second += usize::from(now - job.sent_at <= SECOND);
                });
            }
            Event::WaitEnds(gateway, turn) => {
                if let Some(job) = self.waiting.remove(&(gateway, turn)) {
                    self.gateways[gateway].queue.leave(turn, self.patience == MAX_WAIT, now);
                    self.gateways[gateway].crowd.note_shed();
                    self.tally(&job, |fate| fate.shed += 1);
                }
            }
        }
    }

    fn arrive(&mut self, request: Request) {
        let (now, gateway) = (self.now, self.random.usize(..self.gateways.len()));
        let job = Job { request, sent_at: now, gateway, flight: Flight::default() };
        self.tally(&job, |fate| fate.sent += 1);
        let (control, client) = (&mut self.gateways[gateway], request.looks.client());
        if control.cap().is_none() {
            let (flight, is_sampled) = control.enter(client, now);
            if is_sampled {
                control.crowd.observe(client, &request.looks.traits());
            }
            return self.forward(Job { flight, ..job });
        }
        let who = Applicant { client, weight: 1, is_consumer: false, max_wait: MAX_WAIT };
        let spare = PLACES - control.queue.waiting();
        let status = control.arrive((who, || request.looks.traits()), spare, now);
        self.follow(job, status);
    }

    fn follow(&mut self, job: Job, status: TurnStatus) {
        let control = &mut self.gateways[job.gateway];
        match status {
            TurnStatus::Granted => {
                let flight = control.begin(self.now);
                self.forward(Job { flight, ..job });
            }
            TurnStatus::Shed => {
                control.crowd.note_shed();
                self.tally(&job, |fate| fate.shed += 1);
            }
            TurnStatus::Waiting(turn) => {
                let waker = Arc::new(WakeLog((job.gateway, turn), self.woken.clone())).into();
                control.queue.poll(turn, &waker);
                self.waiting.insert((job.gateway, turn), job);
                self.plan(self.now + self.patience, Event::WaitEnds(job.gateway, turn));
                self.tally(&job, |fate| fate.held_back += 1);
            }
        }
    }

    fn wake(&mut self) {
        let woken = std::mem::take(&mut *self.woken.lock());
        for (gateway, turn) in woken {
            let job = self.waiting.remove(&(gateway, turn)).unwrap();
            let status = self.gateways[gateway].queue.poll(turn, Waker::noop());
            self.follow(job, status);
        }
    }

    fn forward(&mut self, job: Job) {
        if job.request.work == 0.0 {
            return self.plan(self.now + MILLISECOND, Event::IsAnswered(job));
        }
        self.backlog.push_back(job);
        self.most_held = self.most_held.max(self.busy + self.backlog.len());
        self.fill_workers();
    }

    fn fill_workers(&mut self) {
        while self.busy < self.workers
            && let Some(job) = self.backlog.pop_front()
        {
            self.busy += 1;
            self.plan(self.now + nanos(job.request.work), Event::LeavesWorker(job));
        }
    }
}
