//! The headers that a route and its auth service put on a response.

use http::StatusCode;
use http::header::SET_COOKIE;

use crate::http::response::Fields;
use crate::policy::{Escape, HeaderEdits, Target};

pub(super) fn add(target: &Target, status: StatusCode, fields: &mut Fields) {
    let route = target.route;
    // Also on a refusal, since the service may have ended the session that these replace.
    for cookie in target.request.approval().iter().flat_map(|approval| &approval.cookies) {
        fields.push(SET_COOKIE, cookie.clone());
    }
    if let Some(cors) = &route.cors {
        cors.apply(&target.request.head.headers, target.is_preflight, fields);
    }
    if status.as_u16() < 400 {
        apply(&route.success_headers, target, fields);
    }
    apply(&route.response_headers, target, fields);
}

fn apply(edits: &HeaderEdits, target: &Target, fields: &mut Fields) {
    for name in &edits.dropped {
        fields.remove(&[name.as_str()]);
    }
    for (name, template) in &edits.added {
        let value =
            Some(template.render(target.scope(), Escape::Line)).filter(|text| !text.is_empty());
        if let Some(value) = value.and_then(|text| text.try_into().ok()) {
            fields.append(name.as_str(), &value);
        }
    }
}
