//! Both ends of a request on a listener that only decides: another proxy's question, and its answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};
use tracing::warn;

use super::answers;
use super::reason::{Reason, unreadable_head};
use crate::gateway::clock;
use crate::gateway::upstream::UpstreamBody;
use crate::http::response::Response;
use crate::limit::SECOND;
use crate::policy::{BadQuestion, ConnectionInfo, Dialect, Target, Trust};

/// nginx reads a response's head into a buffer of 4 KiB.
const LONGEST_BODY_IN_A_HEADER: usize = 2 * 1024;

/// Puts the request that is asked about in the place of the question.
pub(super) fn read_question(head: &mut Parts, peer: &ConnectionInfo, trust: &Trust) {
    let Some(dialect) = peer.dialect else { return };
    let (status, detail) = match trust.proxies.contains(peer.address) {
        false => (StatusCode::FORBIDDEN, warn_of(peer, "only trusted_proxies are answered")),
        true if head.extensions.get::<Reason>().is_some() => return,
        true => match dialect.read(head, &trust.header) {
            Ok(()) => return,
            Err(BadQuestion::Malformed(detail)) => (StatusCode::BAD_REQUEST, detail),
            Err(BadQuestion::Incomplete(detail)) => {
                (StatusCode::BAD_REQUEST, warn_of(peer, detail))
            }
        },
    };
    *head = unreadable_head(status, detail);
}

/// The operator may never see the response, which goes to the proxy. So this is logged, once a minute.
fn warn_of(peer: &ConnectionInfo, detail: &'static str) -> &'static str {
    static MINUTE: AtomicU64 = AtomicU64::new(0);
    let minute = clock::now() / (60 * SECOND);
    if MINUTE.swap(minute, Relaxed) != minute {
        warn!("{} asks for decisions and gets none: {detail}", peer.address);
    }
    detail
}

/// With the auth service's headers, for the proxy to send on.
pub(super) fn admit(target: &Target) -> Result<Response<UpstreamBody>, Reason> {
    // This connection is older than its listener's `decide`.
    target.request.peer.dialect.ok_or(Reason::OutdatedConnection)?;
    let mut response = answers::empty(StatusCode::OK);
    for (name, value) in target.request.approval().iter().flat_map(|approval| &approval.headers) {
        response.fields.push(name.clone(), value.clone());
    }
    Ok(response)
}

/// `auth_request` turns any other refusal into a 500, and closes a connection that brings a body.
pub(super) fn translate(response: &mut Response<UpstreamBody>, dialect: Option<Dialect>) {
    if dialect != Some(Dialect::Nginx) || response.status.is_success() {
        return;
    }
    let status = std::mem::replace(&mut response.status, StatusCode::FORBIDDEN).as_u16();
    let fields = &mut response.fields;
    fields.push_number(const { HeaderName::from_static("x-sluicegate-status") }, status.into());
    fields.unstate_length();
    if let UpstreamBody::Whole(body) = std::mem::take(&mut response.body)
        && (1..=LONGEST_BODY_IN_A_HEADER).contains(&body.len())
    {
        let in_one_line = || {
            let line = body.iter().map(|byte| if byte.is_ascii_control() { b' ' } else { *byte });
            HeaderValue::try_from(line.collect::<Vec<_>>())
        };
        if let Ok(value) = HeaderValue::from_maybe_shared(body.clone()).or_else(|_| in_one_line()) {
            fields.push(const { HeaderName::from_static("x-sluicegate-body") }, value);
        }
    }
}
