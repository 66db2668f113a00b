//! The ledger's thread. Only it waits for the disk.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracing::warn;

use super::book::{Book, MAX_WRITERS, Role};
use super::file::Result;
use super::fold::{self, Fold};
use super::health::Alarm;
use super::locks::{self, Holder};
use super::share::{Peers, Share};
use super::time;
use super::writers::{Gap, Writer, WriterId};
use crate::gateway::store::redis::Fleet;

/// With the time that a write takes, a crash then loses at most two seconds.
const WRITE_EVERY: Duration = Duration::from_secs(1);
const EXCHANGE_EVERY: Duration = Duration::from_millis(250);
const TIDY_EVERY: Duration = Duration::from_secs(10);
/// The longer, the more of a consumer's requests share one change of the tables.
const FOLD_EVERY: Duration = Duration::from_secs(300);
const FOLD_AT_BYTES: usize = 64 << 20;
/// Between two steps of a fold, for the other tasks and for other processes.
const PAUSE: Duration = Duration::from_millis(2);
/// How long a report waits for the other gateways' latest counts.
const REPORT_PATIENCE: Duration = Duration::from_secs(5);
const ASK_EVERY: Duration = Duration::from_millis(50);
const LAST_WAIT: Duration = Duration::from_secs(2);

const CLOCK_IS_AHEAD: &str = "the system's clock was set back, so usage is counted under a later time than its own until the gateway is restarted";

/// The fleet, and the key that hides names from Redis.
pub(super) type Sharing = Option<(Arc<Fleet>, Option<[u8; 32]>)>;

pub(super) enum Command {
    /// It answers once the fleet knows of this gateway, or could not be told.
    Share(Sharing, oneshot::Sender<()>),
    /// Brings the totals up to date, and says what they may lack in this range of time.
    Settle(Range<i64>, oneshot::Sender<Vec<Gap>>),
    Dismiss(WriterId, oneshot::Sender<bool>),
    Stop(oneshot::Sender<std::result::Result<(), String>>),
}

struct Keeper {
    book: RefCell<Book>,
    share: Mutex<Option<Share>>,
    /// It has been told whether there is a fleet.
    has_started: Cell<bool>,
    /// Held during a fold.
    folding: Mutex<()>,
    tidying_alarm: RefCell<Alarm>,
}

pub(super) async fn run(book: Book, mut commands: mpsc::Receiver<Command>) {
    let role = book.role;
    let (share, has_started, folding, tidying_alarm) = Default::default();
    let keeper = Rc::new(Keeper { book: book.into(), share, has_started, folding, tidying_alarm });
    let mut tasks = JoinSet::new();
    if role == Role::Gateway {
        tasks.spawn_local(keeper.clone().keep_writing());
        tasks.spawn_local(keeper.clone().keep_tidying());
        tasks.spawn_local(keeper.clone().keep_sharing());
    }
    let asker = loop {
        let (command, keeper) = (commands.recv().await, keeper.clone());
        while tasks.try_join_next().is_some() {}
        match command {
            Some(Command::Share(sharing, asker)) => {
                tasks.spawn_local(async move {
                    keeper.share_with(sharing).await;
                    asker.send(()).ok();
                });
            }
            Some(Command::Settle(range, asker)) => {
                tasks.spawn_local(async move { _ = asker.send(keeper.settle(&range).await) });
            }
            Some(Command::Dismiss(id, asker)) => {
                _ = asker.send(keeper.book.borrow_mut().dismiss(id))
            }
            Some(Command::Stop(asker)) => break Some(asker),
            None => break None,
        }
    };
    tasks.shutdown().await;
    let closed = keeper.book.borrow_mut().close();
    if let Some(share) = &mut *keeper.share.lock().await {
        let has_left = timeout(LAST_WAIT, share.leave(&keeper.book)).await.ok().flatten().is_some();
        if !has_left && role == Role::Gateway {
            warn!(
                "the fleet's usage reports are partial until a gateway starts on this ledger file"
            );
        }
    }
    // Closing the file moves its write-ahead log into it, so that it can be copied alone.
    drop(keeper);
    asker.into_iter().zip([closed]).for_each(|(asker, closed)| _ = asker.send(closed));
}

