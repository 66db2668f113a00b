//! Tells which processes write to a file now, and which were killed.
//!
//! Each holds a lock on an empty file `FILE-ID.lock`, and sets that file's time whenever the ledger
//! has all its counts. While a write fails, the file is read-only. None of that needs room on the disk.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::writers::WriterId;

pub(super) fn beside(ledger: &Path, suffix: &str) -> PathBuf {
    let mut name = ledger.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn path_of(ledger: &Path, id: WriterId) -> PathBuf {
    beside(ledger, &format!("-{id}.lock"))
}

pub(super) fn take(ledger: &Path, id: WriterId) -> io::Result<File> {
    // It is locked before it has its name, or another process could take this one for killed.
    let draft = beside(ledger, &format!("-{id}.new"));
    let file = File::create(&draft)?;
    file.lock()?;
    fs::rename(draft, path_of(ledger, id))?;
    Ok(file)
}

pub(super) fn remove(ledger: &Path, id: WriterId) {
    fs::remove_file(path_of(ledger, id)).ok();
}

/// Says whether there are counts that a kill would lose, beyond the last second's.
pub(super) fn mark(lock: &File, is_behind: bool) {
    lock.set_permissions(Permissions::from_mode(if is_behind { 0o400 } else { 0o600 })).ok();
}

pub(super) enum Holder {
    Running { written_at: SystemTime },
    Dead { was_behind: bool },
}

/// Every writer that has a lock file.
pub(super) fn holders(ledger: &Path) -> Vec<(WriterId, Holder)> {
    let holder = |entry: fs::DirEntry| {
        let id = entry.path().file_stem()?.to_string_lossy().rsplit('-').next()?.parse().ok();
        let id = id.filter(|id| entry.path() == path_of(ledger, *id))?;
        let file = File::open(entry.path()).ok()?;
        Some(match file.try_lock_shared() {
            Ok(()) => {
                (id, Holder::Dead { was_behind: file.metadata().ok()?.permissions().readonly() })
            }
            Err(TryLockError::WouldBlock) => {
                (id, Holder::Running { written_at: file.metadata().ok()?.modified().ok()? })
            }
            Err(TryLockError::Error(_)) => return None,
        })
    };
    let entries = ledger.parent().and_then(|folder| fs::read_dir(folder).ok());
    entries.into_iter().flatten().flatten().filter_map(holder).collect()
}
