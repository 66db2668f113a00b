//! Which of a request's headers go to the upstream, and which are added.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Version;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use tracing::warn;

use crate::gateway::telemetry::Trace;
use crate::gateway::upstream::Outbound;
use crate::http::{is_hop_by_hop, named_by_connection, tokens};
use crate::policy::{Approval, ConnectionInfo, Escape, Request, Target, Trust, is_same_name};

static ACCEPT_ENCODING: HeaderName = header::ACCEPT_ENCODING;
static COOKIE: HeaderName = header::COOKIE;
static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// Each is compared with each that the upstream takes up.
const MAX_UPGRADE_OFFERS: usize = 8;

type Fields<'a> = Vec<(&'a HeaderName, Cow<'a, [u8]>)>;

fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|line| tokens(line.as_bytes()))
}

pub(super) fn outbound<'a>(
    target: &'a Target,
    path: Cow<'a, str>,
    is_bodiless: bool,
    trace: Option<&'a Trace>,
) -> Outbound<'a> {
    let (request, edits) = (&target.request, &target.route.request_headers);
    let headers = &request.head.headers;
    let mut outbound = Outbound {
        method: &request.head.method,
        client_host: request.authority,
        fields: Vec::with_capacity(headers.len() + 4 + edits.added.len()),
        ..Outbound::new(path)
    };
    let mut has_connection = false;
    for (name, value) in headers {
        match name.as_str() {
            // The gateway answers `Expect` itself, once the request has passed its limits.
            "host" | "expect" | "http2-settings" => {}
            "content-length" => outbound.states_length = true,
            "connection" => has_connection = true,
            "te" => {
                let mut codings = tokens(value.as_bytes());
                outbound.takes_trailers |=
                    codings.any(|coding| coding.eq_ignore_ascii_case(b"trailers"));
            }
            "x-forwarded-for" if value.is_empty() => {}
            _ if is_hop_by_hop(name)
                || !target.policy.header_guard.passes(name, request.via_trusted_proxy) => {}
            _ => push_joining(&mut outbound.fields, name, value.as_bytes()),
        }
    }
    if has_connection {
        let options = || items(headers, header::CONNECTION);
        let named = named_by_connection(headers.keys().map(HeaderName::as_str), options());
        // Without its type, the upstream could read the body otherwise than the limits did.
        outbound.fields.retain(|(name, _)| {
            named.binary_search_by(|it| it.as_str().cmp(name.as_str())).is_err()
                || *name == header::CONTENT_TYPE
        });
        if is_bodiless && options().any(|option| option.eq_ignore_ascii_case(b"upgrade")) {
            outbound.upgrade = upgrade(request.head);
        }
    }
    add_forwarding(&mut outbound.fields, request);
    if let Some((_, line)) = outbound.fields.iter_mut().find(|(name, _)| *name == COOKIE)
        && let Some(rest) =
            request.identity_in_use().and_then(|it| it.without_unused_credentials(line))
    {
        *line = rest.into();
    }
    if let Some(approval) = request.approval() {
        add_approved(&mut outbound.fields, target, approval);
    }
    if let Some(trace) = trace {
        trace.pass_on(&mut outbound.fields);
    }

    if !edits.dropped.is_empty() {
        outbound.fields.retain(|(name, _)| {
            !edits.dropped.iter().any(|gone| is_same_name(name.as_str(), gone.as_str()))
        });
    }
    for (name, template) in &edits.added {
        match template.render(target.scope(), Escape::Line) {
            value if value.is_empty() => {}
            value if name == header::HOST => outbound.fixed_host = Some(value),
            value => outbound.fields.push((name, value.into_bytes().into())),
        }
    }
    if target.prompt().is_some() {
        // The usage is read from the response.
        outbound.fields.retain(|(name, _)| *name != ACCEPT_ENCODING);
        outbound.fields.push((&ACCEPT_ENCODING, b"identity".into()));
    }
    outbound
}

