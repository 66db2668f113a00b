//! One worker's way to the fleet's Redis, with the holds that it has there.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;
use smallvec::{SmallVec, smallvec};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

use super::channel;
use super::debts::Unanswered;
use super::dial::CONNECT_TIMEOUT;
use super::job::{Answers, Job, Reply};
use super::node::Node;
use super::{Answer, Fleet, Op, Verb};
use crate::gateway::clock;

/// The script forgets a hold ten seconds after it last heard of it.
const RENEW_EVERY: Duration = Duration::from_secs(3);

pub(crate) struct Link {
    pub(crate) fleet: Arc<Fleet>,
    channels: RefCell<Vec<(Arc<Node>, mpsc::Sender<Job>)>>,
    holds: RefCell<Slab<Op>>,
    /// What `Drop` leaves to be sent, since it cannot start a task.
    outbox: RefCell<Vec<Op>>,
    outbox_filled: Rc<Notify>,
}

/// The answers, and by position the operations that got none.
pub(crate) type Outcome = (Answers, Vec<(usize, Rc<Unanswered>)>);

/// An answer on its way.
pub(crate) struct Pending {
    answers: oneshot::Receiver<Reply>,
    count: usize,
    link: Rc<Link>,
}

impl Pending {
    /// One for each operation, within the timeout. Those that got none have failed.
    pub(crate) async fn answers(self) -> Answers {
        self.outcome().await.0
    }

    /// Also those that got none, which Redis may have run or may yet run.
    pub(crate) async fn outcome(self) -> (Answers, Vec<Rc<Unanswered>>) {
        match self.answers.await.unwrap_or(Err(Vec::new())) {
            Ok(answers) => (answers, Vec::new()),
            Err(unanswered) => {
                self.link.fleet.calls.mine().lock().failures += self.count as u64;
                (Answers::from_elem(Answer::default(), self.count), unanswered)
            }
        }
    }
}

impl Link {
    pub(crate) fn new(fleet: Arc<Fleet>) -> Rc<Self> {
        let link = Rc::new(Self {
            fleet,
            channels: RefCell::default(),
            holds: RefCell::default(),
            outbox: RefCell::default(),
            outbox_filled: Rc::default(),
        });
        tokio::task::spawn_local(maintain(Rc::downgrade(&link), link.outbox_filled.clone()));
        link
    }

    /// Sends a group, which takes from all of its keys or from none. On Cluster it has one key.
    pub(crate) fn ask(self: &Rc<Self>, ops: Vec<Op>) -> Pending {
        self.empty_outbox();
        let ((reply, answers), count) = (oneshot::channel(), ops.len());
        self.send(ops, Some(reply));
        Pending { answers, count, link: self.clone() }
    }

    /// Sends one group, or on Cluster a group for each operation. They go before the answers are
    /// awaited, so that the release of a hold cannot overtake it.
    pub(crate) fn ask_across_slots(
        self: &Rc<Self>,
        ops: Vec<Op>,
    ) -> impl Future<Output = Outcome> + use<> {
        let groups: SmallVec<[Pending; 1]> = if self.fleet.is_cluster() {
            ops.into_iter().map(|op| self.ask(vec![op])).collect()
        } else {
            smallvec![self.ask(ops)]
        };
        async move {
            let (mut answers, mut unanswered) = (Answers::new(), Vec::new());
            for pending in groups {
                let (answer, lacking) = pending.outcome().await;
                unanswered.extend((answers.len()..).zip(lacking));
                answers.extend(answer);
            }
            (answers, unanswered)
        }
    }

    /// Connects to the servers that are up, so that no request has to wait for that.
    pub(crate) async fn connect(&self) {
        let is_new = |node: &Arc<Node>| {
            node.is_up()
                && !self.channels.borrow().iter().any(|(known, _)| Arc::ptr_eq(known, node))
        };
        let mut waits = Vec::new();
        for node in self.fleet.nodes().into_iter().filter(is_new) {
            let (reply, connected) = oneshot::channel();
            self.send_to(
                &node,
                Job::new(Vec::new(), Instant::now() + CONNECT_TIMEOUT, Some(reply)),
            );
            waits.push(connected);
        }
        futures_util::future::join_all(waits).await;
    }

    fn send(&self, ops: Vec<Op>, reply: Option<oneshot::Sender<Reply>>) {
        let map = self.fleet.map.load();
        let node = ops.first().and_then(|op| self.fleet.node_in(&map, op));
        let mut job = Job::new(ops, Instant::now() + self.fleet.settings.timeout, reply);
        match node.filter(|node| node.is_up()) {
            Some(node) => self.send_to(node, job),
            None => job.fail(&self.fleet.debts),
        }
    }

