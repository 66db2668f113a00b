//! HTTP/1 with a client.
//!
//! hyper's server keeps its buffers for as long as a connection lives, and costs as much as all
//! the rest of a refusal. Here a connection between requests holds no buffer at all.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod request;
mod response;
#[cfg(test)]
mod tests;
mod wire;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame};
use tokio::time::timeout;

use super::linger::{self, linger};
use super::timeouts::{Timeouts, Verdict};
use crate::gateway::proxy::{self, Downstream, RequestGuard, WorkerState};
use crate::gateway::server::tunnel;
use crate::http::response::Response;
use crate::http::{Incoming, Stream};
use request::{Flaw, Terms};
use response::Encoder;
use wire::{IncomingBody, Wire};

/// Pieces up to this size are copied together, which costs less than a vectored write.
const GATHERED: usize = 8 * 1024;

/// What follows a response.
enum Sequel {
    NextRequest,
    Close,
}

/// Ends the request's body with the connection's task. Another task may be reading it, and would
/// keep the socket open for as long as the client cared to trickle.
struct LastRead<'a>(&'a RefCell<Wire>, &'a Downstream);

impl Drop for LastRead<'_> {
    fn drop(&mut self) {
        if !self.0.borrow().has_read_body() {
            socket2::SockRef::from(&*self.1.socket.borrow()).shutdown(Shutdown::Read).ok();
        }
    }
}

pub(super) async fn serve(io: Box<dyn Stream>, downstream: Rc<Downstream>, mut timeouts: Timeouts) {
    let (wire, worker) = (Rc::new(RefCell::new(Wire::new(io))), timeouts.worker.clone());
    let _last_read = LastRead(&wire, &downstream);
    let mut conversation = pin!(async {
        while let Some(head) = poll_fn(|context| wire.borrow_mut().poll_head(context)).await? {
            // Boxed, so that an idle connection does not keep room for it.
            if let Sequel::Close =
                Box::pin(exchange(head, &wire, &downstream, worker.state())).await?
            {
                break;
            }
            // Another task may be reading the rest of the body. It wakes this one at its end.
            poll_fn(|_| if downstream.is_busy() { Poll::Pending } else { Poll::Ready(()) }).await;
            if !wire.borrow().has_read_body() {
                break;
            }
            if downstream.rests_until.get().is_some() {
                // Or all that it has sent ahead would be answered before the rest began.
                tokio::task::yield_now().await;
            }
        }
        io::Result::Ok(())
    });

    let outcome = poll_fn(|context| {
        ready!(timeouts.poll_rest(context, &downstream));
        loop {
            if let Poll::Ready(outcome) = conversation.as_mut().poll(context) {
                return Poll::Ready(outcome.ok());
            }
            if std::mem::take(&mut wire.borrow_mut().steps_aside) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if downstream.is_busy() && wire.borrow_mut().poll_departure(context).is_ready() {
                return Poll::Ready(None);
            }
            match ready!(timeouts.poll(context, &downstream, true)) {
                Verdict::Finish => wire.borrow_mut().is_closing = true,
                Verdict::Cut => return Poll::Ready(None),
            }
        }
    });
    if outcome.await.is_some() {
        Box::pin(end(&wire, &downstream, &timeouts)).await;
    }
}

async fn exchange(
    head: Result<Bytes, Flaw>,
    wire: &Rc<RefCell<Wire>>,
    downstream: &Rc<Downstream>,
    state: Rc<WorkerState>,
) -> io::Result<Sequel> {
    let busy = RequestGuard::begin(downstream);
    let (head, terms) = match head.and_then(|bytes| request::parse(&bytes)) {
        Ok(parsed) => parsed,
        Err(flaw) => {
            wire.borrow_mut().lose_track();
            let response = proxy::serve_unreadable(flaw.status, flaw.detail, busy, state).await;
            return send(response, Terms::default(), wire).await;
        }
    };
    let has_body = wire.borrow_mut().begin_body(terms.body, terms.awaits_continue);
    let body = has_body.then(|| Box::pin(IncomingBody(wire.clone())) as Incoming);
    let mut response = proxy::serve(head, body, busy, None, state).await;
    wire.borrow_mut().upgraded = response.body.take_tunnel().map(Box::new);
    let keeps_alive = terms.keeps_alive && !response.body.closes;
    // The other connections that are ready go first. Responses then leave in a row, and the system
    // wakes their readers less often.
    wire.borrow_mut().steps_aside = downstream.rests_until.get().is_none();
    poll_fn(|_| if wire.borrow().steps_aside { Poll::Pending } else { Poll::Ready(()) }).await;
    send(response, Terms { keeps_alive, ..terms }, wire).await
}

async fn send<B: Body<Data = Bytes> + Unpin>(
    response: Response<B>,
    terms: Terms,
    wire: &RefCell<Wire>,
) -> io::Result<Sequel> {
    let Response { status, fields, body } = response;
    let mut out = wire.borrow_mut().begin_response();
    let may_stay = wire.borrow().may_stay();
    let mut encoder =
        Encoder::begin(&mut out, status, fields, body.size_hint().exact(), terms, may_stay);
    // It is dropped before the last write, so that its slots are free when the client has read it.
    let mut body = Some(body).filter(|_| encoder.has_body());

    while let Some(source) = &mut body {
        let frame = poll_fn(|context| match Pin::new(&mut *source).poll_frame(context) {
            Poll::Pending if !out.is_empty() => Poll::Ready(None),
            frame => frame.map(Some),
        });
        let Some(frame) = frame.await else {
            write(wire, &mut out, &[], b"").await?;
            continue;
        };
        let Ok(frame) = frame.transpose() else {
            write(wire, &mut out, &[], b"").await?;
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => data,
            end => {
                let trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                encoder.end(&mut out, trailers)?;
                body = None;
                break;
            }
        };
        let suffix = encoder.announce(&mut out, data.len())?;
        if !encoder.has_body() {
            body = None;
        }
        if out.len() + data.len() <= GATHERED {
            out.extend_from_slice(&data);
            out.extend_from_slice(suffix);
        } else {
            write(wire, &mut out, &data, suffix).await?;
        }
    }
    drop(body);
    write(wire, &mut out, &[], b"").await?;
    Ok(if encoder.keeps_alive { Sequel::NextRequest } else { Sequel::Close })
}

/// Writes all three, and empties `out`.
async fn write(
    wire: &RefCell<Wire>,
    out: &mut Vec<u8>,
    data: &[u8],
    suffix: &[u8],
) -> io::Result<()> {
    let mut pieces = (&out[..]).chain(data).chain(suffix);
    poll_fn(|context| wire.borrow_mut().poll_write_all(context, &mut pieces)).await?;
    out.clear();
    Ok(())
}

/// Goes on as a tunnel, or closes without losing the last response.
async fn end(wire: &RefCell<Wire>, downstream: &Downstream, timeouts: &Timeouts) {
    let upgraded = wire.borrow_mut().upgraded.take();
    if let Some(mut upgraded) = upgraded {
        downstream.seat.presence.set_spare_from(None);
        let settings = timeouts.worker.state().snapshot.server.clone();
        let (io, early) = wire.borrow_mut().take_over();
        return tunnel::carry(io, early, &mut upgraded.tunnel, &timeouts.traffic, &settings).await;
    }
    let closing = poll_fn(|context| wire.borrow_mut().poll_shutdown(context));
    timeout(linger::SILENCE, closing).await.ok();
    poll_fn(|_| if downstream.is_busy() { Poll::Pending } else { Poll::Ready(()) }).await;
    if wire.borrow().may_be_sending() {
        linger(downstream).await;
    }
}
