//! All that a gateway knows under one `directory`. It lasts over reloads, as do the jobs that use it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use indexmap::IndexMap;
use rustls::sign::CertifiedKey;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tracing::{error, warn};

use super::certificate::Millis;
use super::record::{self, AccountRecord, Record, Revision, show};
use super::setup::{Prepared, Setup};
use super::storage::Storage;
use crate::gateway::store::redis::Fleet;
use crate::gateway::tls::{CertificateState, CertificateStatus, Challenge, Managed};

const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// What a reload may change.
pub(super) struct Surroundings {
    pub(super) setup: Setup,
    pub(super) storage: Storage,
    pub(super) fleet: Option<Arc<Fleet>>,
}

pub(super) struct Names {
    managed: Arc<Managed>,
    surroundings: RefCell<Rc<Surroundings>>,
    entries: RefCell<IndexMap<String, Entry>>,
    account: RefCell<Option<AccountRecord>>,
    saved_account: Cell<Millis>,
    saves_again_at: Cell<Instant>,
    /// Held while the account is looked up or made, so that jobs make only one.
    pub(super) signing_in: Mutex<()>,
    /// Counts the changes to the records.
    pub(super) changes: Cell<u64>,
    /// This gateway's open challenges, and those of the fleet's orderer.
    pub(super) own_challenges: RefCell<Vec<Challenge>>,
    pub(super) fleet_challenges: RefCell<Vec<Challenge>>,
    /// How many challenges this gateway has opened, and of how many the whole fleet has heard.
    pub(super) opened: Cell<u64>,
    pub(super) heard: Cell<u64>,
    pub(super) has_news: Notify,
}

struct Entry {
    record: Record,
    saved: Revision,
    save_error: Option<String>,
    /// As it was last logged.
    state: CertificateState,
}

impl Entry {
    fn key(&self) -> Option<Arc<CertifiedKey>> {
        Some(self.record.certificate.as_ref()?.key.clone())
    }

    fn status(&self) -> CertificateStatus {
        let Self { record, save_error, .. } = self;
        let backoff = record.backoff.as_ref();
        CertificateStatus {
            state: record.state(record::now()),
            expires: record.certificate.as_ref().map(|it| it.ends / 1000),
            renews: record.renews_at().map(|time| time / 1000),
            failures: backoff.map_or(0, |it| it.failures),
            retries: backoff.map(|it| it.retry_ms / 1000),
            error: backoff.map(|it| it.cause.clone()).or_else(|| save_error.clone()),
        }
    }
}

impl Names {
    pub(super) fn new(managed: Arc<Managed>, surroundings: Rc<Surroundings>) -> Self {
        managed.challenges.set([]);
        Self {
            managed,
            surroundings: surroundings.into(),
            entries: RefCell::default(),
            account: RefCell::default(),
            saved_account: Cell::new(0),
            saves_again_at: Instant::now().into(),
            signing_in: Mutex::default(),
            changes: Cell::new(0),
            own_challenges: RefCell::default(),
            fleet_challenges: RefCell::default(),
            opened: Cell::new(0),
            heard: Cell::new(0),
            has_news: Notify::new(),
        }
    }

    /// Takes up the names of a load. What is newer here than in its storage stays, and is saved there.
    pub(super) fn follow(&self, prepared: &Prepared, surroundings: Rc<Surroundings>) {
        self.surroundings.replace(surroundings);
        let mut earlier = self.entries.take();
        let entries = prepared.records.iter().map(|stored| {
            let known = earlier.swap_remove(&stored.name);
            let state = known.as_ref().map_or(CertificateState::Missing, |it| it.state);
            let newer = known.map(|it| it.record).filter(|it| it.revision() > stored.revision());
            let record = newer.unwrap_or_else(|| stored.clone());
            (
                stored.name.clone(),
                Entry { record, saved: stored.revision(), save_error: None, state },
            )
        });
        let entries: IndexMap<_, _> = entries.collect();
        self.managed
            .replace(entries.iter().map(|(name, it)| (name.clone(), it.key(), it.status())));
        self.entries.replace(entries);
        self.saved_account.set(prepared.account.as_ref().map_or(0, |it| it.updated_ms));
        prepared.account.iter().for_each(|account| self.adopt_account(account.clone()));
        self.note_change();
    }

    pub(super) fn surroundings(&self) -> Rc<Surroundings> {
        self.surroundings.borrow().clone()
    }

    pub(super) fn record(&self, name: &str) -> Option<Record> {
        Some(self.entries.borrow().get(name)?.record.clone())
    }

