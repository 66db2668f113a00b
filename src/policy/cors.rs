//! Cross-origin access for browsers.

use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, request::Parts};

use crate::http::response::Fields;

#[derive(Clone)]
pub(crate) struct Cors {
    /// In lower case. One may be `*`, or have a `*` for any subdomain.
    pub(crate) origins: Vec<String>,
    /// Without a list, whatever the browser asks for is allowed.
    pub(crate) methods: Option<HeaderValue>,
    pub(crate) headers: Option<HeaderValue>,
    pub(crate) expose: HeaderValue,
    pub(crate) credentials: bool,
    pub(crate) max_age: HeaderValue,
}

/// The method that a preflight asks about, if the request is one.
pub(super) fn announced_method(head: &Parts) -> Option<Method> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(header::ORIGIN) {
        return None;
    }
    Method::from_bytes(head.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

impl Cors {
    fn allowed_origin(&self, request: &HeaderMap) -> Option<HeaderValue> {
        if self.origins.iter().any(|allowed| allowed == "*") {
            return Some(HeaderValue::from_static("*"));
        }
        let sent = request.get(header::ORIGIN)?;
        let origin = sent.to_str().ok()?.to_ascii_lowercase();
        let matches = |allowed: &String| match allowed.split_once('*') {
            Some((scheme, domain)) => origin.starts_with(scheme) && origin.ends_with(domain),
            None => origin == *allowed,
        };
        self.origins.iter().any(matches).then(|| sent.clone())
    }

    /// A page must also be able to read why a gRPC-Web call failed, or why it got a 401.
    fn exposed(&self, response: &Fields) -> HeaderValue {
        let more = match response.get("grpc-status") {
            Some(_) => {
                ", grpc-status, grpc-message, grpc-status-details-bin, grpc-retry-pushback-ms"
            }
            None if response.get("www-authenticate").is_some() => ", WWW-Authenticate",
            None => return self.expose.clone(),
        };
        let all = [self.expose.as_bytes(), more.as_bytes()].concat();
        all.try_into().unwrap_or_else(|_| self.expose.clone())
    }

    /// Replaces the upstream's own verdict with the route's.
    pub(crate) fn apply(&self, request: &HeaderMap, is_preflight: bool, response: &mut Fields) {
        response.remove(&["access-control-allow-origin", "access-control-allow-credentials"]);
        response.append_static("vary", "Origin");
        let Some(origin) = self.allowed_origin(request) else { return };

        response.append("access-control-allow-origin", &origin);
        if self.credentials {
            response.append_static("access-control-allow-credentials", "true");
        }
        if !is_preflight {
            return response.append("access-control-expose-headers", &self.exposed(response));
        }
        let methods = self.methods.as_ref().or(request.get(header::ACCESS_CONTROL_REQUEST_METHOD));
        let headers = self.headers.as_ref().or(request.get(header::ACCESS_CONTROL_REQUEST_HEADERS));
        for (name, value) in [
            ("access-control-allow-methods", methods),
            ("access-control-allow-headers", headers),
            ("access-control-max-age", Some(&self.max_age)),
        ] {
            value.into_iter().for_each(|value| response.append(name, value));
        }
    }
}
