//! What a call to an auth service comes to.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::throttle::Throttled;
use crate::gateway::upstream::UpstreamBody;
use crate::http::response::{Fields, Response};
use crate::policy::{Approval, AuthService};

const LONGEST_NAME: usize = 256;

#[derive(Clone)]
pub(super) enum Answer {
    Approved(Arc<Approval>),
    Refused(Arc<Reply>),
    Failed,
    /// No call was made.
    Throttled(Throttled),
}

/// A 3xx or 4xx, for the client.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Answer {
    /// `body` is `None` if it was too long or cut short. The error says what is wrong with it.
    pub(super) fn read(
        Response { status, mut fields, body }: Response<Option<Bytes>>,
        settings: &AuthService,
    ) -> Result<Self, String> {
        if status.is_success() {
            return Ok(Self::Approved(Arc::new(approval(&fields, settings)?)));
        }
        if !status.is_redirection() && !status.is_client_error() {
            return Err(format!("it answers {status}"));
        }
        fields.unstate_length();
        if body.is_none() {
            fields.remove(&[CONTENT_TYPE.as_str(), CONTENT_ENCODING.as_str()]);
        }
        let (headers, body) = (fields.into_map(), body.unwrap_or_default());
        Ok(Self::Refused(Arc::new(Reply { status, headers, body })))
    }

    /// What holds for another request with the same key. A cookie is for one client, and a
    /// redirect leads back to one URL.
    pub(super) fn for_another(self) -> Option<Self> {
        match self {
            Self::Approved(approval) => Some(Self::Approved(without_cookies(approval))),
            Self::Refused(reply) => {
                let is_own =
                    reply.status.is_redirection() || reply.headers.contains_key(SET_COOKIE);
                (!is_own).then_some(Self::Refused(reply))
            }
            Self::Failed => Some(Self::Failed),
            Self::Throttled(_) => None,
        }
    }
}

pub(super) fn without_cookies(approval: Arc<Approval>) -> Arc<Approval> {
    if approval.cookies.is_empty() {
        return approval;
    }
    Arc::new(Approval { cookies: Vec::new(), ..Approval::clone(&approval) })
}

fn approval(fields: &Fields, settings: &AuthService) -> Result<Approval, String> {
    // Copies, since a value may be a slice of a connection's buffer.
    let values = |name: &HeaderName| -> Vec<_> {
        let lines = fields.get_all(name.as_str()).filter(|line| !line.is_empty());
        lines.filter_map(|line| HeaderValue::from_bytes(line).ok()).collect()
    };
    let copies = settings.copy_headers.iter().flat_map(|(name, in_answer)| {
        values(in_answer).into_iter().map(|value| (name.clone(), value))
    });
    Ok(Approval {
        consumer: name_in(fields, &settings.consumer_header)?,
        plan: name_in(fields, &settings.plan_header)?,
        headers: copies.collect(),
        cookies: values(&SET_COOKIE),
    })
}

/// A name that had to be picked, cut or mended could be another customer's.
fn name_in(fields: &Fields, header: &HeaderName) -> Result<Option<Box<str>>, String> {
    let mut lines = fields.get_all(header.as_str()).map(<[u8]>::trim_ascii);
    let name = lines.next().unwrap_or_default();
    if lines.any(|other| other != name) {
        return Err(format!("it gives `{header}` twice, with different values"));
    }
    match str::from_utf8(name) {
        Ok("") => Ok(None),
        Ok(name) if name.len() <= LONGEST_NAME => Ok(Some(name.into())),
        _ => Err(format!("its `{header}` is not UTF-8 text of up to {LONGEST_NAME} bytes")),
    }
}

impl Reply {
    pub(super) fn response(&self) -> Response<UpstreamBody> {
        let mut response = Response::new(self.status, UpstreamBody::Whole(self.body.clone()));
        for (name, value) in &self.headers {
            response.fields.push(name.clone(), value.clone());
        }
        response
    }
}
