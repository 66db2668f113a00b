//! Notices changes to files by looking at them, which also works through swapped symlinks and on
//! mounts that send no events.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Files that keep changing are taken after so many looks, or a removed key would go on working.
const MAX_LOOKS: u32 = 3;

/// `None` for a file that is not there.
type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) struct Watch {
    stamps: BTreeMap<PathBuf, Stamp>,
    /// How many looks in a row have found a change that has not been taken.
    changes: u32,
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

impl Watch {
    pub(super) fn new(files: Vec<PathBuf>) -> Self {
        let mut watch = Self { stamps: BTreeMap::new(), changes: 0 };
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
        self.changes = 0;
        let differs =
            |(path, known): (&PathBuf, &mut Stamp)| std::mem::replace(known, stamp(path)) != *known;
        self.stamps.iter_mut().map(differs).filter(|differs| *differs).count() > 0
    }

    /// Waits for one quiet look after a change, so that a file is not read half written.
    pub(super) fn has_settled_on_a_change(&mut self) -> bool {
        let (earlier, before) = (self.changes, self.stamps.clone());
        if !self.catch_up() {
            return earlier > 0;
        }
        self.changes = earlier + 1;
        // A writer has only just emptied or removed such a file.
        let is_begun = |(now, was): (&Stamp, &Stamp)| now != was && now.is_none_or(|it| it.1 == 0);
        self.changes >= MAX_LOOKS && !self.stamps.values().zip(before.values()).any(is_begun)
    }
}