    fn send_to(&self, node: &Arc<Node>, job: Job) {
        let mut channels = self.channels.borrow_mut();
        let position = channels.iter().position(|(known, _)| Arc::ptr_eq(known, node));
        let position = position.unwrap_or_else(|| {
            channels.push((node.clone(), channel::open(node.clone(), self.fleet.clone())));
            channels.len() - 1
        });
        if let Err(refused) = channels[position].1.try_send(job) {
            refused.into_inner().fail(&self.fleet.debts);
        }
    }

    /// For a claim that Redis has answered it did not decide, and has not charged.
    pub(crate) fn uncharged(&self, op: &Op) -> Rc<Unanswered> {
        Rc::new(Unanswered::new(op, clock::now(), &self.fleet.debts, false))
    }

    fn empty_outbox(&self) {
        self.outbox.take().into_iter().for_each(|op| self.send(vec![op], None));
    }

    /// Sends an operation whose answer nobody waits for. It is safe to call from `Drop`.
    pub(crate) fn post(&self, op: Op) {
        self.outbox.borrow_mut().push(op);
        self.outbox_filled.notify_one();
    }

    /// Makes `op` a hold. From here on it is released when the guard is dropped, so that an answer
    /// that is lost, or that nobody waits for any more, leaves nothing behind.
    pub(crate) fn hold(self: &Rc<Self>, op: &mut Op) -> Hold {
        (op.verb, op.extra) = (Verb::Hold, fastrand::u64(1..1 << 53));
        Hold { link: self.clone(), op: Some(op.clone()), slot: None, units_on_drop: 0 }
    }
}

impl Drop for Link {
    /// Requests that a stop cuts short are charged with the debts.
    fn drop(&mut self) {
        let charges = self.outbox.get_mut().iter().filter(|op| op.verb == Verb::Settle);
        charges.for_each(|op| self.fleet.debts.add(op, clock::now()));
    }
}

pub(crate) struct Hold {
    link: Rc<Link>,
    op: Option<Op>,
    /// Its place among the holds that are renewed.
    slot: Option<usize>,
    /// What is charged if it is dropped unsettled.
    pub(crate) units_on_drop: u64,
}

impl Hold {
    /// Renews it for as long as it lives.
    pub(crate) fn keep_alive(&mut self) {
        self.slot =
            self.slot.or_else(|| Some(self.link.holds.borrow_mut().insert(self.op.clone()?)));
    }

    /// Makes it a hold of so many units, whether or not they fit.
    pub(crate) fn resize(&mut self, units: u64) {
        let Some(op) = &mut self.op else { return };
        (op.verb, op.cost) = (Verb::Renew, units);
        if let Some(slot) = self.slot {
            self.link.holds.borrow_mut()[slot].cost = units;
        }
        self.link.post(op.clone());
    }

    /// For a hold that Redis says it did not grant.
    pub(crate) fn forget(mut self) {
        self.op = None;
    }

    pub(crate) fn settle(mut self, units: u64) -> Pending {
        let ops = self.closing_op(units).into_iter().collect();
        self.link.ask(ops)
    }

    fn closing_op(&mut self, units: u64) -> Option<Op> {
        if let Some(slot) = self.slot.take() {
            self.link.holds.borrow_mut().try_remove(slot);
        }
        let mut op = self.op.take()?;
        (op.verb, op.cost) = (Verb::Settle, units);
        Some(op)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(op) = self.closing_op(self.units_on_drop) {
            self.link.post(op);
        }
    }
}

async fn maintain(link: Weak<Link>, outbox_filled: Rc<Notify>) {
    let mut renewals = tokio::time::interval(RENEW_EVERY);
    loop {
        let is_renewal = tokio::select! {
            _ = renewals.tick() => true,
            () = outbox_filled.notified() => false,
        };
        let Some(link) = link.upgrade() else { return };
        link.empty_outbox();
        if is_renewal {
            for mut op in link.holds.borrow().iter().map(|(_, op)| op.clone()) {
                op.verb = Verb::Renew;
                link.send(vec![op], None);
            }
            let map = link.fleet.map.load();
            let is_in_use =
                |node: &Arc<Node>| map.iter().any(|(_, known)| Arc::ptr_eq(known, node));
            link.channels.borrow_mut().retain(|(node, _)| is_in_use(node));
        }
    }
}
