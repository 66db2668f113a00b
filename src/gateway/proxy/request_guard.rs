//! Whether a connection is at work, idle or stalled, for its timeouts and for the shield.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use super::downstream::{Downstream, Load};
use crate::gateway::clock;
use crate::gateway::shield::{Account, Activity, Fate, Standing};
use crate::http::{Buffered, Holder, Sender, memory_of_head};

/// In bytes of a head, like all waste.
const WASTE_OF_A_RESET: usize = 512;
/// More streams than a browser has open when it leaves a page.
const MAX_WASTE_A_SECOND: usize = 300 * WASTE_OF_A_RESET;
/// A connection with only long streams has no new request by which to leave the slow line.
const FUTILE_FOR: Duration = Duration::from_secs(30);
/// What rustls takes beyond the socket, and likewise our batch of HTTP/2 frames.
const SEND_BUFFER: usize = 64 * 1024;

impl Downstream {
    pub(crate) fn is_busy(&self) -> bool {
        self.load.busy.get() > 0
    }

    /// When the last request ended, if there has been one.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        self.load.idle_since.get()
    }

    /// Since when the socket has taken no more, if it takes none.
    pub(crate) fn note_blocked(&self, since: Option<Instant>) {
        if self.load.blocked_since.replace(since) != since {
            let buffers = usize::from(self.peer.tls.is_some()) + usize::from(self.is_http2);
            self.load.unsent.borrow_mut().set(since.map_or(0, |_| buffers * SEND_BUFFER));
            self.update_evictable();
        }
    }

    fn update_evictable(&self) {
        let Load { requests, busy, stalls, stalled_since, blocked_since, idle_since, .. } =
            &self.load;
        let are_all_stalled = stalls.get() >= requests.get().max(1);
        let stalled = blocked_since.get().or(stalled_since.get().filter(|_| are_all_stalled));
        self.permit.presence.set_activity(match stalled {
            Some(since) => Activity::Waiting(clock::time_of(since)),
            None if busy.get() > 0 => Activity::AtWork,
            None => Activity::Idle(clock::time_of(idle_since.get().unwrap_or_else(Instant::now))),
        });
    }

    /// Whether its next read waits in line, however little it has read.
    pub(crate) fn goes_behind(&self) -> bool {
        !self.permit.is_exempt() && self.load.history.get().is_discouraging()
    }

    pub(crate) fn standing(&self) -> Standing {
        self.load.history.get().standing()
    }

    /// Whether it belongs in the slow line, as what more it sends is likely to be refused or evicted.
    pub(crate) fn is_flooding(&self, is_in_large_head: bool) -> bool {
        let is_recent = |at: Instant| at.elapsed() < FUTILE_FOR;
        let is_futile = self.load.history.get().is_mostly_futile()
            && self.load.futile_at.get().is_some_and(is_recent);
        if (is_futile || is_in_large_head) && self.permit.shield().budget.is_tight() {
            return true;
        }
        // A trusted proxy's other clients would wait too, which only a want of memory is worth.
        !self.permit.is_exempt() && (is_futile || self.account.is_over_share())
    }

    fn note_fate(&self, fate: Fate) {
        self.load.history.update(|history| history.after(fate));
        if fate == Fate::Futile {
            self.load.futile_at.set(Some(Instant::now()));
        }
    }

    /// A stream that is reset, by either side, is free at once. No cap on streams slows that.
    pub(crate) fn note_waste(&self, bytes: usize) {
        let now = Instant::now();
        let this_second = self.load.waste.get().filter(|(end, _)| now < *end);
        let (end, waste) = this_second.unwrap_or((now + Duration::from_secs(1), 0));
        self.load.waste.set(Some((end, waste + bytes)));
        if waste + bytes > MAX_WASTE_A_SECOND && !self.permit.is_exempt() {
            self.note_fate(Fate::Futile);
            self.rest_until(end);
        }
    }

    /// A trusted proxy's requests are counted for their own clients.
    fn account_for_request(&self) -> Rc<Account> {
        match (self.permit.is_exempt(), self.is_http2) {
            (false, _) => self.account.clone(),
            (true, false) => self.permit.open_account(),
            (true, true) => self.permit.open_separate_account(),
        }
    }

    /// Whether each request gives way by itself, in place of the connection.
    pub(crate) fn evicts_streams(&self) -> bool {
        self.is_http2 && self.permit.is_exempt()
    }
}