impl Keeper {
    async fn keep_writing(self: Rc<Self>) {
        let (mut ticks, mut clock_alarm) = (interval(WRITE_EVERY), Alarm::default());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.book.borrow_mut().write().ok();
            match time::is_ahead() {
                true => clock_alarm.raise(CLOCK_IS_AHEAD),
                false => clock_alarm.clear("usage is counted under the system's time again"),
            }
        }
    }

    async fn keep_sharing(self: Rc<Self>) {
        loop {
            sleep(EXCHANGE_EVERY).await;
            let Some(share) = &mut *self.share.lock().await else { continue };
            if let Ok(peers) = share.exchange(&self.book, None).await {
                let book = self.book.borrow();
                let is_missing = |(id, writer): &(WriterId, &Writer)| {
                    writer.is_lacking()
                        || (writer.record.is_running() && !peers.answers.contains_key(id))
                };
                book.health.lock().missing_gateways = book.others().filter(is_missing).count();
            }
        }
    }

    async fn keep_tidying(self: Rc<Self>) {
        let mut folded_at = None::<Instant>;
        loop {
            let mut tidied = self.book.borrow_mut().close_dead_writers();
            if folded_at.is_none_or(|at| at.elapsed() >= FOLD_EVERY)
                || self.book.borrow().journal_bytes >= FOLD_AT_BYTES
            {
                // Deleting first, since it makes room.
                let (pruned, folded) = (self.prune().await, self.fold().await);
                tidied = tidied.and(pruned).and(folded);
                folded_at = tidied.is_ok().then(Instant::now);
            }
            match tidied {
                Ok(()) => self
                    .tidying_alarm
                    .borrow_mut()
                    .clear("the usage ledger adds up its totals again"),
                Err(error) => {
                    self.book.borrow().health.lock().write_failures += 1;
                    let message = format!("cannot add up the usage ledger's totals: {error}");
                    self.tidying_alarm.borrow_mut().raise(message);
                }
            }
            sleep(TIDY_EVERY).await;
        }
    }

    async fn fold(&self) -> Result<()> {
        let _folding = self.folding.lock().await;
        self.book.borrow_mut().journal_bytes = 0;
        let mut fold = Fold::begin(&self.book.borrow_mut().file()?.connection)?;
        while fold.step(&mut self.book.borrow_mut().file()?.connection)? {
            sleep(PAUSE).await;
        }
        Ok(())
    }

    async fn prune(&self) -> Result<()> {
        // By the clock alone, one start with a wrong date would delete everything.
        let by_counts = fold::start_of_latest(
            time::MONTHS_KEPT + 1,
            &self.book.borrow_mut().file()?.connection,
        )?;
        let kept_since = time::kept_since(time::now()).min(by_counts.unwrap_or(0));
        while fold::prune(&self.book.borrow_mut().file()?.connection, kept_since)? {
            sleep(5 * PAUSE).await;
        }
        self.book.borrow_mut().forget_writers_before(kept_since);
        Ok(())
    }

    async fn share_with(&self, sharing: Sharing) {
        let mut share = self.share.lock().await;
        self.has_started.set(true);
        match (sharing, &mut *share) {
            (Some((fleet, key)), Some(old)) if old.is_with(&fleet, key) => {}
            (Some((fleet, key)), _) => {
                self.book
                    .borrow()
                    .health
                    .lock()
                    .sent_at
                    .get_or_insert_with(std::time::Instant::now);
                share.insert(Share::new(fleet, key)).exchange(&self.book, None).await.ok();
            }
            (None, _) => {
                if let Some(mut old) = share.take() {
                    timeout(LAST_WAIT, old.leave(&self.book)).await.ok();
                }
                let book = self.book.borrow();
                let mut health = book.health.lock();
                (health.sent_at, health.missing_gateways) = (None, 0);
            }
        }
    }

    async fn settle(&self, range: &Range<i64>) -> Vec<Gap> {
        if !self.has_started.get() {
            return vec![Gap::new("the gateway is starting")];
        }
        let (began, deadline) = (SystemTime::now(), Instant::now() + REPORT_PATIENCE);
        let closed = self.book.borrow_mut().close_dead_writers();
        let written = self.book.borrow_mut().write();
        let mut ask = None;
        let mut gaps = loop {
            let (gaps, may_close) = match &mut *self.share.lock().await {
                Some(share) => match share.exchange(&self.book, Some(&mut ask)).await {
                    Ok(peers) => self.gaps_in_fleet(range, &peers, ask.unwrap_or(u64::MAX)),
                    Err(cause) => (
                        vec![Gap::new(format!("cannot ask the fleet through Redis: {cause}"))],
                        false,
                    ),
                },
                None => self.gaps_on_machine(range, began),
            };
            if !may_close || written.is_err() || Instant::now() >= deadline {
                break gaps;
            }
            sleep(ASK_EVERY).await;
        };
        if let Err(error) = written.and(closed).and(self.fold().await) {
            gaps.insert(0, Gap::new(format!("the ledger's file cannot be written: {error}")));
        }
        gaps.extend(time::is_ahead().then(|| Gap::new(CLOCK_IS_AHEAD)));
        if self.book.borrow().writers.len() >= MAX_WRITERS {
            gaps.insert(0, Gap::new(format!("gateways have started over {MAX_WRITERS} times")));
        }
        gaps
    }

    /// Also whether waiting may close some of them.
    fn gaps_in_fleet(&self, range: &Range<i64>, peers: &Peers, ask: u64) -> (Vec<Gap>, bool) {
        let (mut gaps, mut may_close) = (Vec::new(), peers.is_regrouping);
        for (id, writer) in self.book.borrow().others() {
            let answer = peers.answers.get(&id);
            let silence =
                writer.silence_in(id, range).filter(|_| answer.is_none_or(|it| *it < ask));
            let lack = writer.lack_in(id, range);
            may_close |= lack.is_some() || (silence.is_some() && answer.is_some());
            gaps.extend(silence.or(lack));
        }
        if peers.is_regrouping {
            gaps.push(Gap::new("Redis has only just come back"));
        }
        (gaps, may_close)
    }

    /// Without a fleet, only other processes on this file can be waited for.
    fn gaps_on_machine(&self, range: &Range<i64>, began: SystemTime) -> (Vec<Gap>, bool) {
        let book = self.book.borrow();
        let is_behind = |(id, holder): &(WriterId, Holder)| {
            *id != book.id
                && !matches!(holder, Holder::Running { written_at } if *written_at >= began)
        };
        let behind = locks::holders(&book.path).into_iter().filter(is_behind);
        let mut gaps: Vec<_> = behind
            .map(|(id, _)| Gap::of_gateway(id, "has not written its latest counts"))
            .collect();
        let may_close = !gaps.is_empty();
        gaps.extend(book.others().filter_map(|(id, writer)| writer.lack_in(id, range)));
        (gaps, may_close)
    }
}
