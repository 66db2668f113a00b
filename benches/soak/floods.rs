//! Floods that come and go. Each is just large enough for the shield to act, and bounded in count.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, sleep_until, timeout};

use crate::Result;
use crate::client::{Answer, Ask, Client, PATIENCE};
use crate::dial::{Dialler, Protocol};
use crate::rig::Rig;
use crate::tally::{Excuse, Tally};
use crate::time::{self, CYCLE, Span};

#[derive(Clone, Copy)]
enum Kind {
    Refusals,
    Handshakes,
    SlowHeads,
    Resets,
}

/// With the second of the cycle at which each begins.
const SCHEDULE: [(u64, &str, Kind, Protocol); 4] = [
    (2, "Flood of refusals", Kind::Refusals, Protocol::Plain),
    (12, "Flood of abandoned handshakes", Kind::Handshakes, Protocol::Tls),
    (20, "Flood of unfinished heads", Kind::SlowHeads, Protocol::Plain),
    (33, "Flood of reset streams", Kind::Resets, Protocol::Http2),
];

pub(crate) struct Flood {
    second: u64,
    name: &'static str,
    kind: Kind,
    dialler: Dialler,
}

pub(crate) fn floods(rig: &Rig) -> Result<Vec<Flood>> {
    let flood = |((second, name, kind, protocol), source)| {
        Ok(Flood { second, name, kind, dialler: rig.dialler(protocol, source)? })
    };
    SCHEDULE.into_iter().zip(200..).map(flood).collect()
}

pub(crate) async fn run(floods: &[Flood], tally: &Tally, start: Instant, cycles: u32) {
    let repeat = async |flood: &Flood| {
        for cycle in 0..cycles {
            sleep_until((start + CYCLE * cycle + Duration::from_secs(flood.second)).into()).await;
            let connections = match flood.kind {
                Kind::Refusals => 200,
                Kind::Handshakes | Kind::SlowHeads => 300,
                Kind::Resets => 2,
            };
            join_all((0..connections).map(|_| flood.take_part(tally))).await;
        }
    };
    join_all(floods.iter().map(repeat)).await;
}

impl Flood {
    async fn take_part(&self, tally: &Tally) {
        let from = time::now();
        let what = match timeout(PATIENCE, self.connection(tally)).await {
            Ok(Ok(())) => return tally.count(self.name, |counts| counts.done += 1),
            Ok(Err(error)) => format!("{error:?}"),
            Err(_) => "no answer".into(),
        };
        tally.fail(self.name, &what, Span { from, to: time::now() }, Excuse::None);
    }

    async fn connection(&self, tally: &Tally) -> Result<()> {
        // All at once, they would only test the listener's backlog.
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        match self.kind {
            Kind::Refusals => {
                let mut client = Client::connect(&self.dialler).await?;
                for _ in 0..4 {
                    match client.ask(&Ask::small("flooded")).await? {
                        Answer::Refusal(429) => tally.count(self.name, |c| c.refused += 1),
                        Answer::Reply | Answer::Refusal(502..=504) => {}
                        Answer::Refusal(_) | Answer::Corrupt => Err("a wrong answer")?,
                    }
                }
            }
            Kind::Handshakes => {
                let name = std::net::Ipv4Addr::LOCALHOST.into();
                let mut hello = Vec::new();
                rustls::ClientConnection::new(self.dialler.settings.clone(), name)?
                    .write_tls(&mut hello)?;
                // The shield may have closed it already.
                self.dialler.connect_tcp().await?.write_all(&hello).await.ok();
            }
            Kind::SlowHeads => {
                let mut stream = self.dialler.connect_tcp().await?;
                stream.write_all(b"GET /open HTTP/1.1\r\nHost: 127.").await?;
                sleep(Duration::from_secs(3)).await;
            }
            Kind::Resets => self.reset_streams().await?,
        }
        Ok(())
    }

    async fn reset_streams(&self) -> Result<()> {
        let (mut sender, connection) = h2::client::handshake(self.dialler.connect().await?).await?;
        let connection = tokio::spawn(connection);
        for _ in 0..40 {
            let request = || http::Request::get("https://127.0.0.1/flooded").body(());
            let mut streams = Vec::new();
            for _ in 0..10 {
                // The gateway is free to end such a connection.
                streams.extend(sender.send_request(request()?, true).ok());
            }
            sleep(Duration::from_millis(10)).await;
            streams.iter_mut().for_each(|(_, stream)| stream.send_reset(h2::Reason::CANCEL));
        }
        connection.abort();
        Ok(())
    }
}
