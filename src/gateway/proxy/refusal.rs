//! The response that a refused request gets.

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, StatusCode, Version};

use super::answers;
use super::reason::Reason;
use super::waiting_page::{self, Retry};
use crate::gateway::upstream::{Failure, UpstreamBody};
use crate::http::BodyError;
use crate::http::response::Response;
use crate::limit::{Denial, Kind, Unit};
use crate::policy::llm::Api;
use crate::policy::{Attribute, ConnectionInfo, Policy, Target};

/// In seconds. OpenAI's SDK waits no longer, and Anthropic's would sleep until next month.
const LONGEST_SDK_WAIT: u64 = 120;

pub(super) struct Refusal {
    pub(super) reason: Reason,
    /// It goes out in place of the gateway's own words, whether a route or a service made it.
    response: Option<Box<Response<UpstreamBody>>>,
}

impl<T: Into<Reason>> From<T> for Refusal {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), response: None }
    }
}

impl Refusal {
    pub(super) fn with(reason: Reason, response: Response<UpstreamBody>) -> Self {
        Self { reason, response: Some(Box::new(response)) }
    }

    /// A route's own 403 or 404 turns a client away as the gateway's does.
    pub(super) fn if_closed(
        response: Response<UpstreamBody>,
    ) -> Result<Response<UpstreamBody>, Self> {
        let reason = match response.status {
            StatusCode::FORBIDDEN => Reason::Forbidden,
            StatusCode::NOT_FOUND => Reason::NoRoute,
            _ => return Ok(response),
        };
        Err(Self::with(reason, response))
    }

    pub(super) fn into_response(
        self,
        head: &Parts,
        peer: &ConnectionInfo,
        policy: &Policy,
        target: Option<&Target>,
    ) -> Response<UpstreamBody> {
        // gRPC's refusal is a 200, which a proxy that asks for a decision would take for a yes.
        let grpc = grpc_type(head).filter(|_| peer.dialect.is_none());
        let mut response = match (self.response, target) {
            (Some(response), _) => *response,
            (None, Some(target)) => self.reason.on_route(target, grpc),
            (None, None) => {
                self.reason.response(self.reason.status(policy), head, policy, None, grpc)
            }
        };
        if let Some(seconds) =
            self.reason.retry_after().filter(|_| target.is_some_and(|it| it.api().is_some()))
        {
            response.fields.append_number("retry-after-ms", seconds.saturating_mul(1000));
            if seconds > LONGEST_SDK_WAIT {
                response.fields.append_static("x-should-retry", "false");
            }
        }
        response
    }
}

impl Reason {
    /// The response, in the limit's own words if it has any.
    fn on_route(self, target: &Target, grpc: Option<&HeaderValue>) -> Response<UpstreamBody> {
        let (head, policy) = (target.request.head, target.policy);
        let status = match self {
            Self::OverLimit(Denial { id, .. }) => target.status_of(id),
            _ => self.status(policy),
        };
        if let Self::OverLimit(Denial { id, retry_after }) = self
            && let Some(body) = policy.limits[id].body.as_ref().filter(|_| grpc.is_none())
        {
            let mut response = answers::content(status, body, target, retry_after);
            response.fields.append_static("cache-control", "no-store");
            response.fields.push_number(header::RETRY_AFTER, retry_after);
            return response;
        }
        self.response(status, head, policy, target.api(), grpc)
    }

    fn response(
        self,
        status: StatusCode,
        head: &Parts,
        policy: &Policy,
        api: Option<Api>,
        grpc: Option<&HeaderValue>,
    ) -> Response<UpstreamBody> {
        let reason = status.canonical_reason().unwrap_or("Refused");
        let mut response = match (grpc, self.retry_after()) {
            (Some(media_type), _) => self.grpc(media_type, reason),
            (None, Some(seconds)) if waiting_page::is_wanted(head) => {
                answers::html(status, self.page(head, policy, seconds))
            }
            (None, _) => answers::json(
                status,
                match api {
                    Some(api) => self.json_of(api, status, reason, policy),
                    None => self.json(reason, policy),
                },
            ),
        };
        if let Some(seconds) = self.retry_after() {
            response.fields.push_number(header::RETRY_AFTER, seconds);
        }
        if let Self::MissingKey(id) = self {
            let parts = &policy.limits[id].key.parts;
            let by_token =
                |part: &Attribute| matches!(part, Attribute::Jwt(_) | Attribute::Consumer);
            let scheme = if policy.jwt.is_some() && parts.iter().any(by_token) {
                "Bearer"
            } else {
                "ApiKey"
            };
            response.fields.append_static("www-authenticate", scheme);
        }
        response
    }

