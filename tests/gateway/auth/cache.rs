//! Cached answers, shared calls, and dropping them.

use std::time::Duration;

use super::*;
use crate::fleet::servers::Redis;

const CACHE: &str = "cache = '1h'";
/// What `printf %s test | sha256sum` prints.
const DIGEST: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

async fn drop_from(gateway: &Gateway, what: &str) -> u64 {
    let answer = gateway.admin("DELETE", &format!("/api/v1/auth/app/{what}")).await;
    answer.json()["dropped"].as_u64().unwrap()
}

#[tokio::test]
async fn nothing_is_cached_unless_told_nor_without_a_key_nor_a_refusal() {
    let rig = Rig::start("", "").await;
    assert_eq!((rig.call("k", "ann").statuses(3).await, rig.service.count()), (vec![200; 3], 3));

    rig.reload(CACHE, "").await;
    let session =
        |name| rig.gateway.get("/").header("Cookie", "s=1").header("X-Reply-X-Consumer", name);
    assert_eq!(rig.who(session("ann")).await, "ann on default");
    assert_eq!(rig.who(session("bob")).await, "bob on default");
    assert_eq!(rig.call("new", "cy").header("X-Status", 401).await.status, 401);
    assert_eq!(rig.who(rig.call("new", "cy")).await, "cy on default");
}

#[tokio::test]
async fn an_answer_holds_for_its_key_in_every_place_path_and_method_without_its_cookies() {
    let from = "[consumers]\nfrom = ['header:Authorization', 'header:X-Api-Key', 'cookie:key']";
    let rig = Rig::start("cache = '1h'\ncopy_headers = 'X-User'", from).await;
    let first =
        rig.call("k", "ann").header("X-Reply-X-User", "7").header("X-Reply-Set-Cookie", "s");
    assert_eq!(first.await.header("set-cookie"), "s");
    let post = || rig.gateway.post("/other", "x").header("X-Status", 401);
    for call in [post().header("Authorization", "bearer k"), post().header("Cookie", "key=k")] {
        assert!(!call.clone().await.headers.contains_key("set-cookie"));
        assert_eq!(rig.who(call).await, "ann on default");
        assert_eq!(rig.api.last().headers["x-user"], "7");
    }
    assert_eq!(rig.call("k", "ann").header("Authorization", "Bearer other").await.status, 400);
    assert_eq!((rig.service.count(), rig.metric("lookups", "cached").await), (1, 4));
    assert_eq!(post().header("Cookie", "key=k; key=other").await.status, 401);
}

#[tokio::test]
async fn no_other_credentials_can_decide_what_is_cached_under_a_key() {
    let rig = Rig::start(CACHE, "[consumers]\nfrom = ['header:X-Api-Key', 'cookie:key']").await;
    let call =
        rig.call("k", "ann").header("Authorization", "Basic b").header("Cookie", "s=1; key=k");
    assert_eq!(call.header("Connection", "X-Api-Key").await.status, 200);
    let (asked, forwarded) = (rig.service.last().headers, rig.api.last().headers);
    assert!(asked["cookie"] == "key=k" && asked["x-api-key"] == "k");
    assert!(!asked.contains_key("authorization") && forwarded["cookie"] == "s=1; key=k");
}

#[tokio::test]
async fn an_old_answer_is_used_only_while_the_service_fails_and_only_up_to_stale() {
    let rig = Rig::start("cache = '1ms'\nstale = '1h'", "").await;
    let says = async |key, status: u16| {
        tokio::time::sleep(Duration::from_millis(5)).await;
        rig.call(key, "ann").header("X-Status", status).await.status
    };
    for key in ["kept", "revoked", "dropped"] {
        assert_eq!(says(key, 200).await, 200);
    }
    assert_eq!([says("revoked", 401).await, says("revoked", 500).await], [401, 503]);
    assert_eq!(
        (drop_from(&rig.gateway, "keys/dropped").await, says("dropped", 500).await),
        (1, 503)
    );
    assert_eq!(rig.who(rig.call("kept", "bob").header("X-Status", 500)).await, "ann on default");
    assert_eq!(rig.metric("lookups", "stale").await, 1);
    rig.reload("cache = '1ms'\nstale = '2ms'", "").await;
    assert_eq!(says("kept", 500).await, 503);
}

#[tokio::test]
async fn equal_lookups_share_one_call_on_all_workers() {
    let rig = Rig::start(CACHE, "").await;
    let call = |number| {
        let call = rig.gateway.post(&format!("/{number}"), "").header("X-Api-Key", "k");
        call.header("X-Reply-Set-Cookie", "s")
    };
    let answers = rig.held_together((0..20).map(call).collect()).await;
    assert!(answers.iter().all(|answer| answer.status == 200));
    let with_cookie = answers.iter().filter(|it| it.headers.contains_key("set-cookie")).count();
    assert_eq!((answers.len(), rig.service.count(), with_cookie), (20, 1, 1));

    let redirected =
        |to| rig.call("old", "").header("X-Status", 302).header("X-Reply-Location", to);
    let answers = rig.held_together(["/a", "/b"].map(redirected).into()).await;
    assert_eq!(answers.iter().map(|it| it.header("location")).collect::<Vec<_>>(), ["/a", "/b"]);
}

