//! An upgrade, in the old process: all of the gateway passes to the new one, or none of it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::task::spawn_blocking;
use tracing::{error, info};

use super::Control;
use super::signals::Signals;
use crate::gateway::clock;
use crate::gateway::server::upgrade::{self, Asker, Offer, OfferedStateFile, Successor};

/// An upgrade whose new process has started, and that has changed nothing yet.
pub(super) struct Begun {
    successor: Result<Successor, String>,
    asker: Option<Asker>,
}

impl Control {
    /// The future waits for the new process, so it is to be spawned.
    pub(super) fn begin_upgrade(
        &self,
        mut asker: Option<Asker>,
        signals: &mut Signals,
    ) -> impl Future<Output = Option<Begun>> + use<> {
        let offer = self.check_upgrade().and_then(|()| {
            self.offer(signals).map_err(|error| format!("cannot pass the sockets on: {error}"))
        });
        let (place, snapshot) = (self.successors_place.clone(), self.generation.snapshot.clone());
        async move {
            if let Some(asker) = &mut asker {
                asker.has_asked().await.then_some(())?;
            }
            info!("upgrading");
            let successor = match offer {
                Ok((offer, descriptors)) => {
                    Successor::start(place, offer, descriptors, snapshot).await
                }
                Err(why) => Err(why),
            };
            Some(Begun { successor, asker })
        }
    }

    /// Gives the new process, if that now serves.
    pub(super) async fn end_upgrade(
        &mut self,
        Begun { successor, asker }: Begun,
        signals: &mut Signals,
    ) -> Option<Successor> {
        let successor = match successor {
            Ok(mut it) => self.hand_over(&mut it, signals).await.map(|()| it),
            Err(why) => Err(why),
        };
        let outcome = (successor.as_ref())
            .map(|successor| format!("upgraded to {}", successor.description))
            .map_err(|why| format!("not upgraded, and nothing has changed: {why}"));
        match &outcome {
            Ok(what) => info!("{what}"),
            Err(why) => error!("{why}"),
        }
        if let Some(asker) = asker {
            asker.answer(outcome.as_deref().map_err(String::as_str)).await;
        }
        successor.ok()
    }

    fn check_upgrade(&self) -> Result<(), String> {
        let fleet = self.generation.snapshot.fleet.as_ref();
        if !self.options.can_upgrade {
            Err("only `sluicegate run` can be upgraded".into())
        } else if fleet.is_some_and(|fleet| !fleet.is_up() || fleet.debts.len() > 0) {
            Err("Redis is away, or has yet to be charged for what passed without it".into())
        } else {
            Ok(())
        }
    }

    fn offer(&self, signals: &mut Signals) -> io::Result<(Offer, Vec<OwnedFd>)> {
        let listeners = self.open_sockets();
        let (admin, state_file) = (self.admin.socket(), self.state_file.as_deref());
        let mut descriptors = (listeners.iter().map(|socket| socket.descriptor()))
            .chain(admin.as_ref().map(|socket| socket.listener.as_fd()))
            .chain(self.command_socket.as_ref().map(|socket| socket.descriptor()))
            .chain(state_file.and_then(|file| Some(file.lock()?.as_fd())))
            .map(|descriptor| descriptor.try_clone_to_owned())
            .collect::<io::Result<Vec<_>>>()?;
        descriptors.push(signals.line_for_successor()?);
        let offer = Offer {
            now: clock::now(),
            listeners: listeners.iter().map(|socket| socket.offer()).collect(),
            admin: admin.map(|socket| socket.configured),
            has_command_socket: self.command_socket.is_some(),
            state_file: state_file.map(|file| OfferedStateFile {
                path: file.path().into(),
                has_lock: file.lock().is_some(),
            }),
            seeds: upgrade::seeds(&self.generation.snapshot.policy),
        };
        Ok((offer, descriptors))
    }

    /// New connections wait in the sockets' backlogs meanwhile, for whichever process goes on.
    async fn hand_over(
        &mut self,
        successor: &mut Successor,
        signals: &mut Signals,
    ) -> Result<(), String> {
        self.check_upgrade()?;
        self.set_state_file_ours(false).await;
        self.admin.pause().await;
        self.accepting.shutdown().await;
        let (snapshot, draining) = (&self.generation.snapshot, self.predecessor.as_ref());
        let outcome = match self.workers.pause().await {
            Some(_paused) => successor.hand_over(snapshot, draining, signals.put_off.clone()).await,
            None => Err("a worker is stuck".into()),
        };
        if outcome.is_err() {
            self.accept(&self.sockets.clone());
            self.admin.resume();
            self.set_state_file_ours(true).await;
            return outcome;
        }
        signals.handed_over();
        self.sockets.drain(..).for_each(|socket| socket.set_file_ours(false));
        self.from_systemd.clear();
        self.admin.adopt(self.generation.view(), None);
        self.state_file = None;
        Ok(())
    }

    async fn set_state_file_ours(&self, is_ours: bool) {
        if let Some(file) = self.state_file.clone() {
            spawn_blocking(move || file.set_ours(is_ours)).await.ok();
        }
    }
}
