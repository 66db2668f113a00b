//! What a `[[routes]]` entry or `[route_defaults]` says, before the two are combined.

use std::sync::Arc;

use http::Method;

use super::uses::{self, COST, LIMIT_USE, LimitRef};
use crate::config::client_auth::{ROUTE_AUTH, RouteAuth};
use crate::config::conditions::{self, CONDITION};
use crate::config::edits::{self, HEADER_EDITS, Params, RESPOND};
use crate::config::forms::{
    ADDRESS, Either, Flag, List, METHOD, Nested, Number, Size, Status, Text, TextLike,
};
use crate::config::keys::Identities;
use crate::config::reader::{Read, Table, Value};
use crate::config::setting::section;
use crate::config::upstreams::{self, Upstreams};
use crate::config::{Located, addresses, auth, cors};
use crate::policy::{
    Action, AddressSet, AuthService, Condition, Cors, HeaderEdits, HostPattern, PathPattern,
    PathRegex, Rewrite,
};

section!(ROUTE + COST + ROUTE_AUTH {
    hosts: List(&TextLike(&["api.example.com", "*.example.org"])), by_default("any") => "The hosts that it takes: `[\"api.example.com\", \"*.example.org\"]`.";
    path: TextLike(&["/api", "/users/{id}"]) = "/" => "Takes [this path and all below it](routing.md), by whole segments unless it ends in `*`. Give only one of `path`, `path_exact` and `path_regex`.";
    path_exact: TextLike(&["/healthz"]) => "Takes only this path.";
    path_regex: Text => "Takes the paths that match this regular expression.";
    methods: List(&METHOD), by_default("any") => "The methods that it takes. `GET` takes `HEAD` too.";
    when: List(&Nested(CONDITION.section)) => "The route matches only if one of these [conditions](routing.md#conditions) holds.";
    unless: List(&Nested(CONDITION.section)) => "The route does not match if one of these conditions holds.";
    priority: Number<i64>(-1_000_000, 1_000_000) = 0 => "A higher one wins over any more specific route.";
    upstream: Text => "Forwards to this upstream's name or this URL. A route needs one of `upstream`, `respond`, `redirect` and `usage`, unless every listener only [decides](deciding.md).";
    respond: Nested(RESPOND.section) => "Answers by itself: `{ status = 200, body = \"ok\", content_type = \"text/plain\" }`.";
    redirect: Nested(REDIRECT.section) => "Redirects: `{ to = \"https://{host}{uri}\" }`.";
    usage: Flag => "`true` [reports the client's usage](limits.md#usage).";
    replace_prefix: Text => "[Replaces](routing.md#rewrites) the part of the path that `path` matched.";
    rewrite: Text => "[Replaces](routing.md#rewrites) the whole path. It may hold placeholders, and `$1` for a group.";
    max_body: Size(0) => "Larger bodies get 413.";
    allow_ips: List(&ADDRESS), by_default("all") => "Other addresses get 403.";
    deny_ips: List(&ADDRESS) => "These addresses get 403.";
    auth: Either(&Text, &Flag) => "The [auth service](customers.md#ask-your-application) that must admit each request. `false` switches off that of `[route_defaults]`.";
    request_headers: Nested(HEADER_EDITS.section), for_serving() => "Changes the headers that the upstream gets.";
    response_headers: Nested(HEADER_EDITS.section), for_serving() => "Changes the headers that the client gets.";
    success_headers: Nested(HEADER_EDITS.section), for_serving() => "The same, first, for responses with a status below 400 only. Use it for `Cache-Control`.";
    compress: Flag = false => "[Compresses](proxying.md#compression) text and JSON responses with zstd, brotli or gzip.";
    cors: Nested(cors::CORS.section) => "Answers preflights uncharged, and lets pages read a 429 and its headers.";
    limits: List(&Either(&Text, &Nested(LIMIT_USE.section))) => "Names of limits, or `{ name = \"a\", burst = 5, queue = 0, max_wait = \"1s\", cost = 2 }` for the same count on this route's terms.";
    inherit_limits: Flag = true => "`false` drops the limits of `[route_defaults]`, and tells `check` that escaping other routes' limits is meant.";
});
section!(REDIRECT {
    to: TextLike(&["https://{host}{uri}"]), required("`to = \"https://{host}{uri}\"`") => "Where to. It may hold [placeholders](routing.md#placeholders).";
    status: Status(300, 308) = 308 => "The status.";
});