/// Says whether one request waits for its client.
pub(crate) struct Stall {
    downstream: Rc<Downstream>,
    account: Rc<Account>,
    is_on: Cell<bool>,
}

impl Stall {
    fn new(downstream: &Rc<Downstream>, account: Rc<Account>) -> Self {
        Self { downstream: downstream.clone(), account, is_on: Cell::new(false) }
    }

    pub(crate) fn set(&self, since: Option<Instant>) {
        let (load, was_on) = (&self.downstream.load, self.is_on.replace(since.is_some()));
        if was_on || since.is_some() {
            load.stalls.update(|stalls| stalls + u32::from(since.is_some()) - u32::from(was_on));
            load.stalled_since.update(|latest| latest.max(since));
            self.downstream.update_evictable();
            if self.downstream.evicts_streams() {
                let waiting = since.map(|since| Activity::Waiting(clock::time_of(since)));
                self.account.presence.set_activity(waiting.unwrap_or(Activity::AtWork));
            }
        }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.set(None);
    }
}

/// Keeps the connection from counting as idle.
pub(crate) struct RequestGuard {
    stall: Stall,
    /// Or else it is a request's body, which may end in another task than the connection's.
    is_request: bool,
    /// No request came before it on its connection.
    is_first: bool,
    is_answered: Cell<bool>,
    is_refused: Cell<bool>,
    head_bytes: usize,
}

impl RequestGuard {
    pub(crate) fn begin(downstream: &Rc<Downstream>, head: &Parts) -> Self {
        downstream.requests.update(|requests| requests + 1);
        downstream.load.requests.update(|requests| requests + 1);
        let stall = Stall::new(downstream, downstream.account_for_request());
        Self::new(stall, true, memory_of_head(head))
    }

    pub(super) fn for_body(&self) -> Self {
        Self::new(self.another_stall(), false, 0)
    }

    fn new(stall: Stall, is_request: bool, head_bytes: usize) -> Self {
        stall.downstream.load.busy.update(|busy| busy + 1);
        stall.downstream.update_evictable();
        let (is_first, (is_answered, is_refused)) =
            (stall.downstream.requests.get() == 1, Default::default());
        Self { stall, is_request, is_first, is_answered, is_refused, head_bytes }
    }

    pub(super) fn is_first(&self) -> bool {
        self.is_first
    }

    /// The memory of the request's head.
    pub(crate) fn head_bytes(&self) -> usize {
        self.head_bytes
    }

    pub(super) fn another_stall(&self) -> Stall {
        Stall::new(self.downstream(), self.account().clone())
    }

    pub(crate) fn account(&self) -> &Rc<Account> {
        &self.stall.account
    }

    pub(super) fn downstream(&self) -> &Rc<Downstream> {
        &self.stall.downstream
    }

    pub(super) fn note_refused(&self, is_paced: bool) {
        self.is_refused.set(true);
        self.downstream().note_fate(if is_paced { Fate::Futile } else { Fate::Unserved });
    }

    pub(super) fn note_answered(&self) {
        self.is_answered.set(true);
        if !self.is_refused.get() {
            self.downstream().note_fate(Fate::Served);
        }
    }
}

impl Sender for RequestGuard {
    fn note_stall(&self, since: Option<Instant>) {
        self.stall.set(since);
    }

    fn stall_deadline(&self, since: Instant, latest: Instant) -> Instant {
        self.downstream().stall_deadline(since, latest)
    }

    fn buffer(&self, bytes: usize) -> Buffered {
        self.account().buffer(bytes)
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let downstream = self.downstream();
        downstream.load.requests.update(|requests| requests - u32::from(self.is_request));
        downstream.load.busy.update(|busy| busy - 1);
        if self.is_request && !self.is_refused.get() && !self.is_answered.get() {
            let is_evicted = self.account().presence.is_evicted();
            downstream.note_fate(if is_evicted { Fate::Futile } else { Fate::Unserved });
        }
        if downstream.is_http2 && self.is_request && !self.is_answered.get() {
            downstream.note_waste(WASTE_OF_A_RESET);
        }
        if !downstream.is_busy() {
            downstream.load.idle_since.set(Some(Instant::now()));
            if !self.is_request {
                downstream.task.wake_by_ref();
            }
        }
        downstream.update_evictable();
    }
}
