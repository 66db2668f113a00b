//! One group of operations, from when it is asked until it is known what Redis made of it.

use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::debts::{Debts, Unanswered};
use super::{Answer, Op, Status, Verb};
use crate::gateway::clock;

pub(crate) type Answers = SmallVec<[Answer; 2]>;

/// Either has one item for each operation.
pub(super) type Reply = Result<Answers, Vec<Rc<Unanswered>>>;

pub(super) struct Job {
    pub(super) ops: Vec<Op>,
    pub(super) deadline: Instant,
    reply: Option<oneshot::Sender<Reply>>,
    unanswered: Vec<Rc<Unanswered>>,
}

impl Job {
    pub(super) fn new(
        ops: Vec<Op>,
        deadline: Instant,
        reply: Option<oneshot::Sender<Reply>>,
    ) -> Self {
        Self { ops, deadline, reply, unanswered: Vec::new() }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.reply.is_some()
    }

    /// Lets the asker go on without an answer. What `is_sent` may have been run, or may yet be.
    pub(super) fn give_up(&mut self, debts: &Arc<Debts>, is_sent: bool) {
        if self.unanswered.is_empty() {
            let now = clock::now();
            let unanswered = |op| Rc::new(Unanswered::new(op, now, debts, is_sent));
            self.unanswered = self.ops.iter().map(unanswered).collect();
        }
        if let Some(asker) = self.reply.take() {
            asker.send(Err(self.unanswered.clone())).ok();
        }
    }

    /// For a job that Redis has not run, and will not.
    pub(super) fn fail(&mut self, debts: &Arc<Debts>) {
        self.give_up(debts, false);
        self.unanswered.iter().for_each(|op| op.may_be_charged.set(false));
    }

    /// Takes its answers from the script's reply, which may have come too late for the asker.
    pub(super) fn answer(&mut self, reply: &mut &[u8], debts: &Arc<Debts>) {
        let answers: Answers = self.ops.iter().map(|_| Answer::take(reply)).collect();
        for (position, (op, answer)) in self.ops.iter().zip(&answers).enumerate() {
            let is_settle = op.verb == Verb::Settle;
            let is_charged =
                if is_settle { answer.status != Status::Failed } else { answer.granted > 0 };
            match self.unanswered.get(position) {
                Some(unanswered) => unanswered.may_be_charged.set(is_charged),
                None if is_settle && !is_charged => debts.add(op, clock::now()),
                None => {}
            }
        }
        if let Some(asker) = self.reply.take() {
            asker.send(Ok(answers)).ok();
        }
    }
}
