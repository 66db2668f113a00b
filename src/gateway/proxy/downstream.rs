//! A client's connection, as its requests see it.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::gateway::shield::{Account, Action, ConnectionPermit, History};
use crate::gateway::telemetry::Outcome;
use crate::gateway::tls::Opening;
use crate::gateway::upstream::{
    self, Bindings, UpstreamPermit, WAITING_CONNECTIONS, WAITING_DESCRIPTORS,
};
use crate::http::Buffered;
use crate::limit::Portion;
use crate::policy::ConnectionInfo;

const STALL_IN_THE_WAY: Duration = Duration::from_secs(3);

pub(crate) struct Downstream {
    pub(crate) peer: ConnectionInfo,
    pub(super) opening: Opening,
    /// Its client certificate, or its lack of one, calls for a new handshake.
    pub(crate) is_outdated: Cell<bool>,
    pub(crate) socket: Rc<RefCell<TcpStream>>,
    pub(crate) permit: ConnectionPermit,
    pub(crate) account: Rc<Account>,
    pub(super) is_http2: bool,
    pub(super) load: Load,
    /// Nothing is read or written before this.
    pub(crate) rests_until: Cell<Option<Instant>>,
    /// The upstreams' slots that its requests hold.
    slots: RefCell<Vec<Weak<UpstreamPermit>>>,
    pub(super) bindings: Bindings,
    is_probed: Cell<bool>,
    /// Why the gateway is closing it, with whatever responses are under way.
    pub(crate) cut: Cell<Option<Outcome>>,
    /// The connection's task, to wake when work in another task has ended.
    pub(super) task: Waker,
    pub(crate) requests: Cell<u64>,
    /// The memory of the response heads that h2 has yet to write.
    pub(crate) unsent_heads: Cell<usize>,
}

/// What its requests are doing. Their guards keep it up to date.
#[derive(Default)]
pub(super) struct Load {
    pub(super) requests: Cell<u32>,
    /// The requests, and the bodies still being read.
    pub(super) busy: Cell<u32>,
    pub(super) stalls: Cell<u32>,
    /// When the latest stall began.
    pub(super) stalled_since: Cell<Option<Instant>>,
    pub(super) blocked_since: Cell<Option<Instant>>,
    pub(super) idle_since: Cell<Option<Instant>>,
    /// What TLS and HTTP/2 hold for as long as the socket takes no more.
    pub(super) unsent: RefCell<Buffered>,
    /// The work on heads that were never answered, in the second that ends at this time.
    pub(super) waste: Cell<Option<(Instant, usize)>>,
    pub(super) history: Cell<History>,
    pub(super) futile_at: Cell<Option<Instant>>,
}

impl Downstream {
    pub(crate) fn new(
        peer: ConnectionInfo,
        opening: Opening,
        socket: Rc<RefCell<TcpStream>>,
        permit: ConnectionPermit,
        is_http2: bool,
        task: Waker,
    ) -> Self {
        // Many clients share a trusted proxy's HTTP/2 connection, so only its streams give way.
        let is_shared = is_http2 && permit.is_exempt();
        let account =
            if is_shared { permit.open_separate_account() } else { permit.open_account() };
        // Or a flood would win a fresh start with each new connection.
        let is_suspect = is_http2 && permit.is_paced();
        let history = if is_suspect { History::SUSPECT } else { History::default() }.into();
        Self {
            peer,
            opening,
            is_outdated: Cell::new(false),
            socket,
            is_http2,
            permit,
            load: Load { unsent: account.buffer(0).into(), history, ..Load::default() },
            account,
            rests_until: Cell::new(None),
            slots: RefCell::default(),
            bindings: Bindings::default(),
            is_probed: Cell::new(false),
            cut: Cell::new(None),
            task,
            requests: Cell::new(0),
            unsent_heads: Cell::new(0),
        }
    }

    pub(super) fn rest_until(&self, until: Instant) {
        if self.rests_until.replace(self.rests_until.get().max(Some(until))).is_none() {
            self.permit.shield().note(Action::Rested);
        }
    }

    pub(super) fn track_slot(&self, slot: UpstreamPermit) -> Rc<UpstreamPermit> {
        let (slot, mut held) = (Rc::new(slot), self.slots.borrow_mut());
        held.retain(|slot| slot.strong_count() > 0);
        held.extend(slot.lasts_to_the_end().then(|| Rc::downgrade(&slot)));
        slot
    }

    /// When to look again at a stall, or to give up if that time has come. It is `latest`, unless
    /// the client holds a slot that others wait for.
    pub(crate) fn stall_deadline(&self, since: Instant, latest: Instant) -> Instant {
        let latest = self.permit.slow_wait.extend(latest);
        let slots = self.slots.borrow();
        let mut held = slots.iter().filter_map(Weak::upgrade).peekable();
        if held.peek().is_none() {
            return latest;
        }
        let (soonest, now) = (since + STALL_IN_THE_WAY, Instant::now());
        let stands = now < soonest || held.any(|slot| slot.is_wanted());
        latest.min(if stands { soonest } else { now + Duration::from_secs(1) })
    }

    pub(super) fn probe_when_silent(&self) {
        if !self.is_probed.replace(true) {
            upstream::probe_when_silent(&self.socket.borrow());
        }
    }

    /// Ends the connection with a reset, which no client can take for the end of a response.
    pub(crate) fn abort_on_close(&self) {
        socket2::SockRef::from(&*self.socket.borrow()).set_linger(Some(Duration::ZERO)).ok();
    }

    pub(super) fn note_cut_short(&self) {
        // HTTP/2 resets the one stream by itself.
        if !self.is_http2 {
            self.abort_on_close();
        }
    }

    /// Stands for a request's wait, and ends when an HTTP/1 client has closed its side.
    pub(crate) async fn departure(&self) {
        if self.is_http2 {
            return std::future::pending().await;
        }
        let _connection = Portion::in_use(&*WAITING_CONNECTIONS);
        // The connection only notices a close with nothing unread. So a second descriptor of the
        // socket is watched, if one can be spared.
        let descriptor = Portion::take(&*WAITING_DESCRIPTORS, None);
        let duplicate =
            || TcpStream::from_std(self.socket.borrow().as_fd().try_clone_to_owned()?.into());
        if let Some(Ok(watched)) = descriptor.is_some().then(duplicate) {
            while let Ok(news) = watched.ready(Interest::READABLE).await {
                if news.is_read_closed() {
                    return;
                }
                // Only data. Saying that a read would block makes the runtime wait for more news.
                watched
                    .try_io(Interest::READABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()))
                    .ok();
            }
        }
        std::future::pending().await
    }
}
