//! The floods. Each runs until its task is dropped, and has a cap on its connections.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::plain::{Source, exchange};
use crate::row::{self, Row};
use crate::wire::{Dialler, REQUEST};
use crate::{drip, pace};

const ONE_ADDRESS: Source = Source { group: 100, number: 1 };
const CROWD_GROUP: u8 = 101;
/// A flood with a set rate gives up on each attempt after this long.
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_OPEN: usize = 6500;
/// The least time from one opening of a lasting connection to the next.
const REOPEN_EVERY: Duration = Duration::from_secs(1);
const DRIP_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Flood {
    pub(crate) dialler: Dialler,
    pub(crate) hello: Vec<u8>,
    /// Requests, handshakes or slow connections begun.
    pub(crate) attempts: AtomicU64,
}

impl Flood {
    pub(crate) async fn run(self: Arc<Self>, row: Row) {
        match row {
            Row::Refusals => self.keep_open(row::KEPT_CONNECTIONS, Self::hammer),
            Row::Reconnects => self.keep_open(row::KEPT_CONNECTIONS, Self::reconnect),
            Row::Handshakes => self.at_rate(row::HANDSHAKES_A_SECOND, Self::abandon).await,
            Row::Crowd => self.at_rate(row::CROWD_A_SECOND, Self::ask_once).await,
            Row::Slow => self.keep_open(row::SLOW_CONNECTIONS, Self::dawdle),
        }
    }

    fn keep_open<F>(self: Arc<Self>, count: u32, act: fn(Arc<Self>, u32) -> F)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        pace::keep_going(count, REOPEN_EVERY, move |number| act(self.clone(), number));
    }

    async fn at_rate<F>(self: Arc<Self>, rate: u32, act: fn(Arc<Self>, u32) -> F)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let attempt = |number| {
            self.attempts.fetch_add(1, Relaxed);
            timeout(PATIENCE, act(self.clone(), number))
        };
        pace::at_rate(rate, MOST_OPEN, attempt).await;
    }

    async fn hammer(self: Arc<Self>, _: u32) -> io::Result<()> {
        let mut stream = self.dialler.connect(ONE_ADDRESS).await?;
        loop {
            self.attempts.fetch_add(1, Relaxed);
            exchange(&mut stream, REQUEST.as_bytes()).await?;
        }
    }

    async fn reconnect(self: Arc<Self>, _: u32) -> io::Result<()> {
        loop {
            self.attempts.fetch_add(1, Relaxed);
            exchange(&mut self.dialler.connect(ONE_ADDRESS).await?, REQUEST.as_bytes()).await?;
        }
    }

    /// Leaves as soon as the gateway has done the costly part.
    async fn abandon(self: Arc<Self>, _: u32) -> io::Result<()> {
        let mut stream = ONE_ADDRESS.connect(self.dialler.port).await?;
        stream.write_all(&self.hello).await?;
        stream.read_u8().await.map(drop)
    }

    async fn ask_once(self: Arc<Self>, number: u32) -> io::Result<()> {
        let source = Source { group: CROWD_GROUP, number: number % row::CROWD };
        exchange(&mut self.dialler.connect(source).await?, REQUEST.as_bytes()).await.map(drop)
    }

    async fn dawdle(self: Arc<Self>, number: u32) -> io::Result<()> {
        self.attempts.fetch_add(1, Relaxed);
        let source = Source { group: CROWD_GROUP, number: number % row::SLOW_ADDRESSES };
        drip::slow_head(self.dialler.connect(source).await?, DRIP_EVERY).await;
        Ok(())
    }
}
