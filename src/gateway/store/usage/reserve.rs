//! Room that is set aside for a gateway that stops while the disk is full.
//!
//! `FILE-reserve` begins with a list of batches, in postcard. A zero is the empty list.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::batch::Encoded;
use super::file::{FileError, Result};
use super::locks::beside;

/// Some 100,000 rows.
const SIZE: u64 = 4 << 20;

/// No other process uses it while this lives.
pub(super) struct Reserve(File);

impl Reserve {
    pub(super) fn open(ledger: &Path, creates: bool) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let options = options.read(true).write(true).create(creates).mode(0o600);
        let file = options.open(beside(ledger, "-reserve"))?;
        file.lock()?;
        Ok(Self(file))
    }

    /// It takes the room by writing to it. Where that is scarce, it leaves the most to the ledger.
    pub(super) fn grow(&self) -> io::Result<()> {
        let before = self.0.metadata()?.len();
        // Not zeros, for which some file systems keep no room.
        let mut filler = vec![0; SIZE.saturating_sub(before) as usize];
        fastrand::Rng::new().fill(filler.get_mut(1..).unwrap_or_default());
        if self.0.write_all_at(&filler, before).is_err() {
            self.0.set_len(before.max(self.0.metadata()?.len() / 8))?;
        }
        Ok(())
    }

    fn read(&self) -> Result<Vec<Vec<u8>>> {
        let mut bytes = Vec::new();
        (&self.0).read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        postcard::from_bytes(&bytes).map_err(|_| FileError::Damaged)
    }

    /// Empties it, once `take` has dealt with its batches.
    pub(super) fn drain(self, take: impl FnOnce(&[Encoded]) -> Result<()>) -> Result<()> {
        let batches: Option<Vec<_>> = self.read()?.into_iter().map(Encoded::check).collect();
        let batches = batches.ok_or(FileError::Damaged)?;
        if !batches.is_empty() {
            take(&batches)?;
            self.0.write_all_at(&[0], 0)?;
        }
        Ok(())
    }

    /// Adds as many as there is room for, and says how many that is.
    pub(super) fn add(self, batches: &[Encoded]) -> Result<usize> {
        let mut all = self.read()?;
        // Each length takes up to five bytes.
        let mut used = 5 + all.iter().map(|bytes| bytes.len() + 5).sum::<usize>();
        let room = self.0.metadata()?.len() as usize;
        let fitting = batches.iter().take_while(|batch| {
            used += batch.bytes.len() + 5;
            used <= room
        });
        let before = all.len();
        all.extend(fitting.map(|batch| batch.bytes.clone()));
        self.0.write_all_at(&postcard::to_stdvec(&all).map_err(io::Error::other)?, 0)?;
        self.0.sync_data()?;
        Ok(all.len() - before)
    }
}
