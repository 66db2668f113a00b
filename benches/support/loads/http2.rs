//! The loads that speak HTTP/2.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::frames::{Body, Event, GET, LARGEST_FRAME, Link, POST, PREFACE, field, request_head};
use super::load::{
    BODY_CONNECTIONS, CANCELS, FEW_STREAMS, FIELD_CONNECTIONS, HUNG_A_SECOND, STREAMS,
    UNREAD_STREAMS,
};
use super::routes::{ALLOWED_A_SECOND, PROXY};
use super::run::Run;
use crate::pace::keep_going;
use crate::plain::Source;

const SECOND: Duration = Duration::from_secs(1);
/// The gateway reads a body of up to 64 KiB whole.
const BODY_SIZE: usize = 64_000;

/// Connections that open streams in rounds.
struct Streams {
    run: &'static Run,
    senders: Senders,
    head: Vec<u8>,
    body: Option<Body>,
    round: Duration,
    /// Fewer are opened if the connection has no room for so many.
    each_round: usize,
}

#[derive(PartialEq)]
enum Senders {
    OneAddress,
    OneForEachConnection,
    /// A trusted proxy, which names a new client on each stream.
    Proxy,
}

pub(super) fn empty_fields(run: &'static Run, count: usize) {
    // The first `a` enters HPACK's table, and each of the others is one byte that points to it.
    let head = [request_head(GET, run.path()), vec![0x40, 1, b'a', 0], vec![0xbe; count - 1]];
    let (senders, head) = (Senders::OneAddress, head.concat());
    Streams { run, senders, head, body: None, round: SECOND / 4, each_round: STREAMS }
        .start(FIELD_CONNECTIONS);
}

pub(super) fn unfinished_bodies(run: &'static Run, is_proxied: bool) {
    let senders = if is_proxied { Senders::Proxy } else { Senders::OneAddress };
    let body = Some(body(format!(r#"{{"user":"{}"#, "z".repeat(BODY_SIZE - 1000)), false));
    Streams { run, senders, head: json_head(run), body, round: 5 * SECOND, each_round: STREAMS }
        .start(BODY_CONNECTIONS);
}

/// To put a capital sigma in lower case, one must look at the letters around it.
pub(super) fn sigmas(run: &'static Run) {
    let body = Some(body(format!(r#"{{"user":"{}" }}"#, "Σ".repeat((BODY_SIZE - 12) / 2)), true));
    let (senders, head) = (Senders::OneAddress, json_head(run));
    Streams { run, senders, head, body, round: SECOND / 2, each_round: STREAMS }.start(1);
}

/// Each address stays under the limit.
pub(super) fn crowd(run: &'static Run) {
    const EACH_A_SECOND: u32 = 8;
    let (senders, head) = (Senders::OneForEachConnection, request_head(GET, run.path()));
    Streams { run, senders, head, body: None, round: SECOND, each_round: EACH_A_SECOND as usize }
        .start(HUNG_A_SECOND / EACH_A_SECOND);
}

/// The upstream answers a POST with small frames. One client has many such streams at once. The
/// other gives up a few at a time, so that all of its own go on the connection that everyone uses.
pub(super) fn unread_streams(run: &'static Run) {
    let clients = [(0, UNREAD_STREAMS, 3 * SECOND), (1, FEW_STREAMS, SECOND / 4)];
    for (client, streams, stay) in clients {
        keep_going(1, streams * SECOND / ALLOWED_A_SECOND, move |_| async move {
            let mut link = Link::new(run.connect(run.client(client)).await?, PREFACE);
            for number in 0..streams {
                link.send_head(1 + 2 * number, &request_head(POST, run.path()), true);
            }
            run.counts.sent.add(streams);
            link.flush().await?;
            sleep(stay).await;
            io::Result::Ok(())
        });
    }
}

/// As a browser does when it leaves a page. The request that follows must still be answered.
pub(super) fn cancels(run: &'static Run) {
    keep_going(1, SECOND / 4, move |_| async move {
        let mut link = open(run, run.client(0)).await?;
        let (head, last) = (request_head(GET, run.path()), 1 + 2 * CANCELS);
        (1..last).step_by(2).for_each(|id| link.send_head(id, &head, true));
        (1..last).step_by(2).for_each(|id| link.cancel(id));
        link.send_head(last, &head, true);
        run.counts.sent.add(CANCELS + 1);
        let mut is_answered = false;
        while !is_answered {
            let turn =
                link.turn(|event| is_answered |= matches!(event, Event::End(id) if id == last));
            turn.await.inspect_err(|_| _ = run.counts.faults.add(1))?;
        }
        io::Result::Ok(())
    });
}

fn json_head(run: &Run) -> Vec<u8> {
    let length = field("content-length", &BODY_SIZE.to_string());
    [request_head(POST, run.path()), field("content-type", "application/json"), length].concat()
}

fn body(text: String, is_whole: bool) -> Body {
    Body { bytes: text.into(), frame_size: LARGEST_FRAME, is_whole }
}

async fn open(run: &Run, source: Source) -> io::Result<Link> {
    let mut link = Link::new(run.connect(source).await?, PREFACE);
    link.open_window();
    while link.max_streams.is_none() {
        link.turn(drop).await?;
    }
    Ok(link)
}

impl Streams {
    fn start(self, connections: u32) {
        let streams = &*Box::leak(Box::new(self));
        let (count, every) = (streams.run.scaled(connections), streams.round.max(SECOND));
        keep_going(count, every, |number| streams.connection(number));
    }

    /// It goes on with a body that has been refused, until the gateway resets the stream.
    async fn connection(&self, number: u32) -> io::Result<()> {
        let source = match self.senders {
            Senders::OneAddress => self.run.client(0),
            Senders::OneForEachConnection => self.run.client(number),
            Senders::Proxy => PROXY,
        };
        let mut link = open(self.run, source).await?;
        let is_whole = self.body.as_ref().is_none_or(|body| body.is_whole);
        // Whether each open stream has had its answer.
        let (mut streams, mut ids) = (BTreeMap::<u32, bool>::new(), (1..).step_by(2));
        let mut due = Instant::now();
        loop {
            streams.retain(|id, is_answered| !(*is_answered && is_whole) || link.is_sending(*id));
            let room = link.max_streams.unwrap_or(0).min(STREAMS).saturating_sub(streams.len());
            for id in ids.by_ref().take(room.min(self.each_round)) {
                self.send(&mut link, id);
                streams.insert(id, false);
            }
            due = (due + self.round).max(Instant::now() + self.round / 10);
            link.run_until(due, |event| match event {
                Event::End(id) => {
                    _ = streams.entry(id).and_modify(|is_answered| *is_answered = true)
                }
                Event::Reset(id) => _ = streams.remove(&id),
                Event::Head(..) => {}
            })
            .await?;
        }
    }

    fn send(&self, link: &mut Link, id: u32) {
        let number = self.run.counts.sent.add(1);
        let mut head = self.head.clone();
        if self.senders == Senders::Proxy {
            // 198.18.0.0/15 is set aside for benchmarks.
            let client = Ipv4Addr::new(198, 18, 0, 0).to_bits() + (number % (1 << 17)) as u32;
            head.extend(field("x-forwarded-for", &Ipv4Addr::from_bits(client).to_string()));
        }
        link.send_head(id, &head, self.body.is_none());
        if let Some(body) = &self.body {
            link.send_body(id, body.clone());
        }
    }
}
