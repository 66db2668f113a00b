//! The new process, as the old one has it.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;
use tracing::error;

use super::channel::Channel;
use super::counts;
use super::messages::{Commit, LimitCall, Offer, Progress, Request, VARIABLE, VERSION};
use super::predecessor::Draining;
use crate::gateway::proxy::Snapshot;
use crate::limit::{self, Call, Memory, Reply, Rule};

/// A start may read large files, and wait for Redis and for address lists.
const START_WITHIN: Duration = Duration::from_secs(120);
/// Clients wait while the counts are loaded, so that gets less: this, and more for many counts.
const LOAD_WITHIN: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_PER_SECOND: usize = 1 << 20;
/// It answers no call while it is itself being upgraded.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// One that is not wanted has this long to tidy up.
const END_WITHIN: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// One new process at a time. One that is not wanted has the place until it has ended, as it holds
/// the ports until then.
#[derive(Clone, Default)]
pub(crate) struct Place(Arc<tokio::sync::Mutex<()>>);

impl Place {
    pub(crate) async fn until_free(&self) {
        drop(self.0.lock().await);
    }
}

/// Dropped before its commit, the process is ended.
pub(crate) struct Successor {
    process: Option<(Child, OwnedMutexGuard<()>)>,
    is_committed: bool,
    channel: Channel,
    /// Its release, binary and process id, for the operator.
    pub(crate) description: String,
    /// Those of this process that it takes over.
    limits: Vec<(Arc<Memory>, Rule)>,
}

impl Successor {
    /// Runs this process's own command line again, and waits until that is ready to take over.
    pub(crate) async fn start(
        place: Place,
        offer: Offer,
        descriptors: Vec<OwnedFd>,
        snapshot: Arc<Snapshot>,
    ) -> Result<Self, String> {
        let place = place.0.lock_owned().await;
        // Not the executable that the system reports, which is the old file behind any symlink.
        let mut arguments = std::env::args_os();
        let binary = PathBuf::from(arguments.next().unwrap_or_default());
        let spawn = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(&binary);
            command.args(arguments).env(VARIABLE, VERSION).env_remove("NOTIFY_SOCKET");
            io::Result::Ok((command.stdin(OwnedFd::from(theirs)).spawn()?, Channel::new(ours)))
        };
        let binary = binary.display();
        let (process, channel) =
            spawn().map_err(|error| format!("cannot run {binary}: {error}"))?;
        let (id, process, description) = (process.id(), Some((process, place)), binary.to_string());
        let mut new =
            Self { process, is_committed: false, channel, description, limits: Vec::new() };
        let offering = new.exchange(move |channel| {
            channel.set_patience(Some(START_WITHIN))?;
            channel.send(&offer)?;
            descriptors.into_iter().try_for_each(|it| channel.send_descriptor(it.as_fd()))
        });
        let Progress::Ready { release, limits } = offering.await? else {
            return Err(out_of_turn());
        };
        new.limits = counts::find(&snapshot.policy, &limits).map_err(|error| error.to_string())?;
        new.description = format!("{binary} {release}, as process {id}");
        Ok(new)
    }

    /// Makes it the one that serves. The workers must be paused.
    pub(crate) async fn hand_over(
        &mut self,
        snapshot: &Arc<Snapshot>,
        draining: Option<&Draining>,
        requests: Vec<Request>,
    ) -> Result<(), String> {
        let _paused = OptionFuture::from(draining.map(Draining::pause)).await;
        let (limits, sent) = (self.limits.clone(), snapshot.clone());
        let loading = self.exchange(move |channel| {
            channel.set_patience(Some(LOAD_WITHIN))?;
            let more = counts::send(channel, &sent, &limits)? / SLOWEST_BYTES_PER_SECOND;
            channel.set_patience(Some(LOAD_WITHIN + Duration::from_secs(more as u64)))
        });
        let Progress::Loaded = loading.await? else { return Err(out_of_turn()) };
        (self.channel.set_patience(Some(ANSWER_WITHIN)))
            .and_then(|()| self.channel.send(&Commit { requests }))
            .map_err(|error| format!("cannot reach {}: {error}", self.description))?;

        self.is_committed = true;
        snapshot.decision_cache.leases.give_up();
        let channel = Arc::new(Mutex::new(Some(self.channel.clone())));
        for (number, (memory, _)) in self.limits.drain(..).enumerate() {
            memory.move_to(Arc::new(MovedLimit { number, channel: channel.clone() }));
        }
        Ok(())
    }

    /// Sends something, and reads the answer.
    async fn exchange(
        &mut self,
        send: impl FnOnce(&Channel) -> io::Result<()> + Send + 'static,
    ) -> Result<Progress, String> {
        let channel = self.channel.clone();
        let answer = spawn_blocking(move || send(&channel).and_then(|()| channel.receive())).await;
        match answer.map_err(io::Error::other).flatten() {
            Ok(Progress::Failed(why)) => Err(format!("{} did not start:\n{why}", self.description)),
            Ok(progress) => Ok(progress),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(format!("{} did not answer in time", self.description))
            }
            Err(error) => Err(match tokio::time::timeout(END_WITHIN, self.end()).await {
                Ok(status) => format!("{} ended with {status}; see the log", self.description),
                Err(_) => format!("cannot talk to {}: {error}", self.description),
            }),
        }
    }

    pub(crate) async fn end(&mut self) -> ExitStatus {
        loop {
            if let Some(Ok(Some(status))) = self.process.as_mut().map(|(it, _)| it.try_wait()) {
                return status;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.channel.close();
        let Some((mut process, place)) = self.process.take().filter(|_| !self.is_committed) else {
            return;
        };
        let ending = std::thread::Builder::new().spawn(move || {
            let began = std::time::Instant::now();
            while matches!(process.try_wait(), Ok(None)) && began.elapsed() < END_WITHIN {
                std::thread::sleep(LOOK_EVERY);
            }
            process.kill().and_then(|()| process.wait()).ok();
            drop(place);
        });
        ending.inspect_err(|error| error!("cannot end the new process: {error}")).ok();
    }
}

fn out_of_turn() -> String {
    "the new process answered out of turn".into()
}

/// A call blocks its worker, as the lock of a shard would. Only draining requests make any.
struct MovedLimit {
    number: usize,
    channel: Arc<Mutex<Option<Channel>>>,
}

impl limit::Successor for MovedLimit {
    fn call(&self, call: Call) -> Option<Reply> {
        let (mut held, call): (_, LimitCall) = (self.channel.lock(), (self.number, call));
        let channel = held.as_ref()?;
        let reply = channel.send(&call).and_then(|()| channel.receive());
        if let Err(error) = &reply {
            error!("the new process is gone, so the last requests here are counted alone: {error}");
            held.take().inspect(Channel::close);
        }
        reply.ok()
    }
}
