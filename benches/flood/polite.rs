//! Clients that keep to half of the limit, and what they saw.

use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout};

use crate::Result;
use crate::plain::{Source, exchange};
use crate::process::wait_until;
use crate::row::LIMIT_A_SECOND;
use crate::task::Task;
use crate::wire::{Dialler, Stream};

pub(crate) const CLIENTS: u32 = 20;
pub(crate) const EACH_A_SECOND: u32 = LIMIT_A_SECOND / 2;
/// A request that has no answer by then is not served.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
const FAILURES_SHOWN: usize = 5;

/// Where the clients connect from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// Each has an address, and keeps its connection.
    Kept { group: u8 },
    /// Each request has a new address and a new connection.
    New { group: u8 },
    /// All have this address, and each keeps its connection.
    Shared(Source),
}

pub(crate) struct Habit {
    origin: Origin,
    /// One for each client.
    requests: Vec<String>,
}

impl Habit {
    pub(crate) fn new(clients: u32, origin: Origin, request: impl Fn(u32) -> String) -> Self {
        Self { origin, requests: (0..clients).map(request).collect() }
    }
}

struct Sample {
    sent_at: Instant,
    /// Once it has ended, how long it took to be served.
    outcome: Option<std::result::Result<Duration, Failure>>,
}

/// Why a request was not served.
#[derive(Clone)]
struct Failure {
    stage: Stage,
    cause: String,
    took: Duration,
}

#[derive(Clone, Copy)]
enum Stage {
    KeptConnection,
    Connecting,
    NewConnection,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = match self.stage {
            Stage::KeptConnection => "on a kept connection",
            Stage::Connecting => "while connecting",
            Stage::NewConnection => "on a new connection",
        };
        write!(out, "{} {stage}, after {:.1?}", self.cause, self.took)
    }
}

type Samples = Arc<Mutex<Vec<Sample>>>;

pub(crate) struct Polite {
    samples: Samples,
    _task: Task,
}

pub(crate) struct Service {
    pub(crate) sent: usize,
    /// Of the requests that were served, from the shortest.
    pub(crate) waits: Vec<Duration>,
    /// Of the others, from the first sent.
    failures: Vec<Failure>,
}

impl Service {
    /// On standard error, which keeps it out of the tables.
    pub(crate) fn print_failures(&self, clients: &str) {
        for failure in self.failures.iter().take(FAILURES_SHOWN) {
            eprintln!("not served ({clients}): {failure}");
        }
    }

    pub(crate) fn share(&self) -> f64 {
        self.waits.len() as f64 / self.sent.max(1) as f64
    }

    pub(crate) fn milliseconds(&self, percentile: usize) -> Option<f64> {
        Some(self.waits.get(self.waits.len() * percentile / 100)?.as_secs_f64() * 1000.0)
    }
}

impl Polite {
    pub(crate) fn start(dialler: Dialler, habit: Habit) -> io::Result<Self> {
        let samples = Samples::default();
        let (shared, habit) = (samples.clone(), Arc::new(habit));
        let work = async move {
            for number in 0..habit.requests.len() as u32 {
                tokio::spawn(visit(dialler.clone(), habit.clone(), number, shared.clone()));
            }
        };
        Ok(Self { samples, _task: Task::start(0, work)? })
    }

    /// How the requests that were sent in this time fared, once all of them have ended.
    pub(crate) fn service(&self, span: Range<Instant>) -> Result<Service> {
        let is_within = |sample: &&Sample| span.contains(&sample.sent_at);
        let has_ended = |sample: &Sample| sample.outcome.is_some();
        if !wait_until(|| self.samples.lock().iter().filter(is_within).all(has_ended)) {
            return Err("the polite clients are stuck".into());
        }
        let samples = self.samples.lock();
        let outcomes = || samples.iter().filter(is_within).filter_map(|it| it.outcome.clone());
        let mut waits: Vec<_> = outcomes().flatten().collect();
        waits.sort();
        let failures = outcomes().filter_map(|outcome| outcome.err()).collect();
        Ok(Service { sent: outcomes().count(), waits, failures })
    }
}

async fn visit(dialler: Dialler, habit: Arc<Habit>, client: u32, samples: Samples) {
    let (clients, request) = (habit.requests.len() as u32, &habit.requests[client as usize]);
    let every = Duration::from_secs(1) / EACH_A_SECOND;
    let (mut due, mut kept) = (Instant::now() + every * client / clients, None);
    for round in 0.. {
        sleep_until(due.into()).await;
        let source = match habit.origin {
            Origin::Kept { group } => Source { group, number: client },
            Origin::New { group } => Source { group, number: client + clients * round },
            Origin::Shared(source) => source,
        };
        let sent_at = Instant::now();
        let position = {
            let mut samples = samples.lock();
            samples.push(Sample { sent_at, outcome: None });
            samples.len() - 1
        };
        let mut stage = Stage::KeptConnection;
        let asking = ask(&dialler, source, request.as_bytes(), &mut kept, &mut stage);
        let cause = match timeout(PATIENCE, asking).await {
            Ok(Ok(200)) => None,
            Ok(Ok(status)) => Some(format!("status {status}")),
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("no answer".into()),
        };
        let took = sent_at.elapsed();
        let outcome = cause.map_or(Ok(took), |cause| Err(Failure { stage, cause, took }));
        samples.lock()[position].outcome = Some(outcome);
        kept.take_if(|_| matches!(habit.origin, Origin::New { .. }));
        due = sent_at + every;
    }
}

/// As any client does, it connects again if an idle connection turns out to be closed.
async fn ask(
    dialler: &Dialler,
    from: Source,
    request: &[u8],
    kept: &mut Option<Box<dyn Stream>>,
    stage: &mut Stage,
) -> io::Result<u16> {
    if let Some(mut stream) = kept.take() {
        match exchange(&mut stream, request).await {
            Ok(status) => {
                *kept = Some(stream);
                return Ok(status);
            }
            Err(cut) if cut.kind() == ErrorKind::InvalidData => return Err(cut),
            Err(_) => {}
        }
    }
    *stage = Stage::Connecting;
    let mut stream = dialler.connect(from).await?;
    *stage = Stage::NewConnection;
    let status = exchange(&mut stream, request).await?;
    *kept = Some(stream);
    Ok(status)
}
