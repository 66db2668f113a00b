//! The text that is added to nginx. It has the names of `deploy/proxies/nginx.conf`, but leaves
//! the pages and the headers of responses as they were.

use std::collections::BTreeSet;

use crate::tools::nginx::directive::Scope;

pub(super) const ROUTE_HEADER: &str = "X-Sluicegate-Route";
pub(super) const REFUSED: &str = "@sluicegate_refused";
const QUESTION: &str = "/.sluicegate";

pub(super) const ANSWER_VARIABLES: [&str; 3] = [
    "auth_request_set $sluicegate_asked 1;",
    "auth_request_set $sluicegate_status $sluicegate_status$upstream_http_x_sluicegate_status;",
    "auth_request_set $sluicegate_retry_after $upstream_http_retry_after;",
];

/// What the question must not inherit from its server, and the value that undoes it.
const UNDONE: [(&str, &str); 8] = [
    ("proxy_cache", "off"),
    ("proxy_store", "off"),
    ("proxy_intercept_errors", "off"),
    ("proxy_bind", "off"),
    ("proxy_method", "GET"),
    ("proxy_set_body", "\"\""),
    ("proxy_pass_request_headers", "on"),
    ("recursive_error_pages", "off"),
];

pub(super) fn question_path(route: Option<&str>) -> String {
    route.map_or(QUESTION.into(), |name| format!("{QUESTION}/{name}"))
}

pub(super) fn upstream(address: &str) -> String {
    format!("upstream sluicegate {{ server {address}; keepalive 64; }}")
}

/// A server's own `set`, `if` and `rewrite` run for its subrequests too.
pub(super) fn skip_script(path: &str) -> String {
    format!("if ($uri = {path}) {{ break; }}")
}

/// What a server needs in order to ask.
pub(super) struct Question {
    pub(super) names_routes: bool,
    pub(super) passes_forwarded_for: bool,
    /// Some `limit_req` stays in the server.
    pub(super) has_staying: bool,
    /// `recursive_error_pages` is being switched on for the whole server.
    pub(super) is_recursive: bool,
    /// In seconds.
    pub(super) longest_wait: u64,
}

impl Question {
    pub(super) fn locations(&self, server: &Scope) -> Vec<String> {
        let mut lines = Vec::from([
            "internal;",
            "# nginx asks again after `try_files`, `index` or `error_page`, but it is one request.",
            "if ($sluicegate_asked) { return 204; }",
            "proxy_pass http://sluicegate;",
            "proxy_http_version 1.1;",
            "proxy_pass_request_body off;",
            "client_max_body_size 0;",
            "proxy_set_header Connection \"\";",
            "proxy_set_header Content-Length \"\";",
            "proxy_set_header X-Forwarded-Method $request_method;",
            "proxy_set_header X-Forwarded-Uri $request_uri;",
            "proxy_set_header X-Forwarded-Host $host;",
            "proxy_set_header X-Forwarded-Proto $scheme;",
            "proxy_set_header X-Forwarded-For $remote_addr;",
        ].map(String::from));
        // nginx has counted this request itself, in a location that then redirected it.
        lines.splice(
            3..3,
            self.has_staying.then(|| "if ($limit_req_status) { return 204; }".into()),
        );
        let passed = "proxy_set_header X-Sluicegate-Forwarded-For $http_x_forwarded_for;";
        lines.extend(self.passes_forwarded_for.then(|| passed.into()));
        // Where routes have names, no client may choose one.
        lines.extend(self.names_routes.then(|| format!("proxy_set_header {ROUTE_HEADER} $uri;")));
        let is_set = |name: &str| {
            server.one(name).is_some() || (self.is_recursive && name == "recursive_error_pages")
        };
        let undone = UNDONE.iter().filter(|(name, _)| is_set(name));
        lines.extend(undone.map(|(name, value)| format!("{name} {value};")));
        lines.extend([
            "proxy_connect_timeout 1s;".into(),
            format!("proxy_read_timeout {}s;", self.longest_wait.max(60) + 5),
            "error_page 502 504 = @sluicegate_away;".into(),
        ]);
        let away = [
            "# While the gateway is away. To let requests pass, make the next line `return 204;`.",
            "set $sluicegate_status 503;",
            "return 403;",
        ];
        let modifier = if self.names_routes { "^~" } else { "=" };
        let question = location(&format!("{modifier} {QUESTION}"), lines);
        [question, location("@sluicegate_away", away.map(String::from).into())].concat()
    }
}

/// `auth_request` knows no refusal but 401 and 403, so this gives the real one. `settings` are
/// those of the blocks that lead here.
pub(super) fn refusal(name: &str, settings: &[String], statuses: &BTreeSet<i64>) -> Vec<String> {
    let mut lines = settings.to_vec();
    lines.push("add_header Retry-After $sluicegate_retry_after always;".into());
    let all = statuses | &BTreeSet::from([400, 429, 503]);
    lines.extend(all.iter().map(|it| format!("if ($sluicegate_status = {it}) {{ return {it}; }}")));
    lines.extend(["if ($sluicegate_retry_after) { return 429; }".into(), "return 403;".into()]);
    location(name, lines)
}

fn location(name: &str, lines: Vec<String>) -> Vec<String> {
    let inside = lines.into_iter().map(|line| format!("    {line}"));
    [format!("location {name} {{")].into_iter().chain(inside).chain(["}".into()]).collect()
}
