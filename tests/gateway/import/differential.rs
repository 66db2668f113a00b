//! The same traffic to nginx and to the gateway gets the same treatment.
//!
//! A fixture lists its traffic in comments: `#> METHOD TARGET [HEADER=VALUE]... => STATUS...`, sent
//! once for each status. `Port=8081` picks the second listener, and `Body=N` sends so many bytes.
//! `#+ NAME...` names further headers to compare, in the upstream's request and in the response.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::HeaderMap;

use super::pair::{Pair, Side, fixture};
use crate::support::{Api, Call};

#[derive(Debug, PartialEq)]
struct Treatment {
    status: u16,
    /// The target, `Host` and `X-Probe` that the upstream got.
    forwarded: Option<(String, String, String)>,
    location: String,
    /// The body and `X-Probe` of a success. Each server has its own error pages.
    content: Option<(String, String)>,
    /// The further headers of the request, and those of the response.
    headers: Vec<(Option<String>, String)>,
}

pub fn call(side: Side, request: &str) -> Call {
    let words: Vec<_> = request.split(' ').collect();
    let address = side.0[usize::from(words.contains(&"Port=8081"))];
    let settings = words[2..].iter().map(|word| word.split_once('=').unwrap());
    settings.fold(Call::new(address, words[0], words[1]), |call, setting| match setting {
        ("Port", _) => call,
        ("Body", length) => call.body("x".repeat(length.parse().unwrap())),
        (name, value) => call.header(name, value),
    })
}

async fn treatment(side: Side, request: &str, api: &Api, further: &[&str]) -> Treatment {
    let text = |headers: &HeaderMap, name: &str| {
        Vec::from_iter(headers.get_all(name).iter().map(|it| it.to_str().unwrap())).join(", ")
    };
    let before = api.count();
    let answer = call(side, request).await;
    let seen = (api.count() > before).then(|| api.last());
    let both = |name: &&str| {
        (seen.as_ref().map(|it| text(&it.headers, name)), text(&answer.headers, name))
    };
    // nginx is told to leave its own name out of redirects.
    let own_name = format!("http://{}", request_host(&call(side, request).text()));
    Treatment {
        headers: further.iter().map(both).collect(),
        status: answer.status,
        forwarded: seen.map(|s| (s.target, text(&s.headers, "host"), text(&s.headers, "x-probe"))),
        location: text(&answer.headers, "location").trim_start_matches(&own_name).into(),
        content: (answer.status < 300).then(|| (answer.body, text(&answer.headers, "x-probe"))),
    }
}

fn request_host(request: &str) -> &str {
    let mut fields = request.lines().filter_map(|line| line.split_once(": "));
    fields.find(|(name, _)| name.eq_ignore_ascii_case("host")).unwrap().1
}

/// A fixture's requests in order, each with its status.
pub fn traffic(text: &str) -> Vec<(&str, &str)> {
    let lines = text.lines().filter_map(|line| line.strip_prefix("#> ")?.split_once(" => "));
    let all =
        lines.flat_map(|(request, statuses)| statuses.split(' ').map(move |it| (request, it)));
    Some(Vec::from_iter(all)).filter(|all| !all.is_empty()).expect("the fixture has no traffic")
}

pub async fn assert_alike(text: &str) {
    let pair = Pair::start(text).await;
    let further = text.lines().filter_map(|line| line.strip_prefix("#+ "));
    let further = Vec::from_iter(further.flat_map(|names| names.split(' ')));
    for (request, status) in traffic(text) {
        let original = treatment(pair.nginx, request, &pair.api, &further).await;
        assert_eq!(original.status.to_string(), status, "nginx: {request}");
        assert_eq!(
            treatment(pair.gateway, request, &pair.api, &further).await,
            original,
            "{request}"
        );
    }
}

macro_rules! same_treatment {
    ($($promise:ident: $fixture:literal,)*) => {$(
        #[tokio::test]
        #[ignore = "needs nginx"]
        async fn $promise() {
            assert_alike(&fixture($fixture)).await;
        }
    )*};
}

