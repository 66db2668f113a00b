//! The clients that go on throughout. Each waits for its answer and then pauses, so the load is
//! bounded whatever the gateway does.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::client::{Answer, Ask, Client, PATIENCE};
use crate::dial::{Dialler, Protocol};
use crate::limits::{Algorithm, Limit, Store};
use crate::rig::Rig;
use crate::tally::{Excuse, Tally};
use crate::time::{self, Span};

const PROTOCOLS: [Protocol; 3] = [Protocol::Plain, Protocol::Tls, Protocol::Http2];
/// On average.
const REQUESTS_A_CONNECTION: u32 = 40;
const KEYS_A_LIMIT: usize = 2;

#[derive(Clone, Copy)]
enum Habit {
    Polite,
    NewKeys,
    /// Sends more than this allows.
    Presses(Limit),
    LeavesWaiting,
    LeavesReading,
}

pub(crate) struct Visitor {
    kind: String,
    ask: Ask,
    habit: Habit,
    /// On average.
    pause: Duration,
    dialler: Dialler,
}

pub(crate) fn visitors(rig: &Rig) -> Result<Vec<Visitor>> {
    let (mut visitors, mut source) = (Vec::new(), 10);
    let mut add = |kind: &str, protocols: &[Protocol], pause, habit, ask: Ask| -> Result<()> {
        source += 1;
        for (number, protocol) in protocols.iter().enumerate() {
            let ask = Ask { key: format!("key{}", number % KEYS_A_LIMIT), ..ask.clone() };
            let (pause, dialler) = (Duration::from_millis(pause), rig.dialler(*protocol, source)?);
            visitors.push(Visitor { kind: kind.into(), ask, habit, pause, dialler });
        }
        Ok(())
    };
    let (open, multiplexed) = (|| Ask::small("open"), || Ask::small("multiplexed"));
    let slow = |ask| Ask { work: Duration::from_millis(300), ..ask };
    let large = |ask| Ask { download: 1_000_000, ..ask };
    for (kind, protocol) in ["Plain", "TLS", "HTTP/2"].into_iter().zip(PROTOCOLS) {
        add(kind, &[protocol; 2], 100, Habit::Polite, open())?;
    }
    add("Uploads", &PROTOCOLS, 1500, Habit::Polite, Ask { upload: 300_000, ..open() })?;
    add("Large responses", &PROTOCOLS, 2000, Habit::Polite, large(open()))?;
    let both_ways = Ask { upload: 100_000, download: 100_000, ..multiplexed() };
    add("Bodies to an HTTP/2 upstream", &PROTOCOLS, 1500, Habit::Polite, both_ways)?;
    add("Through the fair queue", &PROTOCOLS, 500, Habit::Polite, slow(multiplexed()))?;
    add("Rotating keys", &PROTOCOLS, 100, Habit::NewKeys, Ask::small("rotating"))?;
    add("Known customers", &PROTOCOLS, 200, Habit::Polite, Ask::small("customers"))?;
    add("New customers", &PROTOCOLS, 100, Habit::NewKeys, Ask::small("customers"))?;
    let metered = large(Ask::small("metered"));
    let model = || Ask { upload: 1000, ..Ask::small("v1/chat/completions") };
    add("Compressed, under a limit of bytes", &PROTOCOLS, 2000, Habit::Polite, metered)?;
    add("Under a limit of tokens", &PROTOCOLS, 500, Habit::Polite, model())?;
    add("Hang-ups in a metered body", &PROTOCOLS, 2000, Habit::LeavesReading, large(model()))?;
    add("Hang-ups before the answer", &PROTOCOLS, 1000, Habit::LeavesWaiting, slow(open()))?;
    add("Hang-ups in the body", &PROTOCOLS, 2000, Habit::LeavesReading, large(open()))?;
    for limit in Limit::all() {
        let (name, ask) = (limit.name(), Ask::small(&limit.name()));
        if limit.algorithm == Algorithm::LeakyBucket {
            add("Hang-ups in a queue", &PROTOCOLS, 3000, Habit::LeavesWaiting, ask.clone())?;
        }
        let ask = if limit.algorithm == Algorithm::Concurrency { slow(ask) } else { ask };
        add(&name, &PROTOCOLS.repeat(4), 700, Habit::Presses(limit), ask)?;
    }
    Ok(visitors)
}

pub(crate) async fn run(visitors: &[Visitor], tally: &Tally, end: Instant) {
    join_all(visitors.iter().map(|visitor| visitor.run(tally, end))).await;
}

impl Visitor {
    async fn run(&self, tally: &Tally, end: Instant) {
        let mut client = None;
        tally.count(&self.kind, |_| {});
        loop {
            sleep(self.pause.mul_f64(2.0 * fastrand::f64())).await;
            if Instant::now() > end {
                return;
            }
            let from = time::now();
            let outcome = timeout(PATIENCE, self.visit(&mut client)).await;
            let fail = |what: &str, excuse| {
                tally.fail(&self.kind, what, Span { from, to: time::now() }, excuse);
            };
            match (outcome, self.habit) {
                (Ok(Ok(Some(Answer::Reply))), _) => tally.count(&self.kind, |c| c.done += 1),
                (Ok(Ok(None)), _) => {}
                (Ok(Ok(Some(Answer::Refusal(429)))), Habit::Presses(_)) => {
                    tally.count(&self.kind, |counts| counts.refused += 1);
                }
                (Ok(Ok(Some(Answer::Refusal(503)))), Habit::Presses(limit))
                    if limit.store == Store::Strict =>
                {
                    fail("503", Excuse::AnyFault);
                }
                (Ok(Ok(Some(Answer::Refusal(status @ 502..=504)))), _) => {
                    fail(&status.to_string(), Excuse::UpstreamFault);
                }
                (Ok(Ok(Some(Answer::Refusal(status)))), _) => {
                    fail(&status.to_string(), Excuse::None)
                }
                (Ok(Ok(Some(Answer::Corrupt))), _) => fail("a wrong body", Excuse::None),
                (Ok(Err(error)), _) => fail(&format!("{error:?}"), Excuse::UpstreamFault),
                (Err(_), _) => fail("no answer", Excuse::None),
            }
        }
    }

    /// A hang-up counts as a reply, and an answer that comes too soon for one as nothing.
    async fn visit(&self, kept: &mut Option<Client>) -> Result<Option<Answer>> {
        let mut client = match kept.take() {
            Some(client) => client,
            None => Client::connect(&self.dialler).await?,
        };
        let (mut ask, id) = (self.ask.clone(), fastrand::u64(..));
        match self.habit {
            Habit::Polite => {}
            Habit::NewKeys => ask.key = id.to_string(),
            Habit::Presses(_) => {
                ask.entry = Some(format!("{} {} {id} {}", ask.route, ask.key, time::now()));
            }
            Habit::LeavesWaiting => {
                let has_left =
                    timeout(Duration::from_millis(50), client.begin(&ask)).await.is_err();
                return Ok(has_left.then_some(Answer::Reply));
            }
            Habit::LeavesReading => {
                let mut response = client.begin(&ask).await?;
                response.body_mut().frame().await.transpose()?;
                return Ok(response.status().is_success().then_some(Answer::Reply));
            }
        }
        let answer = client.ask(&ask).await?;
        // After an upload that was not read, the gateway may close.
        let is_reusable = matches!(answer, Answer::Reply) || ask.upload == 0;
        *kept = (is_reusable && fastrand::u32(..REQUESTS_A_CONNECTION) > 0).then_some(client);
        Ok(Some(answer))
    }
}
