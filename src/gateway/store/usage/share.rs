//! Keeps the files of a fleet alike.
//!
//! A gateway puts each of its batches in Redis for a while, and fetches those of the others. If one
//! that it needs is not there, it says so in its status, and any gateway whose file has it puts it
//! there again. So nothing depends on what Redis keeps.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::batch::Encoded;
use super::book::Book;
use super::health::Alarm;
use super::time;
use super::writers::{Record, WriterId};
use crate::gateway::store::Seal;
use crate::gateway::store::redis::{Fleet, Mailbox, MailboxError};

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// After an outage, every gateway has found Redis again by then.
const REGROUPING: Duration = Duration::from_secs(2);
/// A status's age, in microseconds, at which it is no longer waited for, and at which it is deleted.
const STALE_AFTER: u64 = 3_000_000;
const LAPSED_AFTER: u64 = 60_000_000;
const MAX_WANTS: usize = 256;
const FETCHED_AT_A_TIME: usize = 32;
/// Each of sending, fetching and serving stops after this, until the next exchange.
const STEP_BYTES: usize = 2 << 20;
const STEP_TIME: Duration = Duration::from_millis(400);
/// About what Redis holds of a gateway's own batches. The more it sends, the shorter they live.
const BYTES_KEPT: usize = 16 << 20;
const KEY_BYTES: usize = 256;
const SHORTEST_LIFE: Duration = Duration::from_secs(10);

type Result<T> = std::result::Result<T, MailboxError>;

/// It is stored as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Status {
    /// On Redis's clock.
    at: u64,
    /// Its record covers all that it had counted when it saw this ask. None while it cannot write.
    answered: Option<u64>,
    /// Writers, and the last batch that it has of each.
    wants: Vec<(String, u64)>,
}

/// What an exchange has shown of the other gateways.
pub(super) struct Peers {
    /// The ask that each has answered, of those that can be expected to answer.
    pub(super) answers: HashMap<WriterId, u64>,
    /// Some may not have found Redis again.
    pub(super) is_regrouping: bool,
}

pub(super) struct Share {
    fleet: Arc<Fleet>,
    seal: Seal,
    mailbox: Option<Mailbox>,
    /// That of the records when they were last all read.
    stamp: Option<Vec<u8>>,
    answered: Option<u64>,
    has_met_redis: bool,
    regrouped_at: Instant,
    alarm: Alarm,
}

/// What one step may still do.
struct Budget {
    bytes: usize,
    began: Instant,
}

impl Budget {
    fn new() -> Self {
        Self { bytes: 0, began: Instant::now() }
    }

    fn is_left(&self) -> bool {
        self.bytes < STEP_BYTES && self.began.elapsed() < STEP_TIME
    }
}

impl Share {
    pub(super) fn new(fleet: Arc<Fleet>, key: Option<[u8; 32]>) -> Self {
        Self {
            fleet,
            seal: Seal(key),
            mailbox: None,
            stamp: None,
            answered: Some(0),
            has_met_redis: false,
            regrouped_at: Instant::now(),
            alarm: Alarm::default(),
        }
    }

    pub(super) fn is_with(&self, fleet: &Arc<Fleet>, key: Option<[u8; 32]>) -> bool {
        Arc::ptr_eq(&self.fleet, fleet) && self.seal.0 == key
    }

    /// With `ask`, the others are asked to send all that they have counted. It is filled in the
    /// first time, and they have done so once their answers reach it.
    pub(super) async fn exchange(
        &mut self,
        book: &RefCell<Book>,
        ask: Option<&mut Option<u64>>,
    ) -> std::result::Result<Peers, String> {
        let outcome = timeout(EXCHANGE_TIMEOUT, self.try_exchange(book, ask)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(MailboxError("it did not answer".into())));
        self.has_met_redis = true;
        match &outcome {
            Ok(_) => self.alarm.clear("usage is shared through Redis again"),
            Err(MailboxError(cause)) => self.alarm.raise(format_args!(
                "cannot send usage to Redis: {cause}; it waits in the file, and reports are partial"
            )),
        }
        outcome.map_err(|MailboxError(cause)| cause)
    }