    fn page(self, head: &Parts, policy: &Policy, seconds: u64) -> String {
        let limit = match self {
            Self::OverLimit(Denial { id, .. }) => Some(&policy.limits[id].limit),
            _ => None,
        };
        // Nobody knows when an outage ends, and each try would spend the reader's quota.
        let is_outage =
            matches!(self, Self::NoHealthyServer | Self::StoreUnavailable | Self::AuthUnavailable);
        let retry = match limit {
            _ if head.method != Method::GET && head.method != Method::HEAD => Retry::PersonWithForm,
            // Other tabs or clients may take the room first, so its own tries could earn a ban.
            Some(limit) if limit.ban.is_some() => Retry::Person,
            _ => Retry::Page,
        };
        let cause = match limit {
            Some(_) => "There have been too many requests.",
            None if is_outage => "This site is unavailable just now.",
            None => "This site is very busy just now.",
        };
        waiting_page::render(cause, retry, (!is_outage).then_some(seconds))
    }

    /// None of these texts comes from a request, and none holds a character that JSON escapes.
    fn json(self, reason: &str, policy: &Policy) -> String {
        let mut body = String::with_capacity(96);
        body.extend(["{\"error\":\"", reason, "\""]);
        if let Some(seconds) = self.retry_after() {
            body.extend([",\"retry_after\":", itoa::Buffer::new().format(seconds)]);
        }
        if let Self::OverLimit(Denial { id, .. }) | Self::MissingKey(id) = self {
            body.extend([",\"limit\":\"", &policy.limits[id].limit.name, "\""]);
        }
        if let Some(detail) = self.detail() {
            body.extend([",\"detail\":\"", detail, "\""]);
        }
        body + "}"
    }

    fn json_of(self, api: Api, status: StatusCode, reason: &str, policy: &Policy) -> String {
        let limit = self.outcome().1.map(|id| &policy.limits[id].limit);
        let cause = match (self, limit) {
            (Self::MissingKey(_), _) => ": the API key is missing or not valid".into(),
            (_, Some(limit)) => {
                let noun = match (limit.kind, limit.charging.unit) {
                    (Kind::Concurrency, _) => "requests in progress",
                    (_, Unit::LlmTokens) => "tokens",
                    (_, unit) => unit.name(),
                };
                format!(": the limit `{}` has no room for more {noun}", limit.name)
            }
            _ => self.detail().map(|detail| format!(": {detail}")).unwrap_or_default(),
        };
        let advice = self.retry_after().map(|seconds| format!(" Try again in {seconds}s."));
        let message = format!("{reason}{cause}.{}", advice.unwrap_or_default());
        let mut body = api.error(status, &message, self.retry_after());
        self.retry_after().inspect(|seconds| body["retry_after"] = (*seconds).into());
        limit.inspect(|limit| body["limit"] = limit.name.as_str().into());
        body.to_string()
    }

    fn detail(self) -> Option<&'static str> {
        match self {
            Self::Unreadable(_, detail) | Self::Malformed(detail) => Some(detail),
            Self::ClientCert(detail) => Some(detail),
            Self::OutdatedConnection => Some("connect again, so that the client can be verified"),
            Self::ClientLeft => Some("the client closed its side while it waited"),
            Self::OverBufferShare => Some("this client has too much in the gateway's memory"),
            Self::OverUpstreamShare => Some("the upstream has too many requests in progress"),
            Self::TooManyBadKeys { .. } => Some("too many keys from this address were refused"),
            Self::AuthBusy { .. } | Self::AuthUnavailable => Some("credentials cannot be checked"),
            _ => None,
        }
    }

    /// gRPC clients take any HTTP error for an outage, so the status goes where they look for it.
    fn grpc(self, media_type: &HeaderValue, reason: &'static str) -> Response<UpstreamBody> {
        let mut response = answers::empty(StatusCode::OK);
        let fields = &mut response.fields;
        fields.append("content-type", media_type);
        fields.append_number("grpc-status", self.grpc_status().into());
        fields.append_static("grpc-message", reason);
        if let Some(seconds) = self.retry_after() {
            let millis = seconds.saturating_mul(1000).min(i32::MAX as u64);
            fields.append_number("grpc-retry-pushback-ms", millis);
        }
        response
    }
}

/// A gRPC stream that a limit ends midway can still be told why.
pub(super) fn as_trailers(failure: &Failure, head: &Parts) -> Option<HeaderMap> {
    let Failure::RequestBody(error @ (BodyError::OverLimit { .. } | BodyError::Undecided)) =
        failure
    else {
        return None;
    };
    grpc_type(head).filter(|_| head.version == Version::HTTP_2)?;
    let status = Reason::from(*error).grpc_status();
    Some(HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), status.into())]))
}

fn grpc_type(head: &Parts) -> Option<&HeaderValue> {
    let stated =
        (head.method == Method::POST).then(|| head.headers.get(header::CONTENT_TYPE))??;
    stated.as_bytes().starts_with(b"application/grpc").then_some(stated)
}
