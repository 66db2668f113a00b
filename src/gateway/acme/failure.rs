//! Why an order failed.

use std::io;

use instant_acme::{Error, Problem};

use super::certificate::Millis;

const LONGEST_CAUSE: usize = 600;

#[derive(Default)]
pub(super) struct Failure {
    /// One line, of a length that suits a log.
    pub(super) cause: String,
    /// The CA has said no, or has done work that it counts. It was not just away or busy.
    pub(super) is_refusal: bool,
    /// What its `Retry-After` asks for.
    pub(super) wait: Millis,
}

impl Failure {
    pub(super) fn refusal(cause: &str) -> Self {
        Self { cause: one_line(cause), is_refusal: true, wait: 0 }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_refusal = matches!(error, Error::Api(_)) && !is_away_or_busy(&error);
        Self { cause: one_line(&explain(&error)), is_refusal, wait: 0 }
    }
}

pub(super) fn is_away_or_busy(error: &Error) -> bool {
    match error {
        Error::Api(problem) => {
            problem.status >= Some(500)
                || matches!(kind_of(problem), "serverInternal" | "badNonce" | "rateLimited")
        }
        Error::Other(cause) => cause.is::<io::Error>(),
        _ => false,
    }
}

/// The last word of its type, such as `rateLimited`.
pub(super) fn kind_of(problem: &Problem) -> &str {
    problem.r#type.as_deref().and_then(|urn| urn.rsplit(':').next()).unwrap_or("error")
}

fn explain(error: &Error) -> String {
    match error {
        Error::Api(problem) => {
            let details = problem.subproblems.iter().map(|it| &it.detail);
            let details = [&problem.detail].into_iter().chain(details).flatten();
            let text = details.map(String::as_str).collect::<Vec<_>>().join(": ");
            format!("the CA says: {text} ({})", kind_of(problem))
        }
        Error::Json(error) => format!("the answer is not ACME, so check `directory`: {error}"),
        Error::Timeout(_) => "the CA did not finish in time".into(),
        other => other.to_string(),
    }
}

/// The CA may quote whatever answered its challenge.
fn one_line(text: &str) -> String {
    text.chars().take(LONGEST_CAUSE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
