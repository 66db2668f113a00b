//! A route's `cors`.

use http::HeaderValue;

use super::forms::{Flag, List, METHOD, Text, TextLike, TimeOrZero};
use super::reader::Value;
use super::setting::section;
use crate::limit::whole_seconds;
use crate::policy::{Cors, HostPattern};

section!(CORS {
    origins: List(&TextLike(&["https://app.example", "*"])), required("`origins = [\"https://app.example\"]`") => "The pages that may call: `[\"https://app.example\", \"https://*.app.example\"]`, or `\"*\"`.";
    methods: List(&METHOD), by_default("whatever is asked for") => "The methods that pages may use.";
    headers: List(&Text), by_default("whatever is asked for") => "The headers that pages may send.";
    expose: List(&Text) => "Headers that pages may read, beside the rate-limit ones.";
    credentials: Flag = false => "Lets pages send cookies.";
    max_age: TimeOrZero = "10min" => "How long a browser may keep a preflight's answer.";
});

const RATE_LIMIT_HEADERS: [&str; 6] = [
    "Retry-After",
    "X-RateLimit-Limit",
    "X-RateLimit-Remaining",
    "X-RateLimit-Reset",
    "RateLimit",
    "RateLimit-Policy",
];

pub(super) fn read(value: Value) -> Option<Cors> {
    let table = value.table(CORS.section)?;
    let joined = |names: Vec<String>| HeaderValue::try_from(names.join(", ")).ok();
    let header = |name: Value| name.header_name().map(|name| name.to_string());
    let method = |name: Value| name.method().map(|name| name.to_string());
    let methods = table.get(&CORS.methods).and_then(|list| joined(list.some_items(method)));
    let headers = table.get(&CORS.headers).and_then(|list| joined(list.each(header)));
    let expose = [RATE_LIMIT_HEADERS.map(String::from).to_vec(), table.list(&CORS.expose, header)];
    let (max_age, credentials) = (table.value(&CORS.max_age), table.value(&CORS.credentials));

    let listed = table.get(&CORS.origins)?;
    let origins = listed.some_items(read_origin);
    if credentials && origins.iter().any(|origin| origin == "*") {
        listed
            .mistake("browsers send no credentials to `*`", "list the origins that may send them");
    }
    let (expose, max_age) = (joined(expose.concat())?, whole_seconds(max_age).into());
    Some(Cors { origins, methods, headers, expose, credentials, max_age })
}

fn read_origin(value: Value) -> Option<String> {
    let help = "write a scheme and a host, as in `https://app.example`, or `*`";
    value.parsed("an origin", help, |text| {
        let origin = text.trim_end_matches('/').to_lowercase();
        let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
        let host = origin.split_once("://").and_then(|(_, host)| HostPattern::parse(host));
        (origin == "*" || host.is_some()).then(|| origin.trim_end_matches(usual_port).to_owned())
    })
}
