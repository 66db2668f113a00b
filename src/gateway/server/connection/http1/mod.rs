//! HTTP/1 with a client, served by hyper.
//!
//! hyper keeps its buffers for as long as it has a connection. So an idle connection is parked:
//! it is taken from hyper, and given to it anew when the next request comes.

mod body;
mod service;
mod session;
mod transport;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::linger::{self, linger};
use super::timeouts::{Timeouts, Verdict};
use crate::gateway::proxy::{self, Downstream, RequestGuard};
use crate::gateway::server::tunnel;
use crate::gateway::shield::Activity;
use crate::http::{LARGEST_HEAD, MAX_HEADERS, Stream, write_later};
use session::Session;
use transport::HyperIo;

/// A client whose requests follow each other faster than this is not parked between them.
const PARK_AFTER: Duration = Duration::from_millis(100);

/// Why hyper no longer has the connection.
enum Stop {
    Idle,
    /// No more HTTP follows, and the last response has been sent.
    Finished,
    /// hyper could not parse a head.
    Unreadable(StatusCode),
    /// The client has left or timed out, or a response was cut short.
    Cut,
}

struct Connection {
    session: Rc<Session>,
    timeouts: Timeouts,
}

pub(super) fn serve(
    io: Box<dyn Stream>,
    downstream: Rc<Downstream>,
    timeouts: Timeouts,
) -> impl Future<Output = ()> {
    let session = Session::new(io, downstream, timeouts.worker.clone());
    let mut connection = Connection { session: Rc::new(session), timeouts };
    // Each step is boxed, so that a parked connection keeps no room for it.
    async move {
        let stop = loop {
            if let Some(stop) = poll_fn(|context| connection.poll_parked(context)).await {
                break stop;
            }
            match Box::pin(connection.serve_requests()).await {
                Stop::Idle => {}
                stop => break stop,
            }
        };
        match stop {
            Stop::Cut => {}
            Stop::Unreadable(status) => Box::pin(connection.refuse_unreadable(status)).await,
            Stop::Idle | Stop::Finished => Box::pin(connection.finish()).await,
        }
    }
}

impl Connection {
    /// Waits for the start of a request, which is `None`.
    fn poll_parked(&mut self, context: &mut Context<'_>) -> Poll<Option<Stop>> {
        let Session { transport, downstream, is_closing, .. } = &*self.session;
        ready!(self.timeouts.poll_rest(context, downstream));
        Poll::Ready(match transport.poll_read_ahead(context) {
            Poll::Ready(Ok(1..)) => None,
            Poll::Ready(Ok(0)) => Some(Stop::Finished),
            Poll::Ready(Err(_)) => Some(Stop::Cut),
            Poll::Pending if is_closing.get() => Some(Stop::Finished),
            Poll::Pending => match ready!(self.timeouts.poll(context, downstream, true)) {
                Verdict::Finish => Some(Stop::Finished),
                Verdict::Cut => Some(Stop::Cut),
            },
        })
    }

    async fn serve_requests(&mut self) -> Stop {
        let session = self.session.clone();
        let Session { transport, downstream, .. } = &*session;
        let is_frequent = downstream.idle_since().is_some_and(|since| since.elapsed() < PARK_AFTER);
        let earlier_requests = downstream.requests.get();
        let mut hyper = Builder::new()
            .max_headers(MAX_HEADERS)
            .max_header_size(LARGEST_HEAD)
            .max_buf_size(LARGEST_HEAD)
            .header_read_timeout(None)
            // hyper's own check for a departure takes a second read buffer for each request.
            .half_close(true)
            .serve_connection(
                TokioIo::new(HyperIo(transport)),
                service_fn(|request| service::serve(request, &session)),
            );

        let mut buffered = downstream.account.buffer(0);
        let stop = poll_fn(|context| {
            let is_sent = match transport.poll_send_deferred(context) {
                Poll::Ready(Err(_)) => return Poll::Ready(Stop::Cut),
                sent => sent.is_ready(),
            };
            ready!(self.timeouts.poll_rest(context, downstream));
            let was_blocked = !transport.is_flushed();
            if let Poll::Ready(outcome) = Pin::new(&mut hyper).poll(context) {
                return Poll::Ready(outcome.map_or_else(stop_for, |()| Stop::Finished));
            }
            // hyper does not go back by itself to a pipelined request that waited for a flush.
            if session.is_yielding.take() || (was_blocked && transport.is_flushed()) {
                context.waker().wake_by_ref();
            }
            buffered.set(transport.buffered());
            // hyper's own write may have got past the blockage.
            let is_sent = is_sent || transport.poll_send_deferred(context).is_ready();
            if is_sent && transport.has_deferred() {
                write_later(session.clone(), context.waker());
            }
            // Until there has been a request, hyper holds a part of a head.
            let may_park = downstream.requests.get() > earlier_requests;
            self.poll_stop(context, may_park, is_frequent)
        })
        .await;
        let unread = hyper.into_parts().read_buf;
        if transport.has_deferred() && !self.send_deferred().await {
            return Stop::Cut;
        }
        // Some clients end a body with a line break that its length leaves out.
        let is_blank = unread.iter().all(|byte| b"\r\n".contains(byte));
        transport.put_back(if is_blank && matches!(stop, Stop::Idle) { &[] } else { &unread });
        drop(buffered);
        downstream.account.trim();
        stop
    }