    pub(super) fn each<T>(&self, pick: impl Fn(&Record) -> Option<T>) -> Vec<T> {
        self.entries.borrow().values().filter_map(|entry| pick(&entry.record)).collect()
    }

    pub(super) fn account(&self) -> Option<AccountRecord> {
        self.account.borrow().clone()
    }

    /// Says whether it was taken, which it is if it is newer and its name is still wanted.
    pub(super) fn adopt(&self, record: Record) -> bool {
        let mut entries = self.entries.borrow_mut();
        let entry = entries.get_mut(&record.name);
        let Some(entry) = entry.filter(|it| record.revision() > it.record.revision()) else {
            return false;
        };
        entry.record = record;
        self.publish(entry);
        self.note_change();
        true
    }

    pub(super) fn adopt_account(&self, account: AccountRecord) {
        if self.account().is_none_or(|known| account.updated_ms > known.updated_ms) {
            self.account.replace(Some(account));
            self.note_change();
        }
    }

    fn note_change(&self) {
        self.changes.update(|count| count + 1);
        self.has_news.notify_one();
    }

    fn publish(&self, entry: &Entry) {
        self.managed.update(&entry.record.name, entry.key(), entry.status());
    }

    pub(super) fn publish_challenges(&self) {
        let (own, of_fleet) = (self.own_challenges.borrow(), self.fleet_challenges.borrow());
        self.managed.challenges.set(own.iter().chain(&*of_fleet).cloned());
    }

    /// The records change, so that the gateway that orders for a fleet learns of it too.
    pub(super) fn retry_if_asked(&self, now: Millis) {
        if self.managed.is_retry_asked.swap(false, Relaxed) {
            self.each(|record| record.without_wait(now))
                .into_iter()
                .for_each(|it| _ = self.adopt(it));
        }
    }

    /// Tells of what time alone has changed.
    pub(super) fn watch_expiry(&self, now: Millis) {
        for (name, entry) in self.entries.borrow_mut().iter_mut() {
            let state = entry.record.state(now);
            if std::mem::replace(&mut entry.state, state) == state {
                continue;
            }
            self.publish(entry);
            let ends = show(entry.record.certificate.as_ref().map_or(0, |it| it.ends));
            match state {
                CertificateState::Missing | CertificateState::Valid => {}
                CertificateState::Expiring => {
                    warn!("the certificate for {name} ends at {ends}, and has not been renewed");
                }
                CertificateState::Expired => {
                    error!("the certificate for {name} has expired, at {ends}")
                }
            }
        }
    }

    /// Writes what the storage lacks. What cannot be written is still used, and is tried again.
    pub(super) async fn save(&self) {
        if Instant::now() < self.saves_again_at.get() {
            return;
        }
        let is_unsaved = |entry: &&Entry| entry.record.revision() > entry.saved;
        let records: Vec<_> =
            self.entries.borrow().values().filter(is_unsaved).map(|it| it.record.clone()).collect();
        let account = self.account().filter(|it| it.updated_ms > self.saved_account.get());
        if records.is_empty() && account.is_none() {
            return;
        }
        let surroundings = self.surroundings();
        let storage = surroundings.storage.clone();
        let saving = spawn_blocking(move || {
            let account = account.map(|it| storage.save_account(&it).map(|()| it.updated_ms));
            let records = records.into_iter().map(|it| (storage.save_record(&it), it));
            (account, records.collect::<Vec<_>>())
        });
        let Ok((account, records)) = saving.await else { return };
        // A reload has meanwhile read the storage again, and maybe another.
        if !Rc::ptr_eq(&surroundings, &self.surroundings()) {
            return;
        }
        if matches!(account, Some(Err(_))) || records.iter().any(|(saved, _)| saved.is_err()) {
            self.saves_again_at.set(Instant::now() + SAVE_AGAIN_AFTER);
        }
        account.into_iter().flatten().for_each(|time| self.saved_account.set(time));
        let (folder, mut entries) =
            (surroundings.storage.folder.display(), self.entries.borrow_mut());
        for (saved, record) in records {
            let Some(entry) = entries.get_mut(&record.name) else { continue };
            let why = saved.err().map(|error| format!("cannot write in {folder}: {error}"));
            match &why {
                None => entry.saved = record.revision(),
                Some(why) if entry.save_error.is_none() => {
                    error!(
                        "the certificate for {} would not outlast a restart: {why}",
                        record.name
                    );
                }
                Some(_) => {}
            }
            entry.save_error = why;
            self.publish(entry);
        }
    }
}
