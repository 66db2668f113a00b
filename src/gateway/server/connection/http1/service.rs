//! Takes a request from hyper to the proxy, and its response back.

use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use http::{HeaderMap, Request, StatusCode, Version, header};
use http_body::Body;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;

use super::body::{IncomingBody, OutgoingBody};
use super::session::{Exchange, Session};
use crate::gateway::proxy::{self, RequestGuard, ResponseBody};
use crate::http::response::Response;
use crate::http::tokens;

pub(super) fn serve(
    request: Request<Incoming>,
    session: &Rc<Session>,
) -> impl Future<Output = Result<http::Response<OutgoingBody>, Infallible>> + use<> {
    let exchange = Exchange::begin(session);
    async move {
        let session = &exchange.0;
        wait_for_turn(session).await;
        let (version, takes_trailers) = (request.version(), takes_trailers(request.headers()));
        let mut response = begin(request, session).await;
        session.upgraded.set(response.body.take_tunnel().map(Box::new));
        Ok(for_hyper(response, version, takes_trailers, exchange))
    }
}

fn begin(
    request: Request<Incoming>,
    session: &Rc<Session>,
) -> impl Future<Output = Response<ResponseBody>> {
    let (mut head, body) = request.into_parts();
    let (guard, state) = (RequestGuard::begin(&session.downstream, &head), session.worker.state());
    session.is_body_unread.set(!body.is_end_stream());
    session.transport.expect_chunks(body.size_hint().exact().is_none());
    let body = match check_framing(&head.headers, &body) {
        Ok(()) => IncomingBody::boxed(body, session),
        Err(detail) => {
            session.is_closing.set(true);
            head = proxy::unreadable_head(StatusCode::BAD_REQUEST, detail);
            None
        }
    };
    proxy::serve(head, body, guard, None, state)
}

/// hyper goes straight on to a pipelined request. That must wait while the connection rests, and
/// while another task still forwards the last one's body; that task wakes this one at its end.
fn wait_for_turn(session: &Session) -> impl Future<Output = ()> {
    poll_fn(|_| {
        let is_resting = session.downstream.rests_until.get().is_some();
        session.is_yielding.set(is_resting);
        if is_resting || session.downstream.is_busy() { Poll::Pending } else { Poll::Ready(()) }
    })
}

/// Refuses the framing that hyper takes but an upstream could read otherwise.
fn check_framing(headers: &HeaderMap, body: &Incoming) -> Result<(), &'static str> {
    if let Some(length) = body.size_hint().exact() {
        return i64::try_from(length).map(drop).map_err(|_| "Content-Length is too large");
    }
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    match (codings.next(), codings.next()) {
        (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(()),
        _ => Err("the only Transfer-Encoding supported is chunked"),
    }
}

fn takes_trailers(headers: &HeaderMap) -> bool {
    let mut listed = headers.get_all(header::TE).iter().flat_map(|value| tokens(value.as_bytes()));
    listed.any(|token| token.eq_ignore_ascii_case(b"trailers"))
}

fn for_hyper(
    response: Response<ResponseBody>,
    version: Version,
    takes_trailers: bool,
    exchange: Exchange,
) -> http::Response<OutgoingBody> {
    let Response { status, mut fields, body } = response;
    let length = fields.length().or_else(|| body.size_hint().exact());
    let is_chunked = length.is_none() && version == Version::HTTP_11;
    let ends_by_close = length.is_none() && !is_chunked;
    let Session { is_closing, downstream, worker, .. } = &*exchange.0;
    let is_last = is_closing.get() || downstream.is_outdated.get() || worker.drain.get().is_some();
    let closes = body.closes || ends_by_close || is_last;
    if closes && status != StatusCode::SWITCHING_PROTOCOLS {
        fields.append_static("connection", "close");
    }
    if !body.is_end_stream() {
        // hyper states the length of a body that it sends, at less cost.
        fields.unstate_length();
    }
    let body = OutgoingBody::new(body, length, is_chunked && takes_trailers, exchange);
    let mut response = http::Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, fields.into_map());
    if closes {
        // Or hyper would add `keep-alive` for an HTTP/1.0 client that asked for it.
        *response.version_mut() = version;
    }
    if status.canonical_reason().is_none() {
        // Or hyper would send `<none>`.
        response.extensions_mut().insert(ReasonPhrase::from_static(b""));
    }
    response
}
