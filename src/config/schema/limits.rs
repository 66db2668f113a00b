//! The settings of a limit, and of conditions.

use super::form::Form::{Choice, Either, Flag, List, Matching, Named, Number, Table, Text};
use super::form::{
    ADDRESSES, DURATION, Form, METHODS, RATE, Section, Setting, TEXT, TEXTS, setting,
};

pub(super) const ON_FAILURE: Form = Choice(&["local", "allow", "reject"]);
pub(super) const CONDITIONS: Form = List(&Table(&CONDITION));

const ALGORITHM: Form = Choice(&[
    "token_bucket",
    "leaky_bucket",
    "fixed_window",
    "sliding_log",
    "sliding_counter",
    "concurrency",
]);
const KEY: Form = Text(&[
    "ip",
    "global",
    "route",
    "host",
    "method",
    "path",
    "consumer",
    "header:X-Api-Key",
    "query:key",
    "cookie:session",
    "param:id",
    "jwt:sub",
    "json:username",
    "form:username",
]);
const STATUS_OR_CLASS: Form = Either(&[Number(100, 599), Matching("[0-9][Xx][Xx]", &["4xx"])]);

#[rustfmt::skip]
pub(super) const LIMIT: Section = Section { name: "limit", groups: &[AMOUNT, DEPTH, &[
    setting("algorithm", ALGORITHM, "How requests are counted.").or("token_bucket"),
    setting("key", List(&KEY), "What to count by. A list joins its parts.").or("ip"),
    setting("on_missing_key", Choice(&["ip", "skip", "reject"]), "Without the key: count by address, apply no limit, or answer 401.").or("ip"),
    setting("normalize", Choice(&["text", "digits", "none"]), "Which spellings of a value are one key. Default: `text` for body fields, else `none`."),
    setting("ipv4_prefix", Number(1, 32), "How much of an IPv4 address is the key.").or("32"),
    setting("ipv6_prefix", Number(1, 128), "How much of an IPv6 address is the key.").or("64"),
    setting("max_keys", Number(1, 1_000_000_000), "Caps its memory, which is taken as keys arrive.").or("1000000"),
    setting("when", CONDITIONS, "It applies only if one of these holds."),
    setting("unless", CONDITIONS, "It does not apply if one of these holds."),
    setting("plans", Named(&Either(&[Table(&PLAN), Choice(&["unlimited"])])), "Other numbers for some plans, by name."),
    setting("count_statuses", List(&STATUS_OR_CLASS), "Only these responses are charged. Default: all."),
    setting("remember_success", DURATION, "For this long after a success, that address is spared others' failures with the key."),
    setting("count_refused", Flag, "Charges a request that any limit refuses, or that leaves while it waits.").or("false"),
    setting("cost_header", TEXT, "A response header that states the real cost."),
    setting("ban", Table(&BAN), "Bans those who keep being refused."),
    setting("dry_run", Flag, "Only reports. It never delays, refuses or bans.").or("false"),
    setting("headers", Flag, "Shows it in the rate-limit headers.").or("true"),
    setting("store", Choice(&["redis", "memory"]), "Where its counts are. Default: Redis, if there is `[redis]`."),
    setting("on_store_failure", ON_FAILURE, "Replaces `on_failure` of `[redis]` for this limit."),
    setting("lease", Number(1, 1_000_000), "Takes this many units from Redis at a time."),
    setting("status", Number(400, 599), "The status of a refusal.").or("429"),
    setting("body", TEXT, "The body of a refusal. It may hold placeholders and `{retry_after}`."),
    setting("content_type", TEXT, "The type of `body`. Default: JSON if the body is, else plain text."),
]] };

#[rustfmt::skip]
const AMOUNT: &[Setting] = &[
    setting("rate", RATE, "COUNT/PERIOD, for all but `concurrency`."),
    setting("max", Number(1, u32::MAX as i64), "For `concurrency`: the most in progress at once."),
];

/// What a plan and a route may choose for themselves.
#[rustfmt::skip]
pub(super) const DEPTH: &[Setting] = &[
    setting("burst", Number(1, u32::MAX as i64), "For buckets: the most at once. Default: the rate's count; 1 for `leaky_bucket`."),
    setting("queue", Number(0, 10_000_000), "How many may wait, for each key. Default: 0; the rate's count for `leaky_bucket`."),
    setting("max_wait", DURATION, "The longest wait in the queue. Default: what a full one takes; 30s for `concurrency`."),
];

const PLAN: Section = Section { name: "plan", groups: &[AMOUNT, DEPTH] };

#[rustfmt::skip]
const BAN: Section = Section { name: "ban", groups: &[&[
    setting("after", Number(1, 10_000), "So many refusals bring a ban.").required(),
    setting("within", DURATION, "The time in which they must fall.").or("1min"),
    setting("duration", DURATION, "How long it lasts. A repeat within a day doubles it.").required(),
    setting("max_duration", DURATION, "The longest that repeats make it.").or("24h"),
    setting("scope", Choice(&["key", "address"]), "The key wherever the limit applies, or the address on every route.").or("key"),
]] };

#[rustfmt::skip]
const CONDITION: Section = Section { name: "condition", groups: &[&[
    setting("methods", METHODS, "The method is one of these."),
    setting("ips", ADDRESSES, "The client is one of these."),
    setting("plans", TEXTS, "The client's plan is one of these."),
    setting("scheme", Choice(&["http", "https"]), "The client used this."),
    setting("port", List(&Number(1, 65_535)), "The request came to one of these ports."),
    setting("path_regex", TEXT, "The path matches this."),
    setting("headers", Named(&TEXT), "Each of these headers matches its regular expression."),
]] };
