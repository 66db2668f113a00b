//! Both ends of the socket on which `sluicegate upgrade` finds a gateway.
//!
//! Its name is in Linux's abstract namespace, and comes from the configuration's path. So it needs
//! no setting and no folder, and leaves nothing behind. It has no permissions either, so the
//! gateway looks at who is asking, and the command at who answers.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::process::geteuid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::policy::key_digest;

/// So many gateways can run from one file.
const MAX_GATEWAYS: u32 = 100;
const REQUEST: &[u8] = b"upgrade\n";
const DONE: &str = "done\n";
const FAILED: &str = "failed\n";
const LONGEST_ANSWER: u64 = 1 << 20;
const WRITE_WITHIN: Duration = Duration::from_secs(2);
/// Longer than a gateway waits for all the steps of an upgrade.
const ANSWER_WITHIN: Duration = Duration::from_secs(600);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

fn names(config: &Path) -> impl Iterator<Item = PathBuf> {
    let path = std::path::absolute(config).unwrap_or_default();
    let digest = hex::encode(&key_digest(path.as_os_str().as_encoded_bytes())[..12]);
    (0..MAX_GATEWAYS).map(move |number| format!("\0sluicegate/{digest}/{number}").into())
}

pub(crate) struct CommandSocket(UnixListener);

impl CommandSocket {
    /// None on a system without such names, where the signal is the only way to ask.
    pub(crate) fn open(config: &Path) -> Option<Self> {
        let socket = names(config).find_map(|name| UnixListener::bind(name).ok());
        if socket.is_none() && cfg!(target_os = "linux") {
            warn!("`sluicegate upgrade` has no socket to find this gateway by; use SIGUSR2");
        }
        socket.map(Self)
    }

    pub(crate) fn inherit(descriptor: OwnedFd) -> Option<Self> {
        UnixListener::from_std(descriptor.into()).ok().map(Self)
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// The next connection from root or from the gateway's own user.
    pub(crate) async fn accept(socket: Option<&Self>) -> Asker {
        let Some(Self(listener)) = socket else { return std::future::pending().await };
        let allowed = [0, geteuid().as_raw()];
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            if stream.peer_cred().is_ok_and(|peer| allowed.contains(&peer.uid())) {
                return Asker(stream);
            }
            // With no pause, or another user's connections would keep the operator's waiting.
            let refusal = format!("{FAILED}only root and the gateway's user may upgrade it");
            socket2::SockRef::from(&stream).send(refusal.as_bytes()).ok();
        }
    }
}

pub(crate) struct Asker(UnixStream);

impl Asker {
    /// Merely to connect is not to ask.
    pub(crate) async fn has_asked(&mut self) -> bool {
        let mut request = [0; REQUEST.len()];
        let read = timeout(WRITE_WITHIN, self.0.read_exact(&mut request)).await;
        matches!(read, Ok(Ok(_))) && request == REQUEST
    }

    pub(crate) async fn answer(mut self, outcome: Result<&str, &str>) {
        let text = outcome.map_or_else(|why| [FAILED, why], |what| [DONE, what]).concat();
        timeout(WRITE_WITHIN, self.0.write_all(text.as_bytes())).await.ok();
    }
}

/// Upgrades the gateways that run from this file, and tells `report` how each went. All are asked
/// at once, so that one that hangs, or a program that poses as one, holds up no other.
pub(crate) async fn ask_to_upgrade(config: &Path, mut report: impl FnMut(Result<String, String>)) {
    let mut outcomes: FuturesUnordered<_> = names(config).map(ask).collect();
    while let Some(outcome) = outcomes.next().await {
        outcome.map(&mut report);
    }
}

/// None if nothing has this name.
async fn ask(name: PathBuf) -> Option<Result<String, String>> {
    let connected = UnixStream::connect(name).await;
    let (user, mut stream) = match connected.and_then(|it| Ok((it.peer_cred()?.uid(), it))) {
        Ok(found) => found,
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => return None,
        Err(error) => return Some(Err(format!("cannot ask the gateway: {error}"))),
    };
    // A refusal comes with the request unread, which fails the write or the end of the read.
    stream.write_all(REQUEST).await.ok();
    let mut answer = Vec::new();
    timeout(ANSWER_WITHIN, stream.take(LONGEST_ANSWER).read_to_end(&mut answer)).await.ok();
    let answer = String::from_utf8_lossy(&answer);
    let whose = if user == geteuid().as_raw() { String::new() } else { format!("user {user}: ") };
    Some(match (answer.strip_prefix(DONE), answer.strip_prefix(FAILED)) {
        (Some(what), _) => Ok(whose + what),
        (_, why) => Err(whose + why.unwrap_or("the gateway gave no answer; see its log")),
    })
}
