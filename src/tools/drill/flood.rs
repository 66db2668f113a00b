//! The floods. Each of a flood's connections or streams is a loop with a pause, which bounds its rate.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::{Client, Host, Role, crowd_host};
use super::drip::{drip, slow_head};
use super::plan::Plan;
use super::stage::Stage;
use super::tally::Fate;
use super::tally::PATIENCE;
use super::{Scenario, http2};
use crate::tools::unverified_tls;

/// The least time from one request of a connection to its next.
const REQUEST_EVERY: Duration = Duration::from_millis(100);
/// The same for what takes a new connection each time.
const CONNECT_EVERY: Duration = Duration::from_millis(250);
const DRIP_EVERY: Duration = Duration::from_millis(500);
pub(super) const SLOW_ADDRESSES: usize = 4;
const TLS_HANDSHAKE_RECORD: u8 = 22;

/// It lasts until the tasks are dropped.
pub(super) fn start(stage: &Rc<Stage>, plan: &Plan) -> io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    let hello: Rc<[u8]> = unverified_tls::hello()?.into();
    let (mut shared, body_length) = (Rc::<http2::Connection>::default(), plan.body_length);
    for number in 0..plan.at_once {
        if number % http2::STREAMS == 0 {
            shared = Rc::default();
        }
        let (stage, hello, shared) = (stage.clone(), hello.clone(), shared.clone());
        tasks.spawn_local(async move {
            match stage.scenario {
                Scenario::NoisyAddress | Scenario::RotatingKeys => ask(&stage, Role::Lone).await,
                Scenario::Botnet => ask(&stage, Role::Crowd).await,
                Scenario::LoginGuessing => ask(&stage, [Role::Lone, Role::Crowd][number % 2]).await,
                Scenario::SlowConnections => {
                    dawdle(&stage, crowd_host((number % SLOW_ADDRESSES) as u32)).await;
                }
                Scenario::AbandonedHandshakes => abandon(&stage, &hello).await,
                Scenario::Http2Streams => ask_on_stream(&stage, &shared).await,
                Scenario::SlowBodies => upload_slowly(&stage, body_length).await,
            }
        });
    }
    Ok(tasks)
}

/// Counts one attempt and its end, then waits out the rest of `every`.
async fn attempt(stage: &Stage, role: Role, every: Duration, act: impl AsyncFnOnce(u32) -> Fate) {
    let next = Instant::now() + every;
    let number = {
        let mut counts = stage.counts.borrow_mut();
        let sent = &mut counts.side(role).tally.sent;
        *sent += 1;
        *sent as u32
    };
    let fate = act(number).await;
    stage.counts.borrow_mut().side(role).tally.note(&fate);
    sleep_until(next).await;
}

async fn ask(stage: &Stage, role: Role) {
    let mut kept = None;
    let every = if role == Role::Crowd { CONNECT_EVERY } else { REQUEST_EVERY };
    loop {
        attempt(stage, role, every, async |number| {
            let client = Client::flooding(stage.scenario, role, number);
            let fate = stage.dialler.ask(&mut kept, client.host, &stage.form.bytes(&client)).await;
            kept.take_if(|_| role == Role::Crowd);
            fate
        })
        .await;
    }
}

async fn ask_on_stream(stage: &Stage, connection: &http2::Connection) {
    loop {
        attempt(stage, Role::Lone, REQUEST_EVERY, async |number| {
            let client = Client::flooding(stage.scenario, Role::Lone, number);
            connection.ask(&stage.dialler, client.host, stage.form.fill(&client)).await
        })
        .await;
    }
}

/// Sends a head that never ends, and comes back whenever it is closed.
async fn dawdle(stage: &Stage, host: Host) {
    let send = async || -> io::Result<Fate> {
        slow_head(stage.dialler.connect(host).await?, DRIP_EVERY).await;
        Ok(Fate::Closed)
    };
    loop {
        let act = async |_| send().await.unwrap_or_else(Fate::from);
        attempt(stage, Role::Crowd, CONNECT_EVERY, act).await;
    }
}

/// Sends a body that never ends, and comes back whenever it is refused or closed.
async fn upload_slowly(stage: &Stage, length: u64) {
    let client = Client::flooding(stage.scenario, Role::Lone, 0);
    let head = stage.form.head_for_upload(&client, length);
    let send = async || -> io::Result<Fate> {
        let (mut reader, writer) = tokio::io::split(stage.dialler.connect(client.host).await?);
        tokio::select! {
            answer = stage.dialler.read_answer(&mut reader) => Ok(answer?.0),
            never = drip(writer, &head, length - 1, DRIP_EVERY) => match never {},
        }
    };
    loop {
        let act = async |_| send().await.unwrap_or_else(Fate::from);
        attempt(stage, Role::Lone, CONNECT_EVERY, act).await;
    }
}

/// Leaves as soon as the gateway has done the costly part.
async fn abandon(stage: &Stage, hello: &[u8]) {
    let host = Client::flooding(stage.scenario, Role::Lone, 0).host;
    let greet = async || -> io::Result<u8> {
        let mut stream = stage.dialler.connect_tcp(host).await?;
        stream.write_all(hello).await?;
        stream.read_u8().await
    };
    loop {
        attempt(stage, Role::Lone, CONNECT_EVERY, async |_| {
            match timeout(PATIENCE, greet()).await {
                Ok(Ok(TLS_HANDSHAKE_RECORD)) => Fate::Served,
                Ok(Ok(_)) => Fate::Closed,
                Ok(Err(error)) => error.into(),
                Err(_) => Fate::TimedOut,
            }
        })
        .await;
    }
}