/// The client's copies go even where the service has set none. The guard lets some through, as they
/// may be credentials.
fn add_approved<'a>(fields: &mut Fields<'a>, target: &Target, approval: &'a Approval) {
    for (copied, _) in target.auth_services().flat_map(|id| &target.policy.auth[id].copy_headers) {
        fields.retain(|(name, _)| !is_same_name(name.as_str(), copied.as_str()));
    }
    fields.extend(approval.headers.iter().map(|(name, value)| (name, value.as_bytes().into())));
}

/// Some servers merge trailers into the head, where they would undo what the gateway did there.
pub(super) fn trailer_filter(target: &Target) -> impl Fn(&HeaderName) -> bool + use<> {
    let guard = target.policy.header_guard.clone();
    let edited = target.route.request_headers.dropped.clone();
    move |name| {
        guard.passes_as_trailer(name)
            && !edited.iter().any(|gone| is_same_name(name.as_str(), gone.as_str()))
    }
}

/// HTTP/2 splits cookies over many lines, and HTTP/1 allows only one.
fn push_joining<'a>(fields: &mut Fields<'a>, name: &'a HeaderName, value: &'a [u8]) {
    let separator: &[u8] = if name == COOKIE { b"; " } else { b", " };
    match fields.last_mut() {
        Some((last, joined)) if *last == name && (name == COOKIE || name == X_FORWARDED_FOR) => {
            joined.to_mut().extend(separator.iter().chain(value));
        }
        _ => fields.push((name, value.into())),
    }
}

fn add_forwarding<'a>(fields: &mut Fields<'a>, request: &'a Request) {
    let peer = request.peer.text.as_bytes();
    let position = |fields: &Fields, wanted: &HeaderName| {
        request.via_trusted_proxy.then(|| fields.iter().position(|(name, _)| *name == wanted))?
    };
    match position(fields, &X_FORWARDED_FOR) {
        Some(hops) => fields[hops].1.to_mut().extend(b", ".iter().chain(peer)),
        None => fields.push((&X_FORWARDED_FOR, peer.into())),
    }
    for (name, value) in
        [(&X_FORWARDED_PROTO, request.scheme.name()), (&X_FORWARDED_HOST, request.authority)]
    {
        if position(fields, name).is_none() && !value.is_empty() {
            fields.push((name, value.as_bytes().into()));
        }
    }
}

/// A tunnel that carried HTTP itself would carry requests past every route and limit.
fn upgrade(head: &Parts) -> Option<&HeaderValue> {
    let carries_http = |protocol: &[u8]| {
        let name = protocol.split(|byte| *byte == b'/').next().unwrap_or_default();
        [&b"h2c"[..], b"h2", b"http", b"tls"].iter().any(|known| name.eq_ignore_ascii_case(known))
    };
    let protocols =
        head.headers.get(header::UPGRADE).filter(|_| head.version == Version::HTTP_11)?;
    let offers = || tokens(protocols.as_bytes());
    (offers().nth(MAX_UPGRADE_OFFERS).is_none() && !offers().any(carries_http)).then_some(protocols)
}

/// Says once what to set, since all the clients behind such a proxy share its counts.
pub(super) fn warn_of_unlisted_proxy(head: &Parts, peer: &ConnectionInfo, trust: &Trust) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let is_private = match peer.address {
        // The last is the shared address space, which some clouds and clusters use.
        IpAddr::V4(it) => it.is_private() || it.is_loopback() || it.to_bits() >> 22 == 0x191,
        IpAddr::V6(it) => it.is_unique_local() || it.is_loopback(),
    };
    if !is_private || trust.proxies.contains(peer.address) || HAS_WARNED.load(Relaxed) {
        return;
    }
    let naming = [trust.header.as_str(), "x-forwarded-for", "forwarded", "x-real-ip"];
    if let Some(name) = naming.into_iter().find(|name| head.headers.contains_key(*name))
        && !HAS_WARNED.swap(true, Relaxed)
    {
        let address = peer.address;
        let also = if name == trust.header {
            String::new()
        } else {
            format!(" and `client_ip_header = \"{name}\"`")
        };
        warn!(
            "{address} sends {name} but is not a trusted proxy, so all its clients count as one; \
             if it is your proxy, set `trusted_proxies = [\"{address}\"]`{also} under `[server]`"
        );
    }
}
