//! Keeps a flood cheap: who may connect, whose refusals wait, and who gives way when all is full.

mod account;
mod action;
mod budget;
mod connections;
mod frames;
mod history;
mod presence;
mod reputation;
mod slow_wait;

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::config;
use crate::gateway::clock;
use crate::limit::{Key, Nanos, TtlMap, whole_seconds};
use budget::Budget;
use connections::Connections;
use reputation::Reputation;

pub(crate) use account::{Account, OpenStream};
pub(crate) use action::Action;
pub(crate) use frames::{FrameAllowance, FrameCounts};
pub(crate) use history::{Fate, History, Standing};
pub(crate) use presence::{Activity, Presence};
pub(crate) use reputation::PACE;
pub(crate) use slow_wait::SlowWait;

const MAX_ADDRESSES: usize = 200_000;
const MAX_PACED: usize = 10_000;
/// Beyond `max_connections`, while their PROXY protocol headers are awaited.
const MAX_AWAITING_PROXY_HEADER: usize = 128;
/// About what a connection takes by itself, with TLS and the buffers of HTTP/2 or of a tunnel.
const CONNECTION_BYTES: usize = 32 * 1024;
const CHECK_IF_BEHIND_EVERY: Duration = Duration::from_millis(1);

/// One for the process. A reload leaves it as it is, but for the budget's size.
pub(crate) struct Shield {
    hasher: RandomState,
    reputation: TtlMap<Reputation>,
    connections: Mutex<Connections>,
    paced_now: AtomicUsize,
    /// It ends the refusals' waits for their turns.
    pub(crate) draining: SetOnce<()>,
    pub(crate) budget: Arc<Budget>,
    counts: [AtomicU64; Action::ALL.len()],
}

/// Why a new connection may not stay.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionRefusal {
    pub(crate) cause: Action,
    pub(crate) retry_after: u64,
}

impl From<Action> for ConnectionRefusal {
    fn from(cause: Action) -> Self {
        Self { cause, retry_after: 1 }
    }
}

/// One open connection, as the shield counts it.
pub(crate) struct ConnectionPermit {
    shield: Arc<Shield>,
    slot: usize,
    /// `max_connections` when it came.
    max_connections: usize,
    /// The client's network. A trusted proxy has none, and the shield leaves it alone.
    source: Option<Key>,
    pub(crate) presence: Arc<Presence>,
    pub(crate) frames: FrameAllowance,
    pub(crate) slow_wait: SlowWait,
}

/// One of the refusals that wait.
pub(crate) struct Paced<'a>(&'a AtomicUsize);

impl Default for Shield {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            reputation: TtlMap::new(MAX_ADDRESSES),
            connections: Mutex::default(),
            paced_now: AtomicUsize::new(0),
            draining: SetOnce::new(),
            budget: Budget::new(usize::MAX).into(),
            counts: Default::default(),
        }
    }
}

impl Shield {
    pub(crate) fn note(&self, action: Action) {
        self.counts[action as usize].fetch_add(1, Relaxed);
    }

    /// How often it has done this since the start.
    pub(crate) fn count(&self, action: Action) -> u64 {
        match action {
            Action::BufferEvicted => self.budget.evictions(),
            _ => self.counts[action as usize].load(Relaxed),
        }
    }

    /// Stands for the address, or for its prefix on IPv6.
    pub(crate) fn source(&self, address: IpAddr, settings: &config::Server) -> Key {
        Key::from_bits(self.hasher.hash_one(settings.shield.network_of(address)))
    }

