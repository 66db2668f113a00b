//! Keeps a fleet's records alike through Redis, lets one gateway order at a time, and passes its
//! challenges to the others. All three are encrypted, so Redis can neither read nor forge them.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};

use super::names::{Names, Surroundings};
use super::record::{self, AccountRecord, Record, Revision, show};
use crate::gateway::store::Seal;
use crate::gateway::store::redis::{AcmeHash, Fleet, MailboxError, TurnClaim};
use crate::policy::key_digest;

/// Longer than most failovers take.
const ALONE_AFTER: Duration = Duration::from_secs(15);
const ACCOUNT: &str = "_account";

/// What this gateway may begin now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Everything,
    /// Redis is away, and certificates must not lapse for that.
    OnlyUrgent,
    Nothing,
}

#[derive(Default)]
pub(super) struct Sharing {
    session: Option<Session>,
    away_since: Option<Instant>,
    has_warned: bool,
}

struct Session {
    hash: AcmeHash,
    seal: Seal,
    surroundings: Rc<Surroundings>,
    /// This gateway's count of changes and Redis's stamp, when the two were last compared.
    changes: Option<u64>,
    stamp: Option<Vec<u8>>,
    /// The orderer's last round of challenges that this gateway has confirmed.
    confirmed: Option<String>,
}

impl Sharing {
    pub(super) async fn exchange(&mut self, names: &Names, wants_turn: bool) -> Turn {
        let (surroundings, opened) = (names.surroundings(), names.opened.get());
        let shared = surroundings.fleet.as_ref().zip(surroundings.setup.settings.fleet_key);
        let turn = match shared {
            None => {
                *self = Self::default();
                Turn::Everything
            }
            Some((fleet, key)) => match self.through_redis(names, fleet, key, wants_turn).await {
                Ok(turn) => {
                    (self.away_since, self.has_warned) = (None, false);
                    return turn;
                }
                Err(_)
                    if self.away_since.get_or_insert_with(Instant::now).elapsed() < ALONE_AFTER =>
                {
                    return Turn::Nothing;
                }
                Err(MailboxError(why)) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        warn!(
                            "certificates cannot be shared through Redis, so this gateway orders \
                             any that is missing or near its end by itself: {why}"
                        );
                    }
                    Turn::OnlyUrgent
                }
            },
        };
        names.heard.set(opened);
        if !names.fleet_challenges.take().is_empty() {
            names.publish_challenges();
        }
        turn
    }

    async fn through_redis(
        &mut self,
        names: &Names,
        fleet: &Fleet,
        key: [u8; 32],
        wants_turn: bool,
    ) -> Result<Turn, MailboxError> {
        let surroundings = names.surroundings();
        let is_current =
            |it: &Session| Rc::ptr_eq(&it.surroundings, &surroundings) && it.hash.is_current(fleet);
        let mut session = match self.session.take().filter(is_current) {
            Some(session) => session,
            None => {
                let id = fleet_id(key, &surroundings.setup.settings.directory);
                let (hash, seal) = (AcmeHash::open(fleet, &id).await?, Seal(Some(key)));
                Session { hash, seal, surroundings, changes: None, stamp: None, confirmed: None }
            }
        };
        let turn = session.exchange(names, wants_turn, fleet.gateways()).await?;
        self.session = Some(session);
        Ok(turn)
    }
}

/// Gateways with another CA or another secret are a fleet of their own.
pub(super) fn fleet_id(key: [u8; 32], directory: &str) -> String {
    hex::encode(&key_digest(&[&key, directory.as_bytes()].concat())[..8])
}

impl Session {
    /// An orderer's records are in Redis before it gives up its turn, and the next one reads them
    /// after it has got its own. So nothing is ordered twice.
    async fn exchange(
        &mut self,
        names: &Names,
        wants_turn: bool,
        gateways: u32,
    ) -> Result<Turn, MailboxError> {
        if self.changes != Some(names.changes.get()) {
            self.compare(names).await?;
        }
        let opened = names.opened.get();
        let claim = wants_turn.then(|| {
            let challenges = serde_json::to_vec(&*names.own_challenges.borrow()).ok();
            let challenges = challenges.and_then(|json| self.seal.close(json)).unwrap_or_default();
            TurnClaim { round: opened, challenges }
        });
        let seen = self.hash.look(claim).await?;
        let of_fleet =
            seen.challenges.filter(|_| !seen.is_own_turn).and_then(|it| self.seal.open(it));
        let of_fleet = of_fleet.and_then(|json| serde_json::from_slice(&json).ok());
        names.fleet_challenges.replace(of_fleet.unwrap_or_default());
        names.publish_challenges();
        if seen.is_own_turn {
            if seen.confirmations >= gateways - 1 {
                names.heard.set(opened);
            }
        } else if let Some(round) = seen.round.filter(|it| Some(it) != self.confirmed.as_ref()) {
            self.hash.confirm(&round).await?;
            self.confirmed = Some(round);
        }
        if seen.stamp != self.stamp {
            self.compare(names).await?;
            self.stamp = seen.stamp;
        }
        Ok(if seen.is_own_turn { Turn::Everything } else { Turn::Nothing })
    }

    /// Takes what is newer in Redis, and writes what is newer here, or lost or damaged there.
    async fn compare(&mut self, names: &Names) -> Result<(), MailboxError> {
        self.changes = Some(names.changes.get());
        let mut own = names.each(|record| Some((record.name.clone(), record.revision())));
        own.push((ACCOUNT.into(), (0, names.account().map_or(0, |it| it.updated_ms))));
        let listed = self.hash.revisions(own.iter().map(|(name, _)| &**name)).await?;
        for ((name, revision), theirs) in own.into_iter().zip(listed) {
            if theirs == revision || theirs > revision && self.fetch(names, &name).await? {
                continue;
            }
            let sealed = self.encode(names, &name).filter(|(revision, _)| *revision != (0, 0));
            if let Some((revision, sealed)) = sealed {
                self.hash.write(&name, revision, &sealed).await?;
            }
        }
        Ok(())
    }

    /// Says whether it could be read.
    async fn fetch(&mut self, names: &Names, name: &str) -> Result<bool, MailboxError> {
        let bytes = self.hash.read(name).await?.and_then(|sealed| self.seal.open(sealed));
        let (Some(bytes), directory) = (bytes, &self.surroundings.setup.settings.directory) else {
            return Ok(false);
        };
        if name == ACCOUNT {
            let account = record::decode::<AccountRecord>(directory, &bytes);
            return Ok(account.map(|account| names.adopt_account(account)).is_ok());
        }
        let Ok(record) = Record::decode(directory, name, &bytes) else { return Ok(false) };
        let is_new = names.record(name).is_some_and(|own| record.revision().0 > own.revision().0);
        let ends = record.certificate.as_ref().filter(|_| is_new).map(|it| show(it.ends));
        if let (true, Some(ends)) = (names.adopt(record), ends) {
            info!("took the certificate for {name} from Redis, which ends at {ends}");
        }
        Ok(true)
    }

    fn encode(&self, names: &Names, name: &str) -> Option<(Revision, Vec<u8>)> {
        let directory = &self.surroundings.setup.settings.directory;
        let (revision, json) = if name == ACCOUNT {
            names.account().map(|it| ((0, it.updated_ms), record::encode(directory, &it)))?
        } else {
            names.record(name).map(|it| (it.revision(), record::encode(directory, &it)))?
        };
        Some((revision, self.seal.close(json)?))
    }
}