#[tokio::test]
async fn without_a_cache_only_safe_requests_that_are_alike_in_all_share_a_call() {
    let rig = Rig::start("", "").await;
    let calls = async |all: [Call; 2]| {
        let before = rig.service.count();
        rig.held_together(all.into()).await;
        rig.service.count() - before
    };
    let keyed =
        |method, path| Call::new(rig.gateway.address, method, path).header("X-Api-Key", "k");
    assert_eq!(calls([keyed("GET", "/a"), keyed("GET", "/b")]).await, 2);
    assert_eq!(calls([keyed("GET", "/a"), keyed("OPTIONS", "/a")]).await, 2);
    assert_eq!(calls([keyed("GET", "/a"), keyed("GET", "/a").from("192.0.2.1")]).await, 2);
    assert_eq!(calls([keyed("POST", "/a"), keyed("POST", "/a")]).await, 2);
    assert_eq!(calls([rig.gateway.get("/a"), rig.gateway.get("/a")]).await, 2);
    // The second may be late for the first one's call, but never for all of them.
    eventually("a call is shared", async || {
        calls([keyed("GET", "/a"), keyed("GET", "/a")]).await == 1
    })
    .await;
}

#[tokio::test]
async fn a_call_outlives_the_client_that_began_it() {
    let rig = Rig::start(CACHE, "").await;
    let first = rig.call("k", "ann").header("X-Hold", 1).begin().await;
    rig.service.wait_for(1).await;
    let mut second = rig.call("k", "bob").begin().await;
    drop(first);
    eventually("the first has left", async || {
        rig.gateway.admin("GET", "/metrics").await.body.contains("outcome=\"abandoned\"")
    })
    .await;
    rig.service.release();
    assert_eq!((second.answer().await.status, rig.service.count()), (200, 1));
}

#[tokio::test]
async fn the_admin_api_drops_one_key_or_all_of_a_consumers() {
    let rig = Rig::start(CACHE, "").await;
    let fill = async || {
        let before = rig.service.count();
        for (key, consumer) in [("test", "A/B Ltd"), ("a/b", "A/B Ltd"), ("third", "other")] {
            rig.call(key, consumer).await;
        }
        rig.service.count() - before
    };
    assert_eq!([fill().await, fill().await], [3, 0]);
    let by_digest = format!("keys/sha256:{DIGEST}");
    for (what, count) in
        [("keys/a/b", 1), (&by_digest, 1), ("consumers/A%2FB%20Ltd", 2), ("keys/x", 0)]
    {
        assert_eq!((drop_from(&rig.gateway, what).await, fill().await as u64), (count, count));
    }
    for (method, path, status) in [
        ("GET", "app/keys/x", 405),
        ("DELETE", "no/keys/x", 404),
        ("DELETE", "app/keys/sha256:1", 400),
    ] {
        assert_eq!(rig.gateway.admin(method, &format!("/api/v1/auth/{path}")).await.status, status);
    }
    assert!(!rig.gateway.log().contains("a/b") && !rig.gateway.log().contains(&DIGEST[..8]));
}

#[tokio::test]
async fn a_drop_holds_against_a_lookup_that_is_under_way() {
    for what in ["keys/k", "consumers/ann"] {
        let rig = Rig::start(CACHE, "").await;
        let mut early = rig.call("k", "ann").header("X-Hold", 1).begin().await;
        rig.service.wait_for(1).await;
        drop_from(&rig.gateway, what).await;
        let revoked = rig.call("k", "ann").header("X-Status", 401);
        assert_eq!(revoked.status().await, 401);
        rig.service.release();
        assert_eq!([early.answer().await.status, revoked.status().await], [200, 401]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_drop_reaches_every_gateway_through_redis() {
    let redis = Redis::start("").await;
    let shared = format!("[redis]\n{}\ntimeout = '10s'", redis.setting());
    let rigs = [Rig::start(CACHE, &shared).await, Rig::start(CACHE, &shared).await];
    for what in ["keys/k", "consumers/ann"] {
        assert_eq!(rigs[1].call("k", "ann").await.status, 200);
        let revoked = rigs[1].call("k", "ann").header("X-Status", 401);
        assert_eq!((revoked.status().await, drop_from(&rigs[0].gateway, what).await), (200, 0));
        eventually("the other asks again", async || revoked.status().await == 401).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn drops_in_redis_of_version_1_are_read() {
    let redis = Redis::start("").await;
    let rig = Rig::start(CACHE, &format!("[redis]\n{}\ntimeout = '10s'", redis.setting())).await;
    let calls =
        [("test", "ann"), ("k", "acme"), ("other", "bob")].map(|(key, who)| rig.call(key, who));
    for call in &calls {
        assert_eq!(call.status().await, 200);
    }
    redis.ask::<()>(include_str!("../../fixtures/v1-revoked.redis").trim_end());
    let [by_key, by_consumer, other] = calls.map(|call| call.header("X-Status", 401));
    eventually("they are read", async || by_key.status().await == 401).await;
    eventually("both are", async || by_consumer.status().await == 401).await;
    assert_eq!(other.await.status, 200);
}

#[tokio::test]
async fn a_reload_keeps_the_answers_unless_they_would_mean_something_else() {
    let rig = Rig::start(CACHE, "").await;
    assert_eq!(rig.who(rig.call("k", "ann")).await, "ann on default");
    rig.reload("cache = '2h'", "[[consumers.list]]\nname = 'ann'\nplan = 'pro'").await;
    assert_eq!(rig.who(rig.call("k", "bob")).await, "ann on pro");
    rig.reload("cache = '2h'\ncopy_headers = 'X-User'", "").await;
    assert_eq!(rig.who(rig.call("k", "bob")).await, "bob on default");
    assert_eq!(rig.metric("calls", "admitted").await, 2);
}
