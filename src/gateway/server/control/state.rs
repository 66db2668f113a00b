//! Finds and opens the state file.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::info;

use crate::config::{Config, ListenAddress, Origin, Report, StatePath};
use crate::gateway::clock;
use crate::gateway::server::generation::LoadedConfig;
use crate::gateway::store::bans::Bans;
use crate::gateway::store::{StateFile, default_folder};
use crate::limit::{DAY, Kind, Limit, Rule};
use crate::policy::{Policy, key_digest};

const MAX_ON_ONE_ADDRESS: u32 = 100;

/// Restores the counts, and saves at once to learn now if that works. A file that is `in_use` by
/// the old process of an upgrade is left alone, since that process hands over newer counts.
pub(super) fn open(
    LoadedConfig { config, upstreams, .. }: &mut LoadedConfig,
    origin: &Origin,
    bans: &Arc<Bans>,
    in_use: Option<(PathBuf, Option<File>)>,
    report: &Report,
) -> Option<Arc<StateFile>> {
    let real_path = in_use.as_ref().and_then(|(path, _)| path.canonicalize().ok());
    let (found, place, help) = match &config.server.state_file {
        StatePath::Named(named) => (
            Ok((named.value.clone(), None)),
            Some(named.place),
            "name a file in a folder that the gateway can write to",
        ),
        StatePath::Default if has_long_limit(&config.policy) => (
            in_use
                .filter(|(_, lock)| lock.is_some())
                .map_or_else(|| claim_default(config, origin), Ok),
            None,
            "a limit spans a day or more, so set `state_file` under `[server]` to a file that the \
             gateway can write, or to \"none\" to start afresh each time",
        ),
        StatePath::Default | StatePath::None => return None,
    };
    let opened = found.and_then(|(path, lock)| {
        let (file, now) = (StateFile::new(path, bans.clone(), lock), clock::now());
        if real_path.is_none() || file.path().canonicalize().ok() != real_path {
            let kept = file
                .restore(&mut config.policy, upstreams, now)
                .and_then(|()| file.save(&config.policy, upstreams, now));
            kept.map_err(|error| format!("in {}: {error}", file.path().display()))?;
        }
        info!("keeping counts in {}", file.path().display());
        Ok(Arc::new(file))
    });
    opened.inspect_err(|why| report.mistake(place, format!("cannot keep state {why}"), help)).ok()
}

/// Whether a restart would forget what memory is meant to know for a day or more.
fn has_long_limit(policy: &Policy) -> bool {
    let is_long = |limit: &Limit, Rule { quota, .. }: &Rule| {
        let refill = quota.refill_time();
        let counts = if limit.kind == Kind::Concurrency {
            0
        } else {
            refill.max(quota.rate.period.length())
        };
        limit.redis.is_none() && counts.max(limit.ban.map_or(0, |ban| ban.duration)) >= DAY
    };
    policy.routes.iter().flat_map(|route| &route.limits).any(|usage| {
        let (limit, rules) = (&policy.limits[usage.id], &usage.rules);
        rules.all().any(|rule| is_long(&limit.limit, &rule))
            || limit.known_clients.as_ref().is_some_and(|known| is_long(&known.marks, &known.rule))
    })
}

/// The file is named for the configuration's path and its first listener, which tells apart the
/// gateways that run from one file. The lock says that its gateway is running.
fn claim_default(config: &Config, origin: &Origin) -> Result<(PathBuf, Option<File>), String> {
    let folder = default_folder().ok_or("without a home folder")?;
    let source = match origin {
        Origin::File(path) | Origin::Adapted(path, _) => {
            std::path::absolute(path).unwrap_or_default().into_os_string().into_encoded_bytes()
        }
        Origin::Text { text, .. } => text.clone().into(),
    };
    let prefix = hex::encode(&key_digest(&source)[..6]);
    let address = config.listeners.first().map(|it| match it.address.value.absolute() {
        ListenAddress::Tcp(address) => {
            address.to_string().replace(['[', ']'], "").replace(':', "_")
        }
        ListenAddress::Unix(path) => {
            format!("unix_{}", hex::encode(&key_digest(path.as_os_str().as_encoded_bytes())[..6]))
        }
    });
    let address = address.unwrap_or_default();
    let claim = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Only on port 0 can several gateways have one address.
        let numbers = (2..=MAX_ON_ONE_ADDRESS).map(|number| format!("-{number}"));
        let names = std::iter::once(String::new()).chain(numbers);
        let mut paths =
            names.map(|number| folder.join(format!("{prefix}-{address}{number}.state")));
        let free = paths.find_map(|path| Some(lock(&path).transpose()?.map(|held| (path, held))));
        let (path, held) =
            free.ok_or_else(|| io::Error::other("other gateways have the files"))??;
        if !path.exists() {
            // A gateway keeps its counts when it moves to another address.
            let siblings = fs::read_dir(&folder)?.flatten().map(|entry| entry.path());
            let is_left = |other: &PathBuf| {
                let name = other.file_name().unwrap_or_default().to_string_lossy();
                name.starts_with(&prefix)
                    && name.ends_with(".state")
                    && matches!(lock(other), Ok(Some(_)))
            };
            let saved_at = |other: &PathBuf| other.metadata().and_then(|it| it.modified()).ok();
            siblings
                .filter(is_left)
                .max_by_key(saved_at)
                .map(|it| fs::copy(it, &path))
                .transpose()?;
        }
        io::Result::Ok((path, Some(held)))
    };
    claim().map_err(|error| format!("in {}: {error}", folder.display()))
}

/// None if another gateway has it.
fn lock(state_file: &Path) -> io::Result<Option<File>> {
    let file = File::create(state_file.with_extension("lock"))?;
    Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
}
