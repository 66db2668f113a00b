//! The old process, as the new one has it.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use super::channel::Channel;
use super::counts;
use super::messages::{
    Commit, LimitCall, Offer, OfferedListener, Progress, Request, VARIABLE, VERSION,
};
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::limit;
use crate::policy::Policy;

/// What the old process has open. A gateway that starts afresh has none of it.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub(crate) listeners: Vec<(OfferedListener, OwnedFd)>,
    pub(crate) admin: Option<(SocketAddr, TcpListener)>,
    pub(crate) command_socket: Option<OwnedFd>,
    /// With its lock, if the gateway chose the file.
    pub(crate) state_file: Option<(PathBuf, Option<File>)>,
}

pub(crate) struct Predecessor {
    channel: Channel,
    seeds: Vec<(String, [u8; 16])>,
    /// The identities of the limits that both have.
    limits: Vec<String>,
    first_process: UnixStream,
}

impl Predecessor {
    /// None unless this process is the new one of an upgrade.
    pub(crate) fn meet() -> io::Result<Option<(Self, Inheritance)>> {
        let Some(version) = std::env::var_os(VARIABLE) else { return Ok(None) };
        if version != VERSION {
            let cause = "this release cannot take over from the one that runs, and needs a restart";
            return Err(io::Error::other(cause));
        }
        let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
        let Offer { now, listeners, admin, has_command_socket, state_file, seeds } =
            channel.receive()?;
        clock::catch_up_with(now);
        let next = || channel.receive_descriptor();
        let next_if = |is_sent: bool| is_sent.then(next).transpose();
        let listeners = listeners.into_iter().map(|listener| Ok((listener, next()?)));
        let listeners = listeners.collect::<io::Result<_>>()?;
        let admin = admin.zip(next_if(admin.is_some())?.map(TcpListener::from));
        let command_socket = next_if(has_command_socket)?;
        let lock = next_if(state_file.as_ref().is_some_and(|file| file.has_lock))?;
        let state_file = state_file.map(|file| (file.path, lock.map(File::from)));
        let first_process = next()?.into();
        let predecessor = Self { channel, seeds, limits: Vec::new(), first_process };
        Ok(Some((predecessor, Inheritance { listeners, admin, command_socket, state_file })))
    }

    pub(crate) fn share_seeds(&mut self, policy: &mut Policy) {
        self.limits = counts::take_seeds(policy, std::mem::take(&mut self.seeds));
    }

    /// Says whether the old process has been told.
    pub(crate) fn tell_of_failure(&self, why: &str) -> bool {
        self.channel.send(&Progress::Failed(why.trim_end().into())).is_ok()
    }

    /// Once this has succeeded the old process accepts no more, so nothing after it may fail.
    pub(crate) async fn take_over(
        &self,
        snapshot: Arc<Snapshot>,
    ) -> io::Result<(Draining, tokio::net::UnixStream, Vec<Request>)> {
        let first_process = self.first_process.try_clone()?;
        first_process.set_nonblocking(true)?;
        let first_process = tokio::net::UnixStream::from_std(first_process)?;
        let (channel, identities) = (self.channel.clone(), self.limits.clone());
        let (turn, (tell, outcome)) = (Arc::<Mutex<()>>::default(), oneshot::channel());
        let own_turn = turn.clone();
        let thread = thread::Builder::new().name("upgrade".into()).spawn(move || {
            match load(&channel, snapshot, identities) {
                Ok((limits, requests)) => {
                    tell.send(Ok(requests)).ok();
                    answer_calls(&channel, limits, &own_turn);
                    channel.close();
                }
                Err(error) => drop(tell.send(Err(error))),
            }
        })?;
        let requests = outcome.await.map_err(io::Error::other).flatten();
        let failed = |error| io::Error::other(format!("cannot take over: {error}"));
        Ok((Draining { thread, turn }, first_process, requests.map_err(failed)?))
    }
}

fn load(
    channel: &Channel,
    snapshot: Arc<Snapshot>,
    identities: Vec<String>,
) -> io::Result<(Vec<limit::Predecessor>, Vec<Request>)> {
    let limits = counts::find(&snapshot.policy, &identities)?;
    let release = env!("CARGO_PKG_VERSION").into();
    channel.send(&Progress::Ready { release, limits: identities })?;
    let limits = counts::receive(channel, &snapshot, limits)?;
    channel.send(&Progress::Loaded)?;
    Ok((limits, channel.receive::<Commit>()?.requests))
}

fn answer_calls(channel: &Channel, mut limits: Vec<limit::Predecessor>, turn: &Mutex<()>) {
    while let Ok((number, call)) = channel.receive::<LimitCall>() {
        let Some(limit) = limits.get_mut(number) else { break };
        let _turn = turn.blocking_lock();
        if channel.send(&limit.answer(call)).is_err() {
            break;
        }
    }
    let _turn = turn.blocking_lock();
    limits.clear();
}

/// The old process for as long as it has requests, which are counted in this one.
pub(crate) struct Draining {
    thread: JoinHandle<()>,
    turn: Arc<Mutex<()>>,
}

impl Draining {
    pub(crate) fn is_over(&self) -> bool {
        self.thread.is_finished()
    }

    /// Its calls wait until this is dropped.
    pub(super) async fn pause(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }
}