same_treatment! {
    one_zone_admits_each_locations_burst_plus_one: "bursts.conf",
    limits_are_inherited_replaced_and_stacked_alike: "inheritance.conf",
    geo_and_method_chains_exempt_the_same_clients: "geo.conf",
    maps_pick_the_same_keys: "maps.conf",
    the_same_location_wins: "precedence.conf",
    the_same_nested_location_wins: "nesting.conf",
    the_same_server_wins_and_nothing_falls_through: "servers.conf",
    the_upstream_gets_the_same_paths: "proxying.conf",
    rewrites_lead_to_the_same_places: "rewrites.conf",
    the_same_clients_are_denied: "access.conf",
    headers_and_body_sizes_are_the_same: "headers.conf",
    names_of_variables_parameters_and_cookies_have_no_case: "names.conf",
    one_zone_keeps_one_count_under_several_statuses: "statuses.conf",
    an_upstreams_redirects_are_mapped_back: "redirects.conf",
    a_balancers_headers_are_passed_on_alike: "balanced.conf",
    a_trusted_proxy_is_believed_about_no_more_than_the_address: "trusted.conf",
    origins_are_echoed_and_only_successes_expire: "expiry.conf",
    set_if_rewrite_and_map_lead_to_the_same_places: "scripts.conf",
    a_backup_server_is_used_only_when_the_others_are_down: "backup.conf",
    the_auth_service_is_asked_and_obeyed_alike: "auth.conf",
}

/// Sends five requests at once, and gives each one's status and delay, in order.
async fn volley(call: Call) -> Vec<(u16, Duration)> {
    let start = Instant::now();
    let mut results = join_all((0..5).map(async |_| (call.status().await, start.elapsed()))).await;
    results.sort();
    results
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn queued_requests_wait_as_long() {
    const TOLERANCE: Duration = Duration::from_millis(300);
    let pair = Pair::start(&fixture("queues.conf")).await;
    let compare = async |(path, seconds): (&str, &[u64])| {
        let passes = seconds.iter().map(|delay| (200, Duration::from_secs(*delay)));
        let expected: Vec<_> = passes.chain([(503, Duration::ZERO); 5]).take(5).collect();
        let is_expected = |results: &[(u16, Duration)]| {
            let mut pairs = results.iter().zip(&expected);
            pairs.all(|(got, due)| got.0 == due.0 && got.1.abs_diff(due.1) < TOLERANCE)
        };
        for side in [pair.nginx, pair.gateway] {
            // A busy machine can spoil a round, but cannot make wrong delays right.
            let mut rounds: Vec<Vec<_>> = Vec::new();
            while !rounds.last().is_some_and(|round| is_expected(round)) {
                assert!(rounds.len() < 10, "{path} at {}: {rounds:?}", side.0[0]);
                let request = format!("GET {path} X-Client={path}{}", rounds.len());
                rounds.push(volley(call(side, &request)).await);
            }
        }
    };
    let cases = [("/queue", &[0, 1, 2][..]), ("/delay", &[0, 0, 1, 2]), ("/stack", &[0, 1, 2])];
    join_all(cases.map(compare)).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_delayed_request_is_not_refused_for_those_that_wait_with_it() {
    let site = "limit_req_zone $binary_remote_addr zone=slow:1m rate=1r/s;
        limit_conn_zone $binary_remote_addr zone=open:1m;
        server { listen 127.0.0.1:8080; limit_conn open 2;
            location / { limit_req zone=slow burst=3; proxy_pass http://127.0.0.1:3000; }
        }";
    let pair = Pair::start(site).await;
    for side in [pair.nginx, pair.gateway] {
        assert_eq!(call(side, "GET /").passes_at_once(4).await, 4);
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn as_many_requests_may_be_in_progress() {
    let pair = Pair::start(&fixture("connections.conf")).await;
    for side in [pair.nginx, pair.gateway] {
        let (held, before) = (call(side, "GET / X-Hold=1"), pair.api.count());
        let mut wires = [held.begin().await, held.begin().await];
        pair.api.wait_for(before + 2).await;
        assert_eq!(call(side, "GET /").status().await, 429);
        assert_eq!(call(side, "GET /wider").status().await, 200);
        assert_eq!(call(side, "GET /narrower").status().await, 503);
        pair.api.release();
        for wire in &mut wires {
            assert_eq!(wire.answer().await.status, 200);
        }
        crate::support::eventually("a place is free", async || {
            call(side, "GET /").status().await == 200
        })
        .await;
    }
}
