//! `/api/v1/usage`. A report is read on another thread, and sent as it is read.

use std::io::{self, ErrorKind, Write};

use bytes::Bytes;
use http::StatusCode;
use http::header::RETRY_AFTER;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tracing::{error, info};

use super::answer::{self, Outcome, Problem};
use super::input::Fields;
use crate::gateway::proxy::Snapshot;
use crate::gateway::store::usage::{Format, Ledger, Query};

/// Each has a thread and a cache of its own.
static REPORTS: Semaphore = Semaphore::const_new(8);
const CHUNKS_AHEAD: usize = 4;

fn ledger(snapshot: &Snapshot) -> Result<&Ledger, Problem> {
    let missing = || Problem::not_found("path", "no usage is kept; add `[usage]` with `file`");
    snapshot.meters.ledger.as_deref().ok_or_else(missing)
}

fn unavailable(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
}

pub(super) async fn report(fields: &Fields, snapshot: &Snapshot) -> Outcome {
    let ledger = ledger(snapshot)?;
    fields.allow(&[&Query::FIELDS[..], &["partial"]].concat())?;
    let query = Query::parse(|name| fields.text(name))
        .map_err(|(name, wanted)| Problem::bad(name, format!("`{name}` must be {wanted}")))?;
    let is_true = |value: &Value| value.as_str()?.trim().to_ascii_lowercase().parse::<bool>().ok();
    let asked_partial = fields.optional("partial", "`true` or `false`", is_true)?;
    // CSV has no place to say that it is partial.
    let (media_type, takes_partial) = match query.format {
        Format::Json => ("application/json", asked_partial.unwrap_or(true)),
        Format::Csv => ("text/csv; charset=utf-8", asked_partial.unwrap_or(false)),
    };
    let busy = |_| unavailable("too many reports are being made").with_header(RETRY_AFTER, "1");
    let permit = REPORTS.try_acquire().map_err(busy)?;
    let report = ledger.report(query).await.map_err(unavailable)?;
    if !report.gaps.is_empty() && !takes_partial {
        let status = StatusCode::SERVICE_UNAVAILABLE;
        let detail = "the report would be partial; add `partial=true` to have it anyway";
        let body =
            json!({ "error": status.canonical_reason(), "detail": detail, "missing": report.gaps });
        return Ok(answer::json(status, &body));
    }

    let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
    spawn_blocking(move || {
        let written = report.write(&mut Chunks(&sender));
        drop((report, permit));
        match written {
            Ok(()) => drop(sender.blocking_send(None)),
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => {}
            Err(cause) => error!("a usage report is cut short: {cause}"),
        }
    });
    // A report that stops before its end must not look whole.
    let frames = futures_util::stream::poll_fn(move |context| {
        chunks.poll_recv(context).map(|message| match message {
            Some(chunk) => chunk.map(|data| Ok(Frame::data(data))),
            None => Some(Err(io::Error::other("the report is cut short"))),
        })
    });
    Ok(answer::with_body(StatusCode::OK, media_type, StreamBody::new(frames).boxed_unsync()))
}

/// `None` ends the report.
struct Chunks<'a>(&'a mpsc::Sender<Option<Bytes>>);

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Some(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) async fn dismiss(id: &str, snapshot: &Snapshot) -> Outcome {
    let unknown = || Problem::not_found("id", "the ledger knows no other gateway with this id");
    let (ledger, id) = (ledger(snapshot)?, id.parse().map_err(|_| unknown())?);
    if !ledger.dismiss(id).await.map_err(unavailable)? {
        return Err(unknown());
    }
    info!("admin: usage reports no longer wait for gateway {id}");
    answer::ok(&json!({ "gateway": id.to_string(), "dismissed": true }))
}

pub(super) fn status(ledger: &Ledger) -> Value {
    let health = ledger.health();
    json!({
        "gateway": ledger.id.to_string(),
        "write_delay_seconds": health.written_at.elapsed().as_secs(),
        "send_delay_seconds": health.sent_at.map(|at| at.elapsed().as_secs()),
        "unwritten_requests": health.unwritten_requests,
        "missing_gateways": health.missing_gateways,
    })
}
