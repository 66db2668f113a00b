//! Keeps counts and bans over a restart.
//!
//! The file is a first line with the format's version, the contents in postcard encoding, and the
//! SHA-256 of all that. Times in it are Unix times, so downtime counts as elapsed.

#[cfg(any(test, fuzzing))]
mod fuzz;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::{error, info};

use super::bans::{Ban, Bans};
use crate::limit::{Memory, Nanos, SECOND, Saved};
use crate::policy::{LimitPolicy, Policy};

#[cfg(any(test, fuzzing))]
pub(crate) use fuzz::fuzz;

const FIRST_LINE: &[u8] = b"sluicegate state 2\n";
/// It has the limits alone.
const VERSION_1: &[u8] = b"sluicegate state 1\n";
const ANY_VERSION: &[u8] = b"sluicegate state ";

#[derive(Serialize, Deserialize)]
struct Contents {
    /// Each under its identity.
    limits: Vec<(String, Saved)>,
    banned_networks: Vec<(String, Ban)>,
}

pub(crate) struct StateFile {
    path: PathBuf,
    bans: Arc<Bans>,
    /// A periodic save may still be running when the last one starts.
    writing: Mutex<()>,
    /// Keeps other gateways off a file that the user did not name.
    _lock: Option<File>,
}

impl StateFile {
    pub(crate) fn new(path: PathBuf, bans: Arc<Bans>, lock: Option<File>) -> Self {
        Self { path, bans, writing: Mutex::new(()), _lock: lock }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the policy's limits what the file remembers of them. A damaged file is set aside.
    pub(crate) fn restore(&self, policy: &mut Policy, now: Nanos) -> io::Result<()> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            bytes => bytes?,
        };
        match decode(&bytes).and_then(|contents| adopt(contents, policy, &self.bans, now)) {
            Ok(count) => info!("restored {count} limits from {}", self.path.display()),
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
    pub(crate) fn save(&self, policy: &Policy, now: Nanos) -> io::Result<()> {
        let _writing = self.writing.lock();
        let bytes = encode(policy, &self.bans, now).map_err(io::Error::other)?;
        let draft = self.sibling("new");
        // The seeds in it would let a reader test guesses at keys.
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, &self.path)
    }

    fn sibling(&self, suffix: &str) -> PathBuf {
        self.path.with_added_extension(suffix)
    }
}

fn encode(policy: &Policy, bans: &Bans, now: Nanos) -> postcard::Result<Vec<u8>> {
    let tables = policy.limits.iter().flat_map(LimitPolicy::tables);
    let saved = tables.map(|(identity, limit, _)| Ok((identity.into(), limit.memory.save(now)?)));
    let limits = saved.collect::<postcard::Result<_>>()?;
    let contents = Contents { limits, banned_networks: bans.networks.on_record(now) };
    let mut bytes = postcard::to_extend(&contents, FIRST_LINE.to_vec())?;
    bytes.extend_from_slice(digest(&SHA256, &bytes).as_ref());
    Ok(bytes)
}

const DAMAGED: &str = "is damaged";

fn decode(bytes: &[u8]) -> Result<Contents, &'static str> {
    let (covered, sum) = bytes.split_last_chunk::<SHA256_OUTPUT_LEN>().ok_or(DAMAGED)?;
    let is_whole = digest(&SHA256, covered).as_ref() == sum;
    if let Some(body) = covered.strip_prefix(VERSION_1) {
        let limits = postcard::from_bytes(body).ok().filter(|_| is_whole).ok_or(DAMAGED)?;
        return Ok(Contents { limits, banned_networks: Vec::new() });
    }
    match covered.strip_prefix(FIRST_LINE) {
        Some(body) if is_whole => postcard::from_bytes(body).map_err(|_| DAMAGED),
        None if covered.starts_with(ANY_VERSION) => Err("is damaged, or from a later version"),
        _ => Err(DAMAGED),
    }
}

fn adopt(
    contents: Contents,
    policy: &mut Policy,
    bans: &Bans,
    now: Nanos,
) -> Result<usize, &'static str> {
    let mut restored = Vec::new();
    for (identity, limit, rule) in policy.limits.iter_mut().flat_map(LimitPolicy::tables_mut) {
        if let Some((_, saved)) = contents.limits.iter().find(|(saved, _)| saved == identity) {
            let memory = Memory::restore(saved, limit.kind, rule, now);
            restored.push((limit, memory.map_err(|_| DAMAGED)?));
        }
    }
    let count = restored.len();
    restored.into_iter().for_each(|(limit, memory)| limit.memory = Arc::new(memory));
    bans.networks.merge(contents.banned_networks, now);
    bans.enforce(now);
    Ok(count)
}
