//! Sends an admitted request to its upstream, and makes the response fit for the client.

use std::borrow::Cow;
use std::rc::Rc;

use http_body_util::BodyExt;

use super::context::Inputs;
use super::reason::Reason;
use super::{EarlyHints, forwarding, redirects};
use crate::gateway::upstream::{Occupancy, Owner, SendProgress, UpstreamBody, UpstreamPermit};
use crate::http::RequestBody;
use crate::http::response::{Fields, Response};
use crate::policy::Target;

/// The buffers of a connection to an upstream, while its response is awaited.
const UPSTREAM_BYTES: usize = 8 * 1024;
/// A model's answer up to this size is read before its head is sent, which can then tell its cost.
const SHORT_ANSWER: u64 = 64 * 1024;

pub(super) async fn forward<'a>(
    target: &Target<'_, '_>,
    path: Cow<'_, str>,
    upload: &mut RequestBody,
    (Inputs { downstream, account, state, trace, .. }, upstream): (&'a Inputs, usize),
    (slot, occupancy, progress): (Option<&Rc<UpstreamPermit>>, &mut Occupancy<'a>, &SendProgress),
    hints: Option<&EarlyHints>,
) -> Result<Response<UpstreamBody>, Reason> {
    let (route, client) = (target.route, &state.clients[upstream]);
    *occupancy = client.upstream.shares.occupy(account.client(), downstream.is_http2)?;
    let pass_hint = hints.map(|hints| {
        |mut hint: Fields| {
            route.response_headers.dropped.iter().for_each(|name| hint.remove(&[name.as_str()]));
            hints.push(hint);
        }
    });
    let mut request = forwarding::outbound(target, path, upload.is_empty(), trace.as_ref());
    (request.slot, request.progress) = (slot, Some(progress));
    (request.client, request.buffered) = (account.client(), account.buffer(UPSTREAM_BYTES));
    request.owner = Some(Owner { bindings: &downstream.bindings, client: target.request.client });
    request.on_hint = pass_hint.as_ref().map(|pass| pass as _);
    upload.filter_trailers(|| Box::new(forwarding::trailer_filter(target)));

    let mut response = client.send(&request, upload).await?;
    occupancy.note_answered();
    if response.fields.may_have_url() {
        redirects::rewrite(&mut response.fields, target, &request, &client.upstream);
    }
    if let UpstreamBody::Streaming(body) = &mut response.body {
        let (settings, server) = (&client.upstream.settings, &state.snapshot.server);
        let is_stream = request.has_streams(&response.fields);
        body.set_timeout(settings.longest_silence(is_stream, server.body_timeout));
        body.drop_trailers(&route.response_headers.dropped);
        if is_stream {
            downstream.probe_when_silent();
        } else if target.prompt().is_some()
            && let Some(length @ ..=SHORT_ANSWER) = response.fields.length()
        {
            let _buffered = account.buffer(length as usize);
            let whole = Box::pin(std::mem::take(&mut response.body).collect()).await?;
            response.body = UpstreamBody::Whole(whole.to_bytes());
        }
    }
    Ok(response)
}