/// `None` is a setting that was not given. `Some(None)` is one that was given wrongly.
pub(super) struct Settings {
    pub(super) hosts: Option<Vec<HostPattern>>,
    pub(super) path: Option<Option<PathPattern>>,
    pub(super) methods: Option<Vec<Method>>,
    pub(super) when: Option<Vec<Condition>>,
    pub(super) unless: Option<Vec<Condition>>,
    pub(super) priority: Option<i64>,
    pub(super) action: Option<Option<Action>>,
    pub(super) limits: Vec<LimitRef>,
    pub(super) inherit_limits: Option<bool>,
    pub(super) cost: Option<Located<u32>>,
    pub(super) rewrite: Option<Located<Rewrite>>,
    pub(super) max_body: Option<u64>,
    pub(super) allow_ips: Option<Arc<AddressSet>>,
    pub(super) deny_ips: Option<Arc<AddressSet>>,
    pub(super) client_auth: RouteAuth,
    /// `Some(None)` is also `false`.
    pub(super) auth: Option<Option<usize>>,
    pub(super) compress: Option<bool>,
    pub(super) cors: Option<Cors>,
    pub(super) request_headers: HeaderEdits,
    pub(super) response_headers: HeaderEdits,
    pub(super) success_headers: HeaderEdits,
    pub(super) params: Params,
}

impl Settings {
    pub(super) fn read(
        table: &Table,
        limits: &uses::Known,
        identities: &Identities,
        services: &[Located<AuthService>],
        upstreams: &mut Upstreams,
    ) -> Self {
        let mut params = Params::new();
        let address_set = |setting| table.get(setting).map(|list| Arc::new(addresses::read(list)));
        let action =
            table.one_of(&[&ROUTE.upstream, &ROUTE.respond, &ROUTE.redirect, &ROUTE.usage]);
        let rewrite = table.one_of(&[&ROUTE.replace_prefix, &ROUTE.rewrite]);
        Self {
            hosts: table.get(&ROUTE.hosts).map(|list| list.each(read_host)),
            path: table.one_of(&[&ROUTE.path, &ROUTE.path_exact, &ROUTE.path_regex]).map(read_path),
            methods: table.get(&ROUTE.methods).map(|list| list.some_items(Value::method)),
            when: conditions::read(table.get(&ROUTE.when), identities),
            unless: conditions::read(table.get(&ROUTE.unless), identities),
            priority: table.read(&ROUTE.priority),
            action: action.map(|action| read_action(action, upstreams, &mut params)),
            limits: table.list(&ROUTE.limits, |entry| uses::read(entry, limits)),
            inherit_limits: table.read(&ROUTE.inherit_limits),
            cost: table.located(&COST.cost),
            rewrite: rewrite.and_then(|to| {
                Some(to.located(edits::read_rewrite(
                    to,
                    to.is(&ROUTE.replace_prefix),
                    &mut params,
                )?))
            }),
            max_body: table.read(&ROUTE.max_body),
            allow_ips: address_set(&ROUTE.allow_ips),
            deny_ips: address_set(&ROUTE.deny_ips),
            client_auth: RouteAuth::read(table),
            auth: table.get(&ROUTE.auth).map(|name| auth::find(name, services)),
            compress: table.read(&ROUTE.compress),
            cors: table.get(&ROUTE.cors).and_then(cors::read),
            request_headers: edits::read_header_edits(
                table.get(&ROUTE.request_headers),
                &mut params,
            ),
            response_headers: edits::read_header_edits(
                table.get(&ROUTE.response_headers),
                &mut params,
            ),
            success_headers: edits::read_header_edits(
                table.get(&ROUTE.success_headers),
                &mut params,
            ),
            params,
        }
    }
}

fn read_host(value: Value) -> Option<HostPattern> {
    let help = "write a name such as `api.example.com` or `*.example.com`, with no scheme";
    value.parsed("a host", help, HostPattern::parse)
}

pub(super) fn read_path(value: Value) -> Option<PathPattern> {
    if value.is(&ROUTE.path_regex) {
        return conditions::read_regex(value, PathRegex::new).map(PathPattern::Regex);
    }
    let (text, is_prefix) = (value.text()?, value.is(&ROUTE.path));
    match PathPattern::fault_in(&text, is_prefix) {
        Some(help) => value.reject(format!("`{}` cannot be matched as written", value.name), help),
        None if is_prefix => Some(PathPattern::Prefix(text)),
        None => Some(PathPattern::Exact(text)),
    }
}

fn read_action(value: Value, upstreams: &mut Upstreams, params: &mut Params) -> Option<Action> {
    if value.is(&ROUTE.upstream) {
        upstreams::find_or_add(value, upstreams).map(Action::Forward)
    } else if value.is(&ROUTE.respond) {
        let table = value.table(RESPOND.section)?;
        let status = table.value(&RESPOND.status);
        Some(Action::Respond { status, content: edits::read_content(&table, params)? })
    } else if value.is(&ROUTE.redirect) {
        let table = value.table(REDIRECT.section)?;
        let (status, to) = (table.value(&REDIRECT.status), table.get(&REDIRECT.to)?);
        Some(Action::Redirect { status, to: to.text().and_then(|_| edits::read_line(to, params))? })
    } else if Flag.read(value)? {
        Some(Action::Usage)
    } else {
        value.reject("`usage` can only be `true`", "leave it out")
    }
}
