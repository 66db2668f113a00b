//! Sends an admitted request to its upstream, and makes the response fit for the client.

use std::borrow::Cow;
use std::rc::Rc;

use super::context::Inputs;
use super::reason::Reason;
use super::{EarlyHints, forwarding, redirects};
use crate::gateway::upstream::{Owner, UpstreamBody, UpstreamPermit};
use crate::http::RequestBody;
use crate::http::response::{Fields, Response};
use crate::policy::Target;

pub(super) async fn forward(
    target: &Target<'_, '_>,
    path: Cow<'_, str>,
    upload: &mut RequestBody,
    (Inputs { downstream, state, .. }, upstream): (&Inputs, usize),
    slot: Option<&Rc<UpstreamPermit>>,
    hints: Option<&EarlyHints>,
) -> Result<Response<UpstreamBody>, Reason> {
    let (route, client) = (target.route, &state.clients[upstream]);
    let pass_hint = hints.map(|hints| {
        |mut hint: Fields| {
            route.response_headers.dropped.iter().for_each(|name| hint.remove(&[name.as_str()]));
            hints.push(hint);
        }
    });
    let mut request = forwarding::outbound(target, path, upload.is_empty());
    request.slot = slot;
    request.owner = Some(Owner { bindings: &downstream.bindings, client: target.request.client });
    request.on_hint = pass_hint.as_ref().map(|pass| pass as _);
    upload.filter_trailers(|| Box::new(forwarding::trailer_filter(target)));

    let mut response = client.send(&request, upload).await?;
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
        }
    }
    Ok(response)
}
