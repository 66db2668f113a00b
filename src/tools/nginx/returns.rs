//! `return`, which answers before any limit or address rule is asked.

use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::route::{Action, Reach, Route};
use super::toml::Entries;
use super::{choices, handlers, headers};

pub(super) fn routes(directive: &Directive, scope: &Scope, reach: &Reach) -> Vec<Route> {
    let texts = directive.args.iter().map(String::as_str).chain(headers::response_texts(scope));
    let cases = choices::split(&Vec::from_iter(texts), scope, reach);
    cases.iter().map(|(scope, reach)| route(directive, scope, reach)).collect()
}

fn route(directive: &Directive, scope: &Scope, reach: &Reach) -> Route {
    let (first, mut text) = (directive.take().arg(0), directive.arg(1));
    let status = if is_url(first) {
        text = first;
        302
    } else {
        let status = first.parse().ok().filter(|status| (200..=599).contains(status));
        directive.require(status, first, "a status from 200 to 599, or a URL").unwrap_or(500)
    };
    let resolved = headers::resolve(directive, text, scope, &reach.pattern);
    let route = match (status, resolved) {
        (444, _) => {
            let text = "the gateway answers 403 where `return 444` closes the connection";
            Route::refusing(reach, vec![directive.remark(text)])
        }
        (403, _) if text.is_empty() => Route::refusing(reach, Vec::new()),
        (301..=303 | 307 | 308, to) if !text.is_empty() => redirect(directive, to, status, reach),
        (_, Ok(body)) => return with_body(status, &body, scope, reach),
        (_, Err(why)) => {
            let comment = directive.remark(&format!("the body is left out: {why}"));
            Route::answering(reach, status, comment)
        }
    };
    handlers::finish(route, scope)
}

pub(super) fn is_url(text: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| text.starts_with(start))
}

pub(super) fn redirect(
    directive: &Directive,
    to: Result<String, String>,
    status: i64,
    reach: &Reach,
) -> Route {
    let to = to
        .and_then(|to| if to.trim().is_empty() { Err("it leads nowhere".into()) } else { Ok(to) });
    match to.and_then(headers::as_line) {
        Ok(to) => Route::new(reach, Action::Redirect { to, status }),
        Err(why) => Route::refusing(
            reach,
            vec![directive.blocks(Harm::Refuses, &format!("{why}, so its route refuses"))],
        ),
    }
}

fn with_body(status: i64, body: &str, scope: &Scope, reach: &Reach) -> Route {
    let media_type = scope.one("default_type").map(|given| given.arg(0));
    let media_type =
        media_type.filter(|name| name.contains('/') && headers::as_line((*name).into()).is_ok());
    let response = Entries::default()
        .with("status", status)
        .with_some("body", Some(body).filter(|body| !body.is_empty()))
        .with_some("content_type", media_type.filter(|_| !body.is_empty()));
    handlers::finish(Route::new(reach, Action::Respond(response)), scope)
}
