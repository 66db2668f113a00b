//! Starts the jobs that are due. A reload interrupts none, unless it changes the CA.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::failure::Failure;
use super::jobs;
use super::names::{Names, Surroundings};
use super::record::now;
use super::schedule::Job;
use super::setup::Prepared;
use super::sharing::{Sharing, Turn};
use crate::gateway::store::redis::Fleet;
use crate::gateway::tls::{CertificateState, Managed};

const MAX_JOBS: usize = 4;
const TICK: Duration = Duration::from_millis(500);
/// While a challenge waits for the fleet to hear of it.
const QUICK_TICK: Duration = Duration::from_millis(50);
/// A gateway with an empty disk should have the fleet's certificates before it takes connections.
const FIRST_WAIT: Duration = Duration::from_secs(4);
const LAST_WAIT: Duration = Duration::from_secs(2);

/// One for the process.
#[derive(Default)]
pub(crate) struct Manager {
    names: Option<Rc<Names>>,
    task: JoinSet<()>,
    is_held: Rc<Cell<bool>>,
}

impl Manager {
    /// While another process takes the connections, the CA's challenges would go to that one.
    pub(crate) fn hold_orders(&self, is_held: bool) {
        self.is_held.set(is_held);
    }

    /// Takes up a configuration that is now in force.
    pub(crate) async fn follow(
        &mut self,
        prepared: Option<&Prepared>,
        managed: &Arc<Managed>,
        fleet: Option<&Arc<Fleet>>,
    ) {
        let directory = prepared.map(|it| &it.setup.settings.directory);
        let is_same =
            |names: &Rc<Names>| Some(&names.surroundings().setup.settings.directory) == directory;
        if !self.names.as_ref().is_some_and(is_same) {
            self.stop().await;
        }
        let Some(prepared) = prepared else { return managed.retire() };
        let (setup, storage) = (prepared.setup.clone(), prepared.storage.clone());
        let surroundings = Rc::new(Surroundings { setup, storage, fleet: fleet.cloned() });
        if let Some(names) = &self.names {
            return names.follow(prepared, surroundings);
        }
        info!("keeping certificates in {}", prepared.storage.folder.display());
        let names = self.names.insert(Names::new(managed.clone(), surroundings.clone()).into());
        names.follow(prepared, surroundings);
        let (exchanged, first_exchange) = oneshot::channel();
        self.task.spawn_local(keep(names.clone(), self.is_held.clone(), exchanged));
        timeout(FIRST_WAIT, first_exchange).await.ok();
    }

    /// Gives up the orders under way, saves, and leaves the turn to another gateway.
    pub(crate) async fn stop(&mut self) {
        self.task.shutdown().await;
        if let Some(names) = self.names.take() {
            let mut sharing = Sharing::default();
            let leaving = async { tokio::join!(names.save(), sharing.exchange(&names, false)) };
            timeout(LAST_WAIT, leaving).await.ok();
        }
    }
}

async fn keep(names: Rc<Names>, is_held: Rc<Cell<bool>>, exchanged: oneshot::Sender<()>) {
    let (mut sharing, mut exchanged) = (Sharing::default(), Some(exchanged));
    let (mut jobs, mut running) = (JoinSet::new(), HashMap::<Id, String>::new());
    loop {
        names.retry_if_asked(now());
        let due = |turn| if is_held.get() { Vec::new() } else { due(&names, turn) };
        let wants_turn = !running.is_empty() || !due(Turn::Everything).is_empty();
        let (turn, ()) = tokio::join!(sharing.exchange(&names, wants_turn), names.save());
        exchanged.take();
        names.watch_expiry(now());
        for name in due(turn) {
            if running.len() < MAX_JOBS && !running.values().any(|other| *other == name) {
                running.insert(jobs.spawn_local(jobs::run(names.clone(), name.clone())).id(), name);
            }
        }
        let is_unheard =
            names.heard.get() < names.opened.get() && !names.own_challenges.borrow().is_empty();
        tokio::select! {
            Some(ended) = jobs.join_next_with_id() => {
                let name = running.remove(&ended.as_ref().map_or_else(JoinError::id, |(id, ())| *id));
                // Or a job that panics would be begun again at once, for ever.
                if let (Err(error), Some(mut record)) = (ended, name.and_then(|it| names.record(&it))) {
                    record.note_advice(None, now());
                    record.note_failure(Failure::refusal(&error.to_string()), now());
                    names.adopt(record);
                }
            }
            () = names.has_news.notified() => {}
            () = sleep(if is_unheard { QUICK_TICK } else { TICK }) => {}
        }
    }
}

/// Orders come first, and among them those that have failed least.
fn due(names: &Names, turn: Turn) -> Vec<String> {
    let now = now();
    let mut due = names.each(|record| {
        let is_allowed = match turn {
            Turn::Everything => true,
            Turn::OnlyUrgent => record.state(now) != CertificateState::Valid,
            Turn::Nothing => false,
        };
        let job = record.due(now).filter(|_| is_allowed)?;
        let failures = record.backoff.as_ref().map_or(0, |backoff| backoff.failures);
        Some(((job == Job::Ask, failures), record.name.clone()))
    });
    due.sort_by_key(|(rank, _)| *rank);
    due.into_iter().map(|(_, name)| name).collect()
}
