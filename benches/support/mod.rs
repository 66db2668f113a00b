//! What the benchmarks of limits share.

use sluicegate::bench::Gateway;

pub(crate) const ALGORITHMS: [&str; 6] = [
    "token_bucket",
    "leaky_bucket",
    "fixed_window",
    "sliding_log",
    "sliding_counter",
    "concurrency",
];

pub(crate) const SECOND: u64 = 1_000_000_000;
pub(crate) const DAY: u64 = 86_400 * SECOND;
/// Where the virtual clock starts: a midnight, so that no daily window ends during a run.
pub(crate) const START: u64 = 20_000 * DAY;

/// A gateway with one limit. `settings` are the limit's other lines.
pub(crate) fn gateway(algorithm: &str, settings: &str) -> Gateway {
    let text = format!(
        r#"
        listeners = [{{ address = "127.0.0.1:8080" }}]
        routes = [{{ path = "/", respond = {{ body = "ok" }}, limits = ["measured"] }}]

        [limits.measured]
        algorithm = "{algorithm}"
        queue = 0
        {settings}
        "#
    );
    Gateway::new(text).unwrap_or_else(|report| panic!("{report}"))
}

/// Settings that admit `count` requests at once, and no more that day.
pub(crate) fn daily_allowance(algorithm: &str, count: u32) -> String {
    match algorithm {
        "concurrency" => format!("max = {count}"),
        "token_bucket" | "leaky_bucket" => format!("rate = \"1/day\"\nburst = {count}"),
        _ => format!("rate = \"{count}/day\""),
    }
}