    /// Says whether it went out in time.
    async fn send_deferred(&mut self) -> bool {
        let Session { transport, downstream, is_closing, .. } = &*self.session;
        poll_fn(|context| {
            while transport.poll_send_deferred(context).is_pending() {
                match ready!(self.timeouts.poll(context, downstream, true)) {
                    Verdict::Finish => is_closing.set(true),
                    Verdict::Cut => break,
                }
            }
            Poll::Ready(!transport.has_deferred())
        })
        .await
    }

    /// All that hyper does not watch for. To be called after each poll that left it pending.
    fn poll_stop(
        &mut self,
        context: &mut Context<'_>,
        may_park: bool,
        is_frequent: bool,
    ) -> Poll<Stop> {
        let Session { transport, downstream, is_closing, is_body_unread, is_cut, .. } =
            &*self.session;
        if is_cut.get() && transport.is_flushed() {
            return Poll::Ready(Stop::Cut);
        }
        if downstream.is_busy() && !is_body_unread.get() && transport.has_client_left(context) {
            return Poll::Ready(Stop::Cut);
        }
        let is_idle = may_park && transport.is_idle() && !downstream.is_busy();
        if is_idle && is_body_unread.get() {
            // Once parked, the rest of that body would be taken for a request.
            return Poll::Ready(Stop::Finished);
        }
        loop {
            if is_idle
                && (!is_frequent
                    || is_closing.get()
                    || self.timeouts.poll_idle_for(context, downstream, PARK_AFTER).is_ready())
            {
                return Poll::Ready(Stop::Idle);
            }
            match ready!(self.timeouts.poll(context, downstream, true)) {
                Verdict::Finish => is_closing.set(true),
                Verdict::Cut => return Poll::Ready(Stop::Cut),
            }
        }
    }

    /// Counts, logs and paces the refusal. Only then does hyper's answer go out.
    async fn refuse_unreadable(&mut self, status: StatusCode) {
        let Session { transport, downstream, worker, is_body_unread, .. } = &*self.session;
        let detail = match status {
            StatusCode::BAD_REQUEST => "the request's head is malformed",
            _ => "the head is over 64 KiB or has over 256 fields",
        };
        let head = proxy::unreadable_head(status, detail);
        let guard = RequestGuard::begin(downstream, &head);
        tokio::select! {
            biased;
            _ = proxy::serve(head, None, guard, None, worker.state()) => {}
            () = downstream.departure() => return,
        }
        downstream.account.trim();
        poll_fn(|context| self.timeouts.poll_rest(context, downstream)).await;
        let (mut stream, answer) = (transport.take_stream(), transport.take_bare_answer());
        if let Ok(Ok(())) = timeout(linger::SILENCE, stream.write_all(&answer)).await {
            is_body_unread.set(true);
            self.close(stream).await;
        }
    }

    /// Goes on as a tunnel, or closes.
    async fn finish(&self) {
        let Session { transport, downstream, worker, upgraded, .. } = &*self.session;
        let stream = transport.take_stream();
        let Some(mut upgraded) = upgraded.take() else { return self.close(stream).await };
        downstream.permit.presence.set_activity(Activity::AtWork);
        let settings = worker.state().snapshot.server.clone();
        let (early, traffic) = (transport.take_unread(), &self.timeouts.traffic);
        tunnel::carry(stream, early, &mut upgraded, (traffic, &downstream.account), &settings)
            .await;
    }

    /// Closes without losing the last response.
    async fn close(&self, mut stream: Box<dyn Stream>) {
        let Session { transport, downstream, is_body_unread, .. } = &*self.session;
        timeout(linger::SILENCE, stream.shutdown()).await.ok();
        if is_body_unread.get() || !transport.take_unread().is_empty() {
            linger(downstream).await;
        }
    }
}

fn stop_for(error: hyper::Error) -> Stop {
    if error.is_parse_too_large() {
        Stop::Unreadable(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
    } else if error.is_parse() {
        Stop::Unreadable(StatusCode::BAD_REQUEST)
    } else {
        Stop::Cut
    }
}
