//! Keeps counts, bans and usual traffic over a restart.

mod format;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{error, info};

use super::bans::Bans;
use crate::gateway::upstream::Upstream;
use crate::limit::{Learned, Nanos, SECOND};
use crate::policy::{LimitPolicy, Policy};
use read::{ReadError, read, read_into};
use write::write;

#[cfg(any(test, fuzzing))]
pub(crate) use fuzz::fuzz;

/// Where state goes that the user has named no place for.
pub(crate) fn default_folder() -> Option<PathBuf> {
    // systemd gives a list, and the XDG specification says to ignore a relative path.
    let from = |name| std::env::split_paths(&std::env::var_os(name)?).find(|it| it.is_absolute());
    let usual = || std::env::home_dir().map(|home| home.join(".local/state"));
    from("STATE_DIRECTORY")
        .or_else(|| Some(from("XDG_STATE_HOME").or_else(usual)?.join("sluicegate")))
}

pub(crate) struct StateFile {
    path: PathBuf,
    bans: Arc<Bans>,
    /// Held during a save, as a periodic one may still be running when the last one starts.
    is_ours: Mutex<bool>,
    /// Keeps other gateways off a file that the user did not name.
    lock: Option<File>,
}

impl StateFile {
    pub(crate) fn new(path: PathBuf, bans: Arc<Bans>, lock: Option<File>) -> Self {
        Self { path, bans, is_ours: Mutex::new(true), lock }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn lock(&self) -> Option<&File> {
        self.lock.as_ref()
    }

    /// Waits for any save under way. While the file is another process's, a save does nothing.
    pub(crate) fn set_ours(&self, is_ours: bool) {
        *self.is_ours.lock() = is_ours;
    }

    /// Gives the limits and upstreams what the file remembers of them. A damaged file is set aside.
    pub(crate) fn restore(
        &self,
        policy: &mut Policy,
        upstreams: &[Upstream],
        now: Nanos,
    ) -> io::Result<()> {
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        // A folder opens too, and is no damaged file to set aside.
        if file.metadata()?.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        match read(file, policy, &self.bans, now) {
            Err(ReadError::Io(error)) => return Err(error),
            Ok(restored) => {
                teach(upstreams, restored.upstreams, now);
                info!("restored {} limits from {}", restored.limits, self.path.display());
            }
            Err(cause) => {
                let names =
                    (now / SECOND..).map(|second| self.sibling(&format!("damaged-{second}")));
                let aside = names.into_iter().find(|name| !name.exists()).unwrap_or_default();
                fs::rename(&self.path, &aside)?;
                let (path, aside) = (self.path.display(), aside.display());
                error!(
                    "the state file {path} {cause}; it is set aside as {aside}, and counts start afresh"
                );
            }
        }
        Ok(())
    }

    /// Replaces the file atomically.
    pub(crate) fn save<U: Borrow<Upstream>>(
        &self,
        policy: &Policy,
        upstreams: &[U],
        now: Nanos,
    ) -> io::Result<()> {
        let is_ours = self.is_ours.lock();
        if !*is_ours {
            return Ok(());
        }
        let draft = self.sibling("new");
        // The seeds in it would let a reader test guesses at keys.
        let mut file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        write(&mut file, policy, &self.bans, learned(upstreams, now), now)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)
    }

    fn sibling(&self, suffix: &str) -> PathBuf {
        self.path.with_added_extension(suffix)
    }
}

/// What a state file would hold, for a process that takes over from this one.
pub(crate) fn pack(
    policy: &Policy,
    bans: &Bans,
    upstreams: &[Arc<Upstream>],
    now: Nanos,
) -> io::Result<Vec<u8>> {
    let mut packed = Cursor::new(Vec::new());
    write(&mut packed, policy, bans, learned(upstreams, now), now)?;
    Ok(packed.into_inner())
}

/// Fills the limits that have been given the other process's seeds, and have counted nothing yet.
pub(crate) fn unpack(
    packed: &[u8],
    policy: &Policy,
    bans: &Bans,
    upstreams: &[Arc<Upstream>],
    now: Nanos,
) -> io::Result<()> {
    let tables = policy.limits.iter().flat_map(LimitPolicy::tables);
    let wanted: HashMap<_, _> = tables.map(|(id, limit, rule)| (id, (limit, rule))).collect();
    let memory_for =
        |identity: &str, _| wanted.get(identity).map(|(it, rule)| (it.memory.clone(), **rule));
    let restored = read_into(Cursor::new(packed), memory_for, bans, now)
        .map_err(|cause| io::Error::other(format!("the state {cause}")))?;
    teach(upstreams, restored.upstreams, now);
    Ok(())
}

fn learned<U: Borrow<Upstream>>(
    upstreams: &[U],
    now: Nanos,
) -> impl ExactSizeIterator<Item = (String, Learned)> {
    let upstreams = upstreams.iter().map(Borrow::borrow);
    let limiters: Vec<_> =
        upstreams.filter_map(|it| Some((&it.settings.name, it.limiter.as_ref()?))).collect();
    limiters
        .into_iter()
        .map(move |(name, limiter)| (name.clone(), limiter.with(|control| control.learned(now))))
}

fn teach<U: Borrow<Upstream>>(upstreams: &[U], learned: Vec<(String, Learned)>, now: Nanos) {
    let mut learned: HashMap<_, _> = learned.into_iter().collect();
    for Upstream { settings, limiter, .. } in upstreams.iter().map(Borrow::borrow) {
        if let Some((limiter, learned)) = limiter.as_ref().zip(learned.remove(&settings.name)) {
            limiter.with(|control| control.restore(learned, now));
        }
    }
}
