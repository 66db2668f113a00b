//! The floods. Each of a flood's connections is a loop with a pause, which bounds its rate.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::client::{Client, Host, Role, crowd_host};
use super::stage::Stage;
use super::tally::Fate;
use super::tally::PATIENCE;
use super::{Scenario, tls};

/// The least time from one request of a connection to its next.
const REQUEST_EVERY: Duration = Duration::from_millis(100);
/// The same for what takes a new connection each time.
const CONNECT_EVERY: Duration = Duration::from_millis(250);
const DRIP_EVERY: Duration = Duration::from_millis(500);
pub(super) const SLOW_ADDRESSES: usize = 4;
const TLS_HANDSHAKE_RECORD: u8 = 22;

/// It lasts until the tasks are dropped.
pub(super) fn start(stage: &Rc<Stage>, connections: usize) -> io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    let hello: Rc<[u8]> = tls::hello()?.into();
    for number in 0..connections {
        let (stage, hello) = (stage.clone(), hello.clone());
        tasks.spawn_local(async move {
            match stage.scenario {
                Scenario::NoisyAddress | Scenario::RotatingKeys => ask(&stage, Role::Lone).await,
                Scenario::Botnet => ask(&stage, Role::Crowd).await,
                Scenario::LoginGuessing => ask(&stage, [Role::Lone, Role::Crowd][number % 2]).await,
                Scenario::SlowConnections => {
                    dawdle(&stage, crowd_host((number % SLOW_ADDRESSES) as u32)).await;
                }
                Scenario::AbandonedHandshakes => abandon(&stage, &hello).await,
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
    stage.counts.borrow_mut().side(role).tally.note(fate);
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

/// Sends a head that never ends, and comes back whenever it is closed.
async fn dawdle(stage: &Stage, host: Host) {
    let drip = async || -> io::Result<()> {
        let mut stream = stage.dialler.connect(host).await?;
        let mut next = &b"GET / HTTP/1.1\r\nHost: localhost\r\nX-Slow: "[..];
        loop {
            stream.write_all(std::mem::replace(&mut next, b"z")).await?;
            stream.flush().await?;
            tokio::select! {
                _ = stream.read_u8() => return Ok(()),
                () = sleep(DRIP_EVERY) => {}
            }
        }
    };
    loop {
        let act = async |_| drip().await.map_or_else(Fate::from, |()| Fate::Closed);
        attempt(stage, Role::Crowd, CONNECT_EVERY, act).await;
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
