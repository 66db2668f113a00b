//! The settings of a route.

use super::form::Form::{Either, Flag, List, Named, Number, Table, Text};
use super::form::{ADDRESSES, DURATION, Form, METHODS, Section, Setting, TEXT, TEXTS, setting};
use super::limits::{CONDITIONS, DEPTH};

const COST: Form = Number(0, 1_000_000_000);
const SIZE: Form = Either(&[Text(&["10MiB"]), Number(0, i64::MAX)]);

pub(super) const ROUTE_DEFAULTS: Section = Section { name: "route_defaults", groups: &[SHARED] };

#[rustfmt::skip]
pub(super) const ROUTE: Section = Section { name: "route", groups: &[SHARED, &[
    setting("name", TEXT, "For logs, metrics and the `route` key. Default: made from methods, host and path."),
]] };

#[rustfmt::skip]
const SHARED: &[Setting] = &[
    setting("hosts", List(&Text(&["api.example.com", "*.example.org"])), "The hosts that it takes. Default: any."),
    setting("path", Text(&["/api", "/users/{id}"]), "This path and all below it, by whole segments unless it ends in `*`.").or("/"),
    setting("path_exact", TEXT, "Only this path."),
    setting("path_regex", TEXT, "Paths that match this regular expression."),
    setting("methods", METHODS, "The methods that it takes. GET takes HEAD too. Default: any."),
    setting("when", CONDITIONS, "It matches only if one of these holds."),
    setting("unless", CONDITIONS, "It does not match if one of these holds."),
    setting("priority", Number(-1_000_000, 1_000_000), "A higher one wins over any more specific route.").or("0"),
    setting("upstream", TEXT, "Forwards to this upstream or URL. Give this, `respond`, `redirect` or `usage`."),
    setting("respond", Table(&RESPOND), "Answers by itself."),
    setting("redirect", Table(&REDIRECT), "Redirects."),
    setting("usage", Flag, "`true` reports the client's usage of its limits."),
    setting("limits", List(&Either(&[TEXT, Table(&LIMIT_USE)])), "Limits, each by name or on this route's terms."),
    setting("inherit_limits", Flag, "`false` drops the limits of `[route_defaults]`.").or("true"),
    setting("cost", COST, "Units charged in each rate limit.").or("1"),
    setting("replace_prefix", TEXT, "Replaces the part of the path that `path` matched."),
    setting("rewrite", TEXT, "Replaces the whole path. It may hold placeholders, and `$1` for a group."),
    setting("max_body", SIZE, "Larger bodies get 413."),
    setting("allow_ips", ADDRESSES, "Other addresses get 403."),
    setting("deny_ips", ADDRESSES, "These addresses get 403."),
    setting("request_headers", Table(&EDITS), "Changes what the upstream gets."),
    setting("response_headers", Table(&EDITS), "Changes what the client gets."),
    setting("cors", Table(&CORS), "Answers preflights uncharged, and lets pages read a 429 and its headers."),
];

#[rustfmt::skip]
const RESPOND: Section = Section { name: "respond", groups: &[&[
    setting("status", Number(200, 599), "The status.").or("200"),
    setting("body", TEXT, "The body. It may hold placeholders."),
    setting("content_type", TEXT, "Default: JSON if the body is, else plain text."),
]] };

#[rustfmt::skip]
const REDIRECT: Section = Section { name: "redirect", groups: &[&[
    setting("to", Text(&["https://{host}{uri}"]), "Where to. It may hold placeholders.").required(),
    setting("status", Number(300, 308), "The status.").or("308"),
]] };

#[rustfmt::skip]
const LIMIT_USE: Section = Section { name: "limit_use", groups: &[DEPTH, &[
    setting("name", TEXT, "The limit, whose count is the same on every route.").required(),
    setting("cost", COST, "Units charged in this limit. Default: the route's `cost`."),
]] };

#[rustfmt::skip]
const EDITS: Section = Section { name: "header_edits", groups: &[&[
    setting("set", Named(&TEXT), "Replaces these headers. Values may hold placeholders."),
    setting("add", Named(&TEXT), "Adds these, beside any of the same name."),
    setting("remove", TEXTS, "Drops these."),
]] };

#[rustfmt::skip]
const CORS: Section = Section { name: "cors", groups: &[&[
    setting("origins", List(&Text(&["https://app.example", "*"])), "The pages that may call.").required(),
    setting("methods", METHODS, "Default: whatever is asked for."),
    setting("headers", TEXTS, "Default: whatever is asked for."),
    setting("expose", TEXTS, "Headers that pages may read, beside the rate-limit ones."),
    setting("credentials", Flag, "Lets pages send cookies.").or("false"),
    setting("max_age", DURATION, "How long a browser may keep a preflight's answer.").or("10min"),
]] };
