//! The dashboard's static files. They need no token, so they must hold no data.

use http::StatusCode;
use http::header::{CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY, X_FRAME_OPTIONS};

use super::answer::{Answer, content};

/// The page shows clients' text. Should any of it ever be taken for markup, it can run nothing,
/// load nothing and send nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const PAGE: &str = include_str!("assets/index.html");

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/assets/", $name), include_str!(concat!("assets/", $name)))),*]
    };
}

/// Each file's path and contents.
const ASSETS: &[(&str, &str)] = assets![
    "alerts.js",
    "api.js",
    "bans.js",
    "base.css",
    "certificates.js",
    "chart.js",
    "client.js",
    "combine.js",
    "dom.js",
    "feedback.js",
    "filter.js",
    "fleet.js",
    "format.js",
    "health.js",
    "history.js",
    "icon.svg",
    "kept.js",
    "limits.js",
    "main.js",
    "networks.js",
    "panels.css",
    "refused.js",
    "surges.js",
    "theme.js",
    "token.js",
    "traffic.js",
    "unblock.js",
    "usage.js",
    "widgets.js",
];

pub(super) fn file(path: &str) -> Option<Answer> {
    let (_, text) = ASSETS.iter().chain(&[("/", PAGE)]).find(|(known, _)| *known == path)?;
    let media_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let mut answer = content(StatusCode::OK, media_type, *text);
    let guards = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
    ];
    answer
        .headers_mut()
        .extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Some(answer)
}