    /// Whether the source may open one more connection.
    pub(crate) fn screen(
        &self,
        source: Key,
        is_tls: bool,
        settings: &config::Server,
    ) -> Result<(), ConnectionRefusal> {
        let (settings, now) = (&settings.shield, clock::now());
        // Its requests would only be refused, after a handshake and a head that take more memory.
        if self.budget.has_taken_share(source) {
            return Err(Action::BufferShare.into());
        }
        if !self.has_room_for(source, settings.connections_per_ip) {
            return Err(Action::ConnectionsPerIp.into());
        }
        if is_tls
            && settings.pace_handshakes
            && self.reputation.with(source, now, |reputation| reputation.may_handshake(now))
                == Some(false)
        {
            return Err(Action::HandshakePaced.into());
        }
        let Some(quota) = settings.connection_rate else { return Ok(()) };
        let outcome =
            self.reputation.write(source, now, |reputation| reputation.connect(quota, now));
        outcome.map_err(|wait| ConnectionRefusal {
            cause: Action::ConnectionRate,
            retry_after: whole_seconds(wait),
        })
    }

    /// What [`Self::screen`] holds against the source now. It changes nothing.
    pub(crate) fn objections(&self, source: Key, settings: &config::Server) -> Vec<Action> {
        let (settings, now) = (&settings.shield, clock::now());
        let open = self.connections.lock().open(source);
        let (is_paced, is_too_fast) = (self.reputation)
            .with(source, now, |it| {
                let wait = settings.connection_rate.map(|quota| it.connection_wait(quota, now));
                (it.are_handshakes_paced(now), wait > Some(0))
            })
            .unwrap_or_default();
        let all = [
            (Action::BufferShare, self.budget.has_taken_share(source)),
            (Action::ConnectionsPerIp, open >= self.most_connections(settings.connections_per_ip)),
            (Action::HandshakePaced, is_paced && settings.pace_handshakes),
            (Action::ConnectionRate, is_too_fast),
        ];
        all.into_iter().filter_map(|(action, holds)| holds.then_some(action)).collect()
    }

    /// Forgets how the source has behaved. Its open connections and its memory stay its own.
    pub(crate) fn forget(&self, source: Key) {
        self.reputation.with(source, clock::now(), std::mem::take);
    }

    /// Counts a new connection in. At `max_connections`, another has to give way. That is put off
    /// if it `awaits_proxy_header`, since who gives way depends on who has come.
    pub(crate) fn admit(
        self: &Arc<Self>,
        source: Option<Key>,
        max_connections: usize,
        awaits_proxy_header: bool,
    ) -> Result<ConnectionPermit, ConnectionRefusal> {
        let mut connections = self.connections.lock();
        let excess = if awaits_proxy_header { MAX_AWAITING_PROXY_HEADER } else { 0 };
        if connections.staying() >= max_connections.saturating_add(excess) {
            self.evict_for(source, 0, &mut connections)?;
        }
        let (slot, presence) = connections.enter(source, clock::now());
        let (shield, (frames, slow_wait)) = (self.clone(), Default::default());
        Ok(ConnectionPermit { shield, slot, max_connections, source, presence, frames, slow_wait })
    }

    /// Waits while the next connection would be refused for the sake of others that the workers
    /// have yet to read. The system's queue keeps it meanwhile.
    pub(crate) async fn catch_up(&self, max_connections: usize) {
        while self.is_behind(max_connections) {
            tokio::time::sleep(CHECK_IF_BEHIND_EVERY).await;
        }
    }

    fn is_behind(&self, max_connections: usize) -> bool {
        let mut connections = self.connections.lock();
        connections.staying() >= max_connections
            && connections.is_behind(new_address(), clock::now())
    }

    /// Has a connection give way for one that cannot be accepted yet, and says whether any did.
    pub(crate) fn make_room(&self) -> bool {
        self.evict_for(Some(new_address()), 0, &mut self.connections.lock()).is_ok()
    }

    fn evict_for(
        &self,
        newcomer: Option<Key>,
        spared_below: usize,
        connections: &mut Connections,
    ) -> Result<(), ConnectionRefusal> {
        let unused = connections.make_room(newcomer, spared_below, clock::now());
        unused.ok_or(Action::MaxConnections)?.evict();
        self.note(Action::Evicted);
        Ok(())
    }

