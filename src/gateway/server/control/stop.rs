//! The end of a process, at a stop or after an upgrade.

use std::time::Duration;

use sd_notify::NotifyState;
use tracing::{info, warn};

use super::Control;
use super::signals::{Signals, notify};
use crate::gateway::admin::Phase;
use crate::gateway::clock;
use crate::gateway::server::upgrade::Successor;
use crate::gateway::server::{StartError, maintenance};
use crate::gateway::telemetry::access;

/// How long a silent connection is kept in a drain. In an upgrade, nobody is waiting for the exit.
const GRACE_AT_STOP: Duration = Duration::from_secs(1);
const GRACE_IN_UPGRADE: Duration = Duration::from_secs(5);

impl Control {
    pub(super) fn take_no_more_orders(&mut self) {
        self.command_socket = None;
        self.reload_requests.close();
        while self.reload_requests.try_recv().is_ok() {}
    }

    /// Fails `/readyz` and goes on serving, so that a load balancer has time to notice.
    pub(super) async fn delay(&mut self, signals: &mut Signals) {
        self.admin.enter(Phase::Draining);
        notify(NotifyState::Stopping);
        let delay = self.generation.snapshot.server.drain_delay;
        if !delay.is_zero() {
            info!("stopping in {delay:?}");
            let ticking = async {
                let mut maintenance = maintenance::Schedule::new();
                loop {
                    maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                    tokio::time::sleep(maintenance::TICK).await;
                }
            };
            tokio::select! {
                _ = tokio::time::timeout(delay, ticking) => {}
                () = signals.stop() => {}
            }
        }
    }

    pub(super) async fn drain(
        mut self,
        signals: &mut Signals,
        mut successor: Option<Successor>,
    ) -> Result<(), StartError> {
        let snapshot = &self.generation.snapshot;
        self.accepting.shutdown().await;
        for (socket, (listener, tls)) in self.sockets.drain(..).zip(&self.generation.listeners) {
            let listener_config = socket.listener_config(listener, tls.clone());
            socket.close(&listener_config, &self.workers);
        }
        let timeout = snapshot.server.drain_timeout;
        info!("draining {} connections, for at most {timeout:?}", self.workers.connections());
        self.workers.drain(if successor.is_some() { GRACE_IN_UPGRADE } else { GRACE_AT_STOP });
        self.acme.stop().await;

        let mut maintenance = maintenance::Schedule::new();
        let drained = async {
            let has_predecessor = || self.predecessor.as_ref().is_some_and(|old| !old.is_over());
            while self.workers.connections() > 0 || has_predecessor() {
                maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let cut_short = async {
            let Some(successor) = &mut successor else { return signals.stop().await };
            // The first signal to stop finds it draining already.
            let second_signal = async { (signals.stop().await, signals.stop().await) };
            tokio::select! {
                _ = second_signal => {}
                status = successor.end() => warn!("the new process has ended, with {status}"),
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(timeout, drained) => {}
            () = cut_short => {}
        }
        if let cut @ 1.. = self.workers.connections() {
            warn!("closing {cut} connections that had not finished");
        }
        let is_upgraded = successor.is_some();
        self.workers.stop();
        // The successor waits for this before its last save.
        drop(successor);
        let closed = self.close().await;
        // The first process stays, and would keep a rotated log on the disk.
        access::switch_to(None);
        closed?;
        info!("{}", if is_upgraded { "the old process has drained" } else { "stopped" });
        Ok(())
    }

    pub(super) async fn close(mut self) -> Result<(), StartError> {
        let snapshot = &self.generation.snapshot;
        self.workers.stop();
        maintenance::sum_up(snapshot, &self.workers);
        let mut saved = Ok(());
        if let Some(file) = &self.state_file {
            let failed = |error| format!("cannot save {}: {error}", file.path().display());
            saved = file.save(&snapshot.policy, &snapshot.upstreams, clock::now()).map_err(failed);
        }
        access::flush();
        if let Some(tracer) = &snapshot.tracer {
            tracer.exporter.stop().await;
        }
        if let Some(ledger) = &snapshot.meters.ledger {
            saved = match (saved, ledger.stop().await) {
                (Err(state), Err(usage)) => Err(format!("{state}; {usage}")),
                (state, usage) => state.and(usage),
            };
        }
        if let Some(fleet) = &snapshot.fleet {
            self.background_tasks.shutdown().await;
            fleet.leave().await;
        }
        self.successors_place.until_free().await;
        saved.map_err(|why| StartError::System(why.into()))
    }
}
