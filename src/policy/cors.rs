//! Cross-origin access for browsers.

use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, request::Parts};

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

    /// Replaces the upstream's own verdict with the route's.
    pub(crate) fn apply(&self, request: &HeaderMap, is_preflight: bool, response: &mut HeaderMap) {
        response.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
        response.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
        response.append(header::VARY, HeaderValue::from_static("Origin"));
        let Some(origin) = self.allowed_origin(request) else { return };
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.credentials {
            let allowed = HeaderValue::from_static("true");
            response.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, allowed);
        }
        if !is_preflight {
            response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, self.expose.clone());
            return;
        }
        let methods = self.methods.as_ref().or(request.get(header::ACCESS_CONTROL_REQUEST_METHOD));
        let headers = self.headers.as_ref().or(request.get(header::ACCESS_CONTROL_REQUEST_HEADERS));
        for (name, value) in [
            (header::ACCESS_CONTROL_ALLOW_METHODS, methods),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, headers),
            (header::ACCESS_CONTROL_MAX_AGE, Some(&self.max_age)),
        ] {
            response.extend(value.map(|value| (name, value.clone())));
        }
    }
}
