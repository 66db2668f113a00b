//! A consumer's own terms, and a key that can be sent in several places.

use serde_json::json;

use super::*;
use crate::fleet::servers::Redis;

const FILE: &str = "
    [[consumers.list]]
    name = 'vip'
    keys = 'vip'
    limits = { a = 'Unlimited', by_address.rate = '2/h' }
    [[consumers.list]]
    name = 'bursty'
    plan = 'pro'
    keys = 'bursty'
    [consumers.list.limits.a]
    burst = 5";
const CONFIG: &str = "
    admin.address = '127.0.0.1:0'
    [consumers]
    file = 'more.toml'
    list = [{ name = 'acme', plan = 'pro', keys = 'acme', limits.a = { rate = '4/h' } },
            { name = 'plain', plan = 'pro', keys = 'plain' }]
    [limits]
    a = { rate = '1/h', key = 'consumer', plans.pro.rate = '2/h' }
    by_address.rate = '1/h'
    [[routes]]\nrespond = {}\nlimits = 'a'
    [[routes]]\npath = '/deep'\nrespond = {}\nlimits = { name = 'a', burst = 6, cost = 2 }
    [[routes]]\npath = '/address'\nrespond = {}\nlimits = 'by_address'
    [[routes]]\npath = '/usage'\nusage = true\nlimits = 'a'\n";

async fn start(more: &str) -> Gateway {
    let folder = Folder::with_config(&format!("{CONFIG}{more}"));
    folder.write("more.toml", FILE);
    Gateway::start_in(&folder).await
}

async fn passes(gateway: &Gateway, target: &str, key: &str) -> usize {
    let statuses = gateway.get(target).header("X-Api-Key", key).statuses(8).await;
    statuses.into_iter().filter(|status| *status == 200).count()
}

async fn assert_own_terms_hold(gateway: Gateway) {
    for (key, count) in [("plain", 2), ("acme", 4), ("bursty", 5), ("vip", 8)] {
        assert_eq!(passes(&gateway, "/", key).await, count, "{key}");
    }
    for (key, count) in [("plain", 1), ("acme", 0), ("vip", 2)] {
        assert_eq!(passes(&gateway, "/address", key).await, count, "{key}");
    }
    let usage = gateway.get("/usage").header("X-Api-Key", "bursty").await.json();
    assert_eq!([&usage["limits"][0]["limit"], &usage["limits"][0]["rate"]], [5, 2]);

    let admin = async |method, key: &str| {
        gateway.admin(method, &format!("/api/v1/limits/{key}")).await.json()
    };
    let acme = admin("GET", "a/keys/acme").await;
    let by_id = admin("GET", &format!("a/keys/{}", acme["id"].as_str().unwrap())).await;
    for found in [acme, by_id] {
        let told = ["limit", "remaining", "own_terms"].map(|field| found[field].clone());
        assert_eq!(told, [json!(4), json!(0), json!(true)]);
    }
    let limits = gateway.admin("GET", "/api/v1/limits").await.json();
    for heavy in limits["limits"][0]["heaviest"].as_array().unwrap() {
        assert_eq!(heavy["own_terms"], heavy["key"] != "plain", "{heavy}");
    }
    assert!(admin("GET", "a/keys/vip").await["limit"].is_null());
    assert_eq!(admin("GET", "by_address/keys/127.0.0.1?consumer=vip").await["limit"], 2);
    admin("DELETE", "a/keys/acme").await;
    assert_eq!(passes(&gateway, "/deep", "acme").await, 3, "the route's burst and cost apply");
}

#[tokio::test]
async fn own_terms_replace_the_plans_in_any_limit() {
    assert_own_terms_hold(start("").await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn own_terms_hold_in_redis() {
    let redis = Redis::start("").await;
    let gateway = start(&format!("[redis]\n{}\ntimeout = '10s'", redis.setting())).await;
    gateway.wait_for_log("limits are shared").await;
    assert_own_terms_hold(gateway).await;
}

#[tokio::test]
async fn new_terms_keep_what_the_consumer_has_used() {
    clear_of_midnight().await;
    let config = |terms| {
        format!(
            "consumers.list = {{ name = 'acme', keys = 'k'{terms} }}
             limits.a = {{ algorithm = 'fixed_window', rate = '2/day', key = 'consumer' }}
             routes = {{ respond = {{}}, limits = 'a' }}"
        )
    };
    let gateway = Gateway::start(&config("")).await;
    assert_eq!(passes(&gateway, "/", "k").await, 2);
    assert!(gateway.reload(&config(", limits.a.rate = '5/day'")).await);
    assert_eq!(passes(&gateway, "/", "k").await, 3);
}

#[test]
fn a_mistake_in_own_terms_is_named_where_it_stands() {
    for (terms, said) in [
        ("limits.b = 'unlimited'", "no limit is named `b`"),
        ("limits.a = 'none'", "write `\"unlimited\"`"),
        ("limits.a.rate = '9/month'", "only `fixed_window` counts by the calendar month"),
        ("limits.a.rate = '1/h'", "a route costs 2, and these terms hold 1"),
    ] {
        let folder = Folder::with_config(
            "consumers.file = 'more.toml'\nlimits.a = { rate = '9/h', key = 'consumer' }
             routes = { respond = {}, limits = 'a', cost = 2 }",
        );
        folder.write("more.toml", format!("[[consumers.list]]\nname = 'a'\nkeys = 'k'\n{terms}"));
        let stderr = folder.run(&["check"]).stderr;
        assert!(stderr.contains(said) && stderr.contains("more.toml:4:"), "{stderr}");
    }
}

#[tokio::test]
async fn a_key_counts_in_any_of_its_places_and_two_keys_are_refused() {
    let before = "[consumers]\nfrom = ['header:Authorization', 'header:X-Api-Key', 'query:key']
        list = [{ name = 'a', plan = 'free', keys = 'one' }, { name = 'b', keys = 'two' }]";
    // The second applies only to a plan, which a request with two keys must not shake off.
    for limit in ["key = 'consumer'", "when.plans = 'free'"] {
        let (gateway, api) = limited(before, &format!("rate = '3/h'\n{limit}")).await;
        let bearer = |target| gateway.get(target).header("Authorization", "Bearer one");
        let two = [bearer("/?key=two"), bearer("/").header("X-Api-Key", "made-up")];
        assert_eq!((statuses(two).await, api.count()), (vec![400; 2], 0));
        let in_header = gateway.get("/").header("X-Api-Key", "one");
        let one = [bearer("/"), in_header, bearer("/?key=one"), gateway.get("/?key=one")];
        assert_eq!(statuses(one).await, [200, 200, 200, 429]);
    }
}