    async fn try_exchange(
        &mut self,
        book: &RefCell<Book>,
        ask: Option<&mut Option<u64>>,
    ) -> Result<Peers> {
        let mut mailbox = match self.mailbox.take().filter(|it| it.is_current(&self.fleet)) {
            Some(kept) => kept,
            None => {
                let mailbox = Mailbox::open(&self.fleet).await?;
                self.stamp = None;
                if self.has_met_redis {
                    self.regrouped_at = Instant::now() + REGROUPING;
                }
                mailbox
            }
        };
        // A writer stores its batches, then its record, then its status. Reading them the other way
        // round, each is at least as new as the one that speaks of it.
        let (now, mut fields) = mailbox.statuses().await?;
        let latest_ask =
            fields.remove(Mailbox::ASK).and_then(|text| serde_json::from_slice(&text).ok());
        let latest_ask: u64 = latest_ask.unwrap_or(0);
        if let Some(ask) = ask.map(|ask| *ask.get_or_insert(now.max(latest_ask.saturating_add(1))))
            && ask > latest_ask
        {
            mailbox.set_status(Mailbox::ASK, ask.to_string().as_bytes()).await?;
        }
        let own_id = book.borrow().id.to_string();
        let others = fields.into_iter().filter(|(id, _)| *id != own_id);
        let mut statuses: HashMap<_, Status> = others
            .map(|(id, text)| (id, serde_json::from_slice(&text).unwrap_or_default()))
            .collect();
        let lapsed = statuses.extract_if(|_, status| status.at.abs_diff(now) > LAPSED_AFTER);
        mailbox.delete_statuses(&lapsed.map(|(id, _)| id).collect::<Vec<_>>()).await?;
        self.read_records(&mut mailbox, book, statuses.keys()).await?;
        statuses.retain(|_, status| status.at.abs_diff(now) < STALE_AFTER);

        if self.answered != Some(latest_ask) {
            // A write that fails is tried again each second anyway.
            let is_writing =
                self.answered.is_some() || book.borrow().health.lock().unwritten_requests == 0;
            self.answered = (is_writing && book.borrow_mut().write().is_ok()).then_some(latest_ask);
        }
        self.send(&mut mailbox, book).await?;
        let wants = self.fetch(&mut mailbox, book).await?;
        let status = Status { at: now, answered: self.answered, wants };
        mailbox.set_status(&own_id, &serde_json::to_vec(&status).unwrap_or_default()).await?;
        self.serve(&mut mailbox, book, statuses.values().flat_map(|it| &it.wants).collect())
            .await?;

        self.mailbox = Some(mailbox);
        let answer = |(id, status): (&String, &Status)| Some((id.parse().ok()?, status.answered?));
        let answers = statuses.iter().filter_map(answer).collect();
        Ok(Peers { answers, is_regrouping: Instant::now() < self.regrouped_at })
    }

    /// Reads the records of the running writers, or all if either side has news of others.
    async fn read_records(
        &mut self,
        mailbox: &mut Mailbox,
        book: &RefCell<Book>,
        present: impl Iterator<Item = &String>,
    ) -> Result<()> {
        let mut ids: BTreeSet<_> = present.cloned().collect();
        ids.extend(
            book.borrow()
                .others()
                .filter(|(_, it)| it.record.is_running())
                .map(|(id, _)| id.to_string()),
        );
        let mut fields = mailbox.records(ids.into_iter().collect()).await?;
        let stamp = fields.get(Mailbox::STAMP);
        if stamp.is_none() {
            self.regrouped_at = self.regrouped_at.max(Instant::now() + REGROUPING);
        }
        let has_news = std::mem::take(&mut book.borrow_mut().has_news);
        let reads_all = has_news || stamp.is_none() || stamp != self.stamp.as_ref();
        if reads_all {
            fields = mailbox.all_records().await?;
            self.stamp = fields.remove(Mailbox::STAMP);
        }
        let record =
            |(id, text): (&String, &Vec<u8>)| Some((id.parse().ok()?, Record::parse(text)?));
        let mut stored: HashMap<WriterId, _> = fields.iter().filter_map(record).collect();
        stored.remove(&book.borrow().id);
        let kept_since = time::kept_since(time::now());
        let old = stored.extract_if(|_, record| record.is_before(kept_since));
        mailbox.delete_records(&old.map(|(id, _)| id.to_string()).collect::<Vec<_>>()).await?;
        stored.iter().for_each(|(id, record)| _ = book.borrow_mut().learn(*id, *record));
        if reads_all {
            let is_news = |id, ours: Record| {
                !ours.is_before(kept_since)
                    && stored.get(&id).is_none_or(|it| ours.has_news_for(*it))
            };
            let news: Vec<_> = (book.borrow().others())
                .filter(|(id, writer)| is_news(*id, writer.record))
                .map(|(id, writer)| (id.to_string(), writer.record.to_text()))
                .collect();
            mailbox.merge_records(&news, true).await?;
        }
        Ok(())
    }

    /// Puts the writer's batches after this one in Redis, and returns the last that it got to.
    async fn put(
        &self,
        mailbox: &mut Mailbox,
        book: &RefCell<Book>,
        (writer, mut after): (WriterId, u64),
        budget: &mut Budget,
        life: fn(usize) -> Duration,
    ) -> Result<u64> {
        let held = book.borrow().writers.get(&writer).map_or(0, |writer| writer.held);
        while after < held && budget.is_left() {
            let next = book.borrow_mut().file().and_then(|file| file.batch_after(writer, after));
            let next = next.map_err(|error| MailboxError(format!("the file fails: {error}")))?;
            let Some(Encoded { last, bytes, .. }) = next else { break };
            let data =
                self.seal.close(bytes).ok_or_else(|| MailboxError("cannot encrypt".into()))?;
            budget.bytes += data.len() + KEY_BYTES;
            mailbox.add_batch(&(writer.to_string(), after), &data, life(budget.bytes)).await?;
            after = last;
        }
        Ok(after)
    }

