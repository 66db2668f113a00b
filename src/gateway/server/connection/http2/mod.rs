//! HTTP/2 with a client. All the streams of a connection run in its task.

mod batch;
mod body;
mod date;
pub(super) mod intake;
mod stream;

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::request::Parts;
use http::{StatusCode, header};

use super::linger::linger;
use super::timeouts::{Timeouts, Verdict};
use super::turn::Turn;
use crate::gateway::clock;
use crate::gateway::proxy::{self, Downstream, RequestGuard};
use crate::http::{LARGEST_HEAD, MAX_HEADERS, Stream, memory_of_head};
use batch::Batched;
use intake::Intake;

const MAX_STREAMS: u32 = 256;
const SEND_BUFFER: usize = 128 * 1024;
/// Far below the connection's, or one upload that waits in a queue would stall the others.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;
/// All the fields that fit a head, and as much of their undecoded text.
const UNFINISHED_HEAD_BYTES: usize = 5 * LARGEST_HEAD;
/// h2 never shrinks its tables of streams and queued frames. So much is part of any connection.
const USUAL_TABLE_BYTES: usize = 64 * 1024;
const TABLE_ENTRY_BYTES: usize = 256;
const ENTRIES_PER_STREAM: usize = 4;

pub(super) async fn serve(io: Box<dyn Stream>, downstream: Rc<Downstream>, mut timeouts: Timeouts) {
    let io = Batched::new(io, Intake::new(Turn::new(&downstream)));
    io.intake().standing = downstream.standing();
    let mut handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // `Intake` limits both in a turn, and the next turn finds none left.
        .max_pending_accept_reset_streams(2 * MAX_STREAMS as usize)
        .data_frame_budget(usize::MAX)
        .handshake(io.clone());
    let negotiated = poll_fn(|context| match Pin::new(&mut handshake).poll(context) {
        Poll::Ready(connection) => Poll::Ready(connection.ok()),
        Poll::Pending if matches!(io.poll_send(context), Poll::Ready(Err(_))) => Poll::Ready(None),
        Poll::Pending => timeouts.poll_first_head(context).map(|()| None),
    });
    let Some(mut connection) = negotiated.await else { return };

    let mut streams = FuturesUnordered::new();
    let (mut buffered, mut most_entries) = (downstream.account.buffer(0), 0);
    poll_fn(|context| {
        let (mut has_news, mut accepted_bytes) = (true, 0);
        while has_news {
            // Each accept also writes what is ready, so the streams run between rounds of them.
            while let Poll::Ready(Some(())) = streams.poll_next_unpin(context) {}
            // Every chunk of a response refers to the account, unless its stream has its own.
            let entries = Rc::strong_count(&downstream.account);
            most_entries = most_entries.max(entries).max(ENTRIES_PER_STREAM * streams.len());
            // The next rest may begin before the news ends, so what is ready is sent in between.
            let has_rested = downstream.rests_until.get().is_some();
            if timeouts.poll_rest(context, &downstream).is_pending() {
                break;
            }
            has_news = false;
            while let Poll::Ready(accepted) = connection.poll_accept(context) {
                let Some(Ok((request, sender))) = accepted else { return Poll::Ready(()) };
                let (head, body) = request.into_parts();
                let head = capped(head, &downstream);
                let guard = RequestGuard::begin(&downstream, &head);
                accepted_bytes += guard.head_bytes();
                let state = timeouts.worker.state();
                streams.push(stream::serve((head, body), sender, guard, &downstream, state));
                has_news = true;
            }
            match (!has_news || has_rested).then(|| io.poll_send(context)) {
                Some(Poll::Ready(Err(_))) => return Poll::Ready(()),
                Some(Poll::Ready(Ok(()))) => downstream.unsent_heads.set(0),
                Some(Poll::Pending) | None => {}
            }
            if !has_news && let Poll::Ready(verdict) = timeouts.poll(context, &downstream, false) {
                let Verdict::Finish = verdict else { return Poll::Ready(()) };
                connection.graceful_shutdown();
                has_news = true;
            }
        }
        let mut intake = io.intake();
        if let waste @ 1.. =
            std::mem::take(&mut intake.finished_head_bytes).saturating_sub(accepted_bytes)
        {
            downstream.note_waste(waste);
        }
        let head = if intake.is_within_head() { UNFINISHED_HEAD_BYTES } else { 0 };
        let tables = (most_entries * TABLE_ENTRY_BYTES).saturating_sub(USUAL_TABLE_BYTES);
        buffered.set(head + tables + intake.held_back_bytes() + downstream.unsent_heads.get());
        intake.standing = downstream.standing();
        if !downstream.is_busy() {
            intake.turn.begin();
            downstream.account.trim();
        }
        let (permit, frames) = (&downstream.permit, std::mem::take(&mut intake.frames));
        if !permit.is_exempt() {
            permit.frames.note_frames(frames, clock::now);
        }
        if downstream.goes_behind() || permit.frames.is_exceeded() {
            intake.turn.forfeit();
        }
        Poll::Pending
    })
    .await;
    drop((streams, connection, io));

    // A client that is still reading goes on sending window updates.
    if downstream.requests.get() > 0 && !timeouts.traffic.is_blocked.get() {
        socket2::SockRef::from(&*downstream.socket.borrow()).shutdown(Shutdown::Write).ok();
        Box::pin(linger(&downstream)).await;
    }
}

/// HTTP/2 splits one `Cookie` into many fields, so those count as one.
fn capped(head: Parts, downstream: &Downstream) -> Parts {
    let fields = head.headers.len();
    let more_cookies = || head.headers.get_all(header::COOKIE).iter().skip(1).count();
    if fields <= MAX_HEADERS || fields - more_cookies() <= MAX_HEADERS {
        return head;
    }
    downstream.note_waste(memory_of_head(&head));
    let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
    let mut refused = proxy::unreadable_head(status, "the head has over 256 fields");
    (refused.method, refused.version) = (head.method, head.version);
    refused
}
