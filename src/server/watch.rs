//! Notices changes to files by looking at them, which also works through swapped symlinks and on
//! mounts that send no events.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// `None` for a file that is not there.
type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) struct Watch {
    stamps: BTreeMap<PathBuf, Stamp>,
    has_changed: bool,
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

impl Watch {
    pub(super) fn new(files: Vec<PathBuf>) -> Self {
        let mut watch = Self { stamps: BTreeMap::new(), has_changed: false };
        watch.follow(files);
        watch
    }

    /// Watches these files from now on. One that changed while it was being read counts as changed.
    pub(super) fn follow(&mut self, files: Vec<PathBuf>) {
        let known = |path: &PathBuf| self.stamps.get(path).copied().unwrap_or_else(|| stamp(path));
        self.stamps = files.into_iter().map(|path| (path.clone(), known(&path))).collect();
    }

    /// Takes the files as they are now, and says whether any differs from the last look.
    pub(super) fn catch_up(&mut self) -> bool {
        self.has_changed = false;
        let differs =
            |(path, known): (&PathBuf, &mut Stamp)| std::mem::replace(known, stamp(path)) != *known;
        self.stamps.iter_mut().map(differs).filter(|differs| *differs).count() > 0
    }

    /// Waits for one quiet look after a change, so that a file is not read half written.
    pub(super) fn has_settled_on_a_change(&mut self) -> bool {
        let had_changed = self.has_changed;
        self.has_changed = self.catch_up();
        had_changed && !self.has_changed
    }
}