    /// Without a setting, an address's connections may take half as much memory as the budget.
    fn most_connections(&self, connections_per_ip: Option<usize>) -> usize {
        connections_per_ip.unwrap_or(self.budget.size() / 2 / CONNECTION_BYTES)
    }

    /// Past the default, an address loses an unused connection for each new one.
    fn has_room_for(&self, source: Key, connections_per_ip: Option<usize>) -> bool {
        let mut connections = self.connections.lock();
        let most = self.most_connections(connections_per_ip);
        connections.open(source) < most
            || connections_per_ip.is_none()
                && self.evict_for(Some(source), most, &mut connections).is_ok()
    }

    pub(crate) fn connections_of(&self, source: Key) -> usize {
        self.connections.lock().open(source)
    }

    pub(crate) fn connections(&self) -> usize {
        let connections = self.connections.lock();
        connections.staying() + connections.leaving()
    }
}

/// Stands for an address that has no connection yet.
fn new_address() -> Key {
    Key::from_bits(0)
}

impl ConnectionPermit {
    pub(crate) fn shield(&self) -> &Shield {
        &self.shield
    }

    pub(crate) fn is_exempt(&self) -> bool {
        self.source.is_none()
    }

    pub(crate) fn open_account(&self) -> Rc<Account> {
        Rc::new(Account::new(self.shield.budget.clone(), self.source, self.presence.clone()))
    }

    /// Evicting this one leaves the connection open.
    pub(crate) fn open_separate_account(&self) -> Rc<Account> {
        let presence = Arc::new(Presence::new(Activity::AtWork));
        Rc::new(Account::new(self.shield.budget.clone(), None, presence))
    }

    /// For a connection whose PROXY protocol header has been read.
    pub(crate) fn assign(&mut self, source: Option<Key>) -> Result<(), ConnectionRefusal> {
        let mut connections = self.shield.connections.lock();
        if connections.staying() > self.max_connections {
            self.shield.evict_for(source, 0, &mut connections)?;
        }
        self.source = source;
        source.into_iter().for_each(|source| connections.assign(self.slot, source, clock::now()));
        Ok(())
    }

    pub(crate) fn note_abandoned_handshake(&self) {
        if let Some(source) = self.source {
            let now = clock::now();
            self.shield.reputation.write(source, now, |reputation| reputation.note_abandoned(now));
        }
    }

    /// Counts a refusal, and says whether it is to wait.
    pub(crate) fn note_refusal(&self, now: Nanos) -> bool {
        let note = |source| self.shield.reputation.write(source, now, |c| c.note_refusal(now));
        self.source.is_some_and(note)
    }

    /// When a paced refusal goes out that has cost a handshake. It gets no turn if the wait could
    /// take the connections or the memory that allowed requests need.
    pub(crate) fn take_turn(&self, now: Nanos, settings: &config::Server) -> Option<Nanos> {
        let (shield, source) = (&self.shield, self.source?);
        let most = shield.most_connections(settings.shield.connections_per_ip);
        if shield.connections_of(source) > most.min(self.max_connections) / 2
            || !shield.budget.can_spare(source)
        {
            return None;
        }
        shield.reputation.write(source, now, |it| it.take_turn(now))
    }

    /// Whether its address's refusals wait.
    pub(crate) fn is_paced(&self) -> bool {
        let now = clock::now();
        let ask = |source| self.shield.reputation.with(source, now, |it| it.is_paced(now));
        self.source.and_then(ask) == Some(true)
    }

    /// A place among the refusals that wait, unless there are too many.
    pub(crate) fn pace(&self) -> Option<Paced<'_>> {
        let waiting = &self.shield.paced_now;
        let (others, place) = (waiting.fetch_add(1, Relaxed), Paced(waiting));
        (others < MAX_PACED).then_some(place).inspect(|_| self.shield.note(Action::PacedRefusal))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.shield.connections.lock().leave(self.slot);
    }
}

impl Drop for Paced<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