    async fn send(&self, mailbox: &mut Mailbox, book: &RefCell<Book>) -> Result<()> {
        let Some(own) = book.borrow().own().copied() else { return Ok(()) };
        let (id, sent) = (book.borrow().id, book.borrow().sent);
        let life = |bytes| Duration::from_secs((BYTES_KEPT / bytes) as u64).max(SHORTEST_LIFE);
        let sent = self.put(mailbox, book, (id, sent), &mut Budget::new(), life).await?;
        book.borrow_mut().sent = sent;
        mailbox.merge_records(&[(id.to_string(), own.record.to_text())], false).await?;
        if sent >= own.held {
            book.borrow().health.lock().sent_at = Some(Instant::now().into_std());
        }
        Ok(())
    }

    /// Takes in the batches that the file lacks, and returns where Redis had none.
    async fn fetch(
        &self,
        mailbox: &mut Mailbox,
        book: &RefCell<Book>,
    ) -> Result<Vec<(String, u64)>> {
        let (mut queue, mut wants, mut budget) =
            (lacking(&book.borrow()), Vec::new(), Budget::new());
        let mut taken = Vec::new();
        while !queue.is_empty() && budget.is_left() {
            let asked: Vec<_> = queue.drain(..queue.len().min(FETCHED_AT_A_TIME)).collect();
            let places: Vec<_> = asked.iter().map(|it| (it.writer.to_string(), it.held)).collect();
            let found = mailbox.batches(&places).await?;
            for ((lack, place), data) in asked.into_iter().zip(places).zip(found) {
                let was_there = data.is_some();
                let batch = data.and_then(|data| Encoded::check(self.seal.open(data)?));
                let follows = |it: &Encoded| {
                    it.writer == lack.writer && (it.after..it.last).contains(&lack.held)
                };
                let Some(batch) = batch.filter(follows) else {
                    // As after a change of `key_secret`. It would keep out one that can be read.
                    if was_there {
                        mailbox.delete_batch(&place).await?;
                    }
                    wants.push(place);
                    continue;
                };
                budget.bytes += batch.bytes.len();
                queue.extend(
                    (batch.last < lack.number).then_some(Lack { held: batch.last, ..lack }),
                );
                taken.push(batch);
            }
        }
        // What cannot be written is still lacking, and reports say so. Nobody need send more.
        let is_written = taken.is_empty() || book.borrow_mut().append(&taken).is_ok();
        Ok(if is_written { wants } else { Vec::new() })
    }

    async fn serve(
        &self,
        mailbox: &mut Mailbox,
        book: &RefCell<Book>,
        wants: BTreeSet<&(String, u64)>,
    ) -> Result<()> {
        let (mut wants, mut budget) = (Vec::from_iter(wants), Budget::new());
        // So the gateways that hear the same wants do not all serve the same one.
        fastrand::shuffle(&mut wants);
        for place @ (writer, after) in wants {
            let Ok(writer) = writer.parse() else { continue };
            let has_more = book.borrow().writers.get(&writer).is_some_and(|it| it.held > *after);
            if has_more && budget.is_left() && !mailbox.has_batch(place).await? {
                self.put(mailbox, book, (writer, *after), &mut budget, |_| SHORTEST_LIFE).await?;
            }
        }
        Ok(())
    }

    /// Sends all that is left, and tells the fleet not to wait for this process any more.
    pub(super) async fn leave(&mut self, book: &RefCell<Book>) -> Option<()> {
        let is_behind = |book: &Book| book.own().is_some_and(|own| own.held > book.sent);
        while self.exchange(book, None).await.is_ok() && is_behind(&book.borrow()) {}
        let (mut mailbox, id) = (self.mailbox.take()?, book.borrow().id.to_string());
        // With counts that are not written, it stays one that the fleet has yet to hear from.
        let is_written = book.borrow().health.lock().unwritten_requests == 0;
        let own = book.borrow().own().map(|own| own.record).filter(|_| is_written);
        if let Some(record) = own.map(|own| Record { stopped: own.through, ..own }) {
            mailbox.merge_records(&[(id.clone(), record.to_text())], false).await.ok()?;
        }
        mailbox.delete_statuses(&[id]).await.ok()
    }
}

#[derive(Clone, Copy)]
struct Lack {
    writer: WriterId,
    held: u64,
    number: u64,
}

/// The running writers first. The others take turns, since nobody may have some of them.
fn lacking(book: &Book) -> Vec<Lack> {
    let turn = (time::now() / 2) as u64;
    let mut all: Vec<_> = book.others().filter(|(_, writer)| writer.is_lacking()).collect();
    all.sort_by_cached_key(|(id, writer)| {
        (!writer.record.is_running(), fastrand::Rng::with_seed(id.0 as u64 ^ turn).u64(..))
    });
    let all = all.into_iter().take(MAX_WANTS);
    all.map(|(id, it)| Lack { writer: id, held: it.held, number: it.record.number as u64 })
        .collect()
}
