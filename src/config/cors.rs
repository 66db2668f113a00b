//! A route's `cors`.

use http::HeaderValue;

use super::reader::Value;
use crate::limit::{MINUTE, whole_seconds};
use crate::policy::{Cors, HostPattern};

const RATE_LIMIT_HEADERS: [&str; 6] = [
    "Retry-After",
    "X-RateLimit-Limit",
    "X-RateLimit-Remaining",
    "X-RateLimit-Reset",
    "RateLimit",
    "RateLimit-Policy",
];

pub(super) fn read(value: Value) -> Option<Cors> {
    let table = value.table()?;
    let joined = |names: Vec<String>| HeaderValue::try_from(names.join(", ")).ok();
    let header = |name: Value| name.header_name().map(|name| name.to_string());
    let method = |name: Value| name.method().map(|name| name.to_string());
    let methods = table.get("methods").and_then(|list| joined(list.some_items(method)));
    let headers = table.get("headers").and_then(|_| joined(table.list("headers", header)));
    let expose = [RATE_LIMIT_HEADERS.map(String::from).to_vec(), table.list("expose", header)];
    let max_age = table.get("max_age").and_then(Value::nanos_or_zero).unwrap_or(10 * MINUTE);
    let credentials = table.flag("credentials").unwrap_or(false);

    let listed = table.require("origins", "`origins = [\"https://app.example\"]`")?;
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
