//! The ledger as the other threads have it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::book::{Book, Role};
use super::counts::{Account, Counts};
use super::file::FileError;
use super::health::Health;
use super::keeper::{self, Command, Sharing};
use super::query::Query;
use super::report::Report;
use super::tally::{Lanes, MAX_TALLY_BYTES, Tally};
use super::time;
use super::writers::WriterId;
use crate::gateway::store::redis::Fleet;
use crate::limit::Nanos;

const JOIN_TIMEOUT: Duration = Duration::from_secs(3);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Ledger {
    pub(crate) id: WriterId,
    /// With no links in it, so that every process on the file finds the same files beside it.
    path: PathBuf,
    lanes: Arc<Lanes>,
    health: Arc<Mutex<Health>>,
    commands: mpsc::Sender<Command>,
}

impl Ledger {
    /// Its thread runs until it is stopped or dropped.
    pub(crate) fn open(path: &Path, role: Role) -> Result<Self, FileError> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let lanes = Arc::<Lanes>::default();
        let book = Book::open(path.clone(), role, Tally::new(lanes.clone(), MAX_TALLY_BYTES))?;
        let (id, health) = (book.id, book.health.clone());
        let (commands, inbox) = mpsc::channel(16);
        let (started, outcome) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("ledger".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    drop(started);
                    runtime.block_on(keeper::run(book, inbox));
                }
                Err(error) => drop(started.send(error)),
            }
        })?;
        outcome.recv().map_or(io::Result::Ok(()), Err)?;
        Ok(Self { id, path, lanes, health, commands })
    }

    pub(crate) fn count(&self, account: Account, counts: &Counts, now: Nanos) {
        self.lanes.add(time::hour_of(now), account, counts);
    }

    pub(crate) fn health(&self) -> Health {
        *self.health.lock()
    }

    async fn ask<T>(
        &self,
        patience: Duration,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, String> {
        let (asker, answer) = oneshot::channel();
        let asking = async {
            self.commands.send(command(asker)).await.ok()?;
            answer.await.ok()
        };
        let answer = timeout(patience, asking).await;
        let answer = answer.map_err(|_| format!("{} does not answer", self.path.display()))?;
        answer.ok_or_else(|| "the usage ledger has stopped".into())
    }

    /// Says whether there is a fleet, whose servers must be watched. `key` hides names from Redis.
    pub(crate) async fn share(&self, fleet: Option<Arc<Fleet>>, key: Option<[u8; 32]>) {
        let sharing: Sharing = fleet.map(|fleet| (fleet, key));
        self.ask(JOIN_TIMEOUT, |asker| Command::Share(sharing, asker)).await.ok();
    }

    /// It has all that any gateway had counted by now, or else says what it may lack.
    pub(crate) async fn report(&self, query: Query) -> Result<Report, String> {
        let gaps = self.ask(ANSWER_TIMEOUT, |asker| Command::Settle(query.range.clone(), asker));
        let (gaps, path) = (gaps.await?, self.path.clone());
        let opened = spawn_blocking(move || Report::open(&path, query, gaps)).await;
        let opened = opened.map_err(|error| error.to_string())?;
        opened.map_err(|error| format!("cannot read {}: {error}", self.path.display()))
    }

    /// Stops waiting for a gateway that is gone for good. Says whether there is such a gateway.
    pub(crate) async fn dismiss(&self, id: WriterId) -> Result<bool, String> {
        self.ask(ANSWER_TIMEOUT, |asker| Command::Dismiss(id, asker)).await
    }

    /// Writes and sends what is left. The error says what is lost.
    pub(crate) async fn stop(&self) -> Result<(), String> {
        self.ask(STOP_TIMEOUT, Command::Stop).await?
    }
}
