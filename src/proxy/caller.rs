//! A client's connection, as its requests see it.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::limit::Lease;
use crate::policy::Peer;
use crate::upstream::Tunnel;

pub(crate) struct Caller {
    pub(crate) peer: Peer,
    pub(crate) socket: Rc<RefCell<TcpStream>>,
    is_http2: bool,
    /// Requests under way, and bodies still being read.
    busy: Cell<u32>,
    idle_since: Cell<Option<Instant>>,
    /// The connection's task, to wake when work in another task has ended.
    task: Waker,
    pub(crate) requests: Cell<u64>,
    /// The last request had a body, so more of it may still be on its way.
    pub(crate) may_be_sending: Cell<bool>,
    pub(crate) flow: Cell<Flow>,
    /// Left here by a 101, for the connection to go on with.
    pub(crate) tunnel: Cell<Option<(Box<Tunnel>, Lease)>>,
}

/// Whom a response's body last had to wait for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Flow {
    #[default]
    Unchanged,
    Client,
    Upstream,
}

impl Caller {
    pub(crate) fn new(
        peer: Peer,
        socket: Rc<RefCell<TcpStream>>,
        is_http2: bool,
        task: Waker,
    ) -> Self {
        Self {
            peer,
            socket,
            is_http2,
            busy: Cell::new(0),
            idle_since: Cell::new(None),
            task,
            requests: Cell::new(0),
            may_be_sending: Cell::new(false),
            flow: Cell::default(),
            tunnel: Cell::new(None),
        }
    }

    pub(super) fn note_request(&self, has_body: bool) {
        self.may_be_sending.set(has_body);
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.busy.get() > 0
    }

    /// When the last request ended, if there has been one.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        self.idle_since.get()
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

    /// Ready if the client has closed its side and left nothing unread.
    pub(crate) fn poll_closed(&self, context: &mut Context<'_>) -> Poll<()> {
        match self.socket.borrow().poll_peek(context, &mut ReadBuf::new(&mut [0])) {
            Poll::Ready(Ok(0) | Err(_)) => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }

    /// Ends when an HTTP/1 client has closed its side. hyper only notices that while it has
    /// nothing unread, so this watches a second descriptor of the socket and reads nothing.
    pub(super) async fn departure(&self) {
        let duplicate =
            || TcpStream::from_std(self.socket.borrow().as_fd().try_clone_to_owned()?.into());
        if let Some(Ok(watched)) = (!self.is_http2).then(duplicate) {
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

/// Keeps the connection from counting as idle.
pub(crate) struct Busy {
    caller: Rc<Caller>,
    /// It may end in another task than the connection's.
    is_detached: bool,
}

impl Busy {
    pub(crate) fn begin(caller: &Rc<Caller>) -> Self {
        caller.requests.update(|requests| requests + 1);
        caller.busy.update(|busy| busy + 1);
        Self { caller: caller.clone(), is_detached: caller.is_http2 }
    }

    pub(super) fn caller(&self) -> &Caller {
        &self.caller
    }
}

impl Clone for Busy {
    fn clone(&self) -> Self {
        self.caller.busy.update(|busy| busy + 1);
        Self { caller: self.caller.clone(), is_detached: true }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.caller.busy.update(|busy| busy - 1);
        if !self.caller.is_busy() {
            self.caller.idle_since.set(Some(Instant::now()));
            if self.is_detached {
                self.caller.task.wake_by_ref();
            }
        }
    }
}
