//! Both ends of the socket on which `sluicegate upgrade` finds a gateway.
//!
//! Its name is in Linux's abstract namespace, and comes from the configuration's path. So it needs
//! no setting and no folder, and leaves nothing behind. It has no permissions either, so the
//! gateway looks at who is asking.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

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
        names(config).find_map(|name| UnixListener::bind(name).ok()).map(Self)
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
        let allowed = [0, rustix::process::geteuid().as_raw()];
        loop {
            if let Ok((stream, _)) = listener.accept().await {
                if stream.peer_cred().is_ok_and(|peer| allowed.contains(&peer.uid())) {
                    return Asker(stream);
                }
                let refusal = format!("{FAILED}only root and the gateway's user may upgrade it");
                socket2::SockRef::from(&stream).send(refusal.as_bytes()).ok();
            }
            sleep(PAUSE_AFTER_ERROR).await;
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

/// Upgrades each gateway that runs from this file in turn, and tells `report` how it went.
pub(crate) async fn ask_to_upgrade(config: &Path, mut report: impl FnMut(Result<&str, &str>)) {
    for name in names(config) {
        let asked = timeout(ANSWER_WITHIN, ask(&name)).await.map_err(io::Error::from).flatten();
        match asked {
            Ok(None) => {}
            Ok(Some(text)) => report(text.strip_prefix(DONE).ok_or_else(|| {
                text.strip_prefix(FAILED).unwrap_or("the gateway gave no answer; see its log")
            })),
            Err(error) => report(Err(&format!("cannot ask the gateway: {error}"))),
        }
    }
}

async fn ask(name: &Path) -> io::Result<Option<String>> {
    let mut stream = match UnixStream::connect(name).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
        stream => stream?,
    };
    // A refusal comes with the request unread, which fails the write or the end of the read.
    stream.write_all(REQUEST).await.ok();
    let mut answer = Vec::new();
    stream.take(LONGEST_ANSWER).read_to_end(&mut answer).await.ok();
    Ok(Some(String::from_utf8_lossy(&answer).into()))
}
