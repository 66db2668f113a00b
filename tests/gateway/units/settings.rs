//! How limits with a unit are written and described.

use super::*;

fn check(limit: &str, route: &str) -> Finished {
    let text = format!("[limits.a]\n{limit}\n[[routes]]\nrespond = {{}}\n{route}");
    Folder::with_config(&text).run(&["check"])
}

#[test]
fn check_says_what_each_unit_allows() {
    for (limit, words) in [
        (
            "unit = 'LLM Tokens'\nrate = '100_000 tokens per min'",
            "100,000 tokens per minute, 100,000 tokens at once",
        ),
        (
            "unit = 'bytes'\nrate = '5 mib / s'",
            "5 MiB per second, 256 KiB at once, more are slowed down",
        ),
        ("unit = 'bytes'\nrate = '1.5GB/h'\nburst = '10MB'", "1.5 GB per hour, 10 MB at once"),
        (
            "unit = 'bytes'\nrate = '100GB/month'\ndirection = 'upload'",
            "100 GB in each calendar month (UTC), for each address; only uploads count",
        ),
        (
            "unit = 'messages'\nrate = '10/s'\nmax_wait = '5s'",
            "10 messages at once, more wait up to 5 seconds",
        ),
    ] {
        let checked = check(limit, "limits = ['a']\ncost = 7");
        assert!(
            checked.stdout.contains(words) && !checked.stdout.contains("costs"),
            "{}{}",
            checked.stdout,
            checked.stderr
        );
    }
}

#[test]
fn a_setting_that_would_do_nothing_is_a_mistake() {
    for (limit, cause) in [
        ("rate = '5MiB/s'", "set `unit = \"bytes\"`"),
        ("unit = 'bytes'\nrate = '100Mb/s'", "not bits"),
        ("unit = 'bytes'\nrate = '10r/s'", "SIZE/PERIOD"),
        ("unit = 'bytes'\nalgorithm = 'concurrency'\nmax = 1", "only requests"),
        ("unit = 'bytes'\nalgorithm = 'sliding_log'\nrate = '1GB/day'", "every piece"),
        ("unit = 'bytes'\nrate = '1MB/s'\nmax_wait = '1s'", "as long as it takes"),
        ("unit = 'bytes'\nrate = '1MB/s'\nmax_output = 5", "not for bytes"),
        ("unit = 'messages'\nrate = '1/s'\nqueue = 5", "without a `queue`"),
        (
            "unit = 'messages'\nrate = '1/s'\nban = { after = 1, duration = '1h' }",
            "`ban` has no meaning",
        ),
        ("unit = 'llm_tokens'\nrate = '1/s'\ncost_header = 'X'", "`cost_header` has no meaning"),
        ("unit = 'llm_tokens'\nrate = '${UNSET_RATE}'", "UNSET_RATE"),
        ("rate = '1/s'\ndirection = 'upload'", "not for requests"),
    ] {
        let said = check(limit, "limits = ['a']").stderr;
        assert!(said.contains(cause) && said.matches("-->").count() == 1, "{limit}\n{said}");
    }
    let weighed = check("unit = 'bytes'\nrate = '1MB/s'", "limits = [{ name = 'a', cost = 2 }]");
    assert!(weighed.stderr.contains("costs the bytes that it uses"));
}

#[tokio::test]
async fn a_cost_of_nothing_turns_a_unit_off_and_a_new_unit_starts_a_new_count() {
    let api = Api::start().await;
    let config = |unit| {
        format!(
            "limits.a = {{ unit = '{unit}', rate = '9/h', algorithm = 'sliding_counter' }}
             route_defaults = {{ upstream = '{}', limits = ['a'] }}
             routes = [{{ path = '/' }}, {{ path = '/free', cost = 0 }}, {{ path = '/usage', usage = true }}]",
            api.url
        )
    };
    let gateway = Gateway::start(&config("bytes")).await;
    assert_eq!(gateway.post("/free", "over nine bytes").statuses(2).await, [200; 2]);
    assert_eq!((gateway.post("/", "abc").await.status, used(&gateway).await), (200, 5));
    assert!(gateway.reload(&config("requests")).await);
    assert_eq!(used(&gateway).await, 0);
}
