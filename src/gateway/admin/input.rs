//! A request's body and query, as named fields. A field that nobody asks for is a mistake.

use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde_json::{Map, Value};

use super::answer::Problem;

const LARGEST_BODY: usize = 16 * 1024;
/// Room for as many networks as can be banned, each written out in full.
const LARGEST_BODY_WITH_IPS: usize = 512 * 1024;
const USUAL_TOP: usize = 10;
const LARGEST_TOP: usize = 100;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    /// No body is as good as `{}`.
    pub(super) async fn of_body(head: &Parts, body: Incoming) -> Result<Self, Problem> {
        let problem = |status, detail: &str| Problem::new(status, detail).in_field("body");
        let too_large = || {
            problem(StatusCode::PAYLOAD_TOO_LARGE, "a body can have 16 KiB, or 512 KiB with `ips`")
        };
        let reading =
            tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST_BODY_WITH_IPS).collect());
        let bytes = match reading.await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
            Ok(Err(_)) => return Err(Problem::bad("body", "the body is cut short")),
            Err(_) => return Err(problem(StatusCode::REQUEST_TIMEOUT, "the body took too long")),
        };
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let stated = head.headers.get(CONTENT_TYPE).and_then(|stated| stated.to_str().ok());
        let media_type = stated.and_then(|stated| stated.split(';').next()).unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case("application/json") {
            let detail = "send the body with `Content-Type: application/json`";
            return Err(
                problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail).in_field("Content-Type")
            );
        }
        let fields = serde_json::from_slice(&bytes).map(Self);
        if bytes.len() > LARGEST_BODY && !fields.as_ref().is_ok_and(|fields| fields.has("ips")) {
            return Err(too_large());
        }
        fields.map_err(|error| Problem::bad("body", format!("this is no JSON object: {error}")))
    }

    pub(super) fn of_query(head: &Parts) -> Self {
        let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// False unless it is given, in a body or as a query's text.
    pub(super) fn flag(&self, name: &str) -> Result<bool, Problem> {
        let read = |flag: &Value| flag.as_bool().or_else(|| flag.as_str()?.parse().ok());
        Ok(self.optional(name, "`true` or `false`", read)?.unwrap_or(false))
    }

    /// How many of the heaviest a query asks for, which is all that it may ask.
    pub(super) fn top(&self) -> Result<usize, Problem> {
        self.allow(&["top"])?;
        let top = self.optional("top", "a whole number from 0 to 100", |top| {
            top.as_str()?.parse().ok().filter(|top| *top <= LARGEST_TOP)
        })?;
        Ok(top.unwrap_or(USUAL_TOP))
    }

    pub(super) fn allow(&self, known: &[&str]) -> Result<(), Problem> {
        let Some(name) = self.0.keys().find(|name| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        Err(Problem::bad(
            name,
            match known {
                [] => format!("`{name}` is unknown, and nothing is taken here"),
                _ => format!("`{name}` is unknown; use `{}`", known.join("`, `")),
            },
        ))
    }

    /// `wanted` says what the field should have been.
    pub(super) fn optional<T>(
        &self,
        name: &str,
        wanted: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let wrong = || Problem::bad(name, format!("`{name}` must be {wanted}"));
        let given = self.0.get(name).filter(|value| !value.is_null());
        given.map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub(super) fn required<T>(
        &self,
        name: &str,
        wanted: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T, Problem> {
        let missing = || Problem::bad(name, format!("`{name}` is missing, and must be {wanted}"));
        self.optional(name, wanted, read)?.ok_or_else(missing)
    }
}
