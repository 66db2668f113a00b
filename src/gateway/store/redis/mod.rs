//! The counts and bans that a fleet keeps in Redis.

mod acme;
mod bans;
mod channel;
mod check;
mod debts;
mod dial;
mod fleet;
mod health;
mod job;
mod link;
mod mailbox;
mod members;
mod node;
mod op;
mod repay;
mod reports;
mod socket;
#[cfg(test)]
mod tests;
mod topology;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

pub(crate) use acme::{AcmeHash, TurnClaim};
pub(crate) use debts::Unanswered;
pub(crate) use fleet::Fleet;
pub(crate) use job::Answers;
pub(crate) use link::{Hold, Link, Outcome, Pending};
pub(crate) use mailbox::{Mailbox, MailboxError};
pub(crate) use op::{Answer, Op, Status, Verb};
pub(crate) use reports::{Posted, Reports, gateway_id};

/// A start waits this long for a Redis that neither answers nor fails, and then goes on without it.
const FIRST_WAIT: Duration = Duration::from_secs(4);
const LAST_WAIT: Duration = Duration::from_secs(2);

impl Fleet {
    /// Follows failures and failovers until the tasks are dropped. It waits a little for
    /// the servers, so that the first requests are counted in Redis too.
    pub(crate) async fn watch(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        self.find_servers(tasks).await;
        let (joined, joining) = oneshot::channel();
        tasks.spawn_local(self.clone().count_gateways(joined));
        joining.await.ok();
    }

    /// As `watch`, for a process that is not to count as a gateway.
    pub(crate) async fn find_servers(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn_local(topology::follow(self.clone()));
        let is_settled = || {
            let map = self.map.load();
            (!map.is_empty() || self.is_lost.load(Relaxed))
                && map.iter().all(|(_, node)| node.is_up() || node.is_reported_down())
        };
        let settling = async {
            while !is_settled() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(FIRST_WAIT, settling).await.ok();
    }

    /// For a gateway that has stopped serving and watching: pays its debts, and gives up its share.
    pub(crate) async fn leave(&self) {
        timeout(LAST_WAIT, async { tokio::join!(self.repay_all(), self.sign_off()) }).await.ok();
        if let keys @ 1.. = self.debts.len() {
            warn!("Redis is away, so what passed without it under {keys} keys is never charged");
        }
    }
}
