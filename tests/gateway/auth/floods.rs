//! Made-up keys. The allowances are by the day, so that the counts are exact on any machine.

use futures_util::future::join_all;

use super::*;

const DAILY: &str = "max_refusals = '60/day'\nmax_refusals_per_ip = '10/day'";
const UNPACED: &str = "[shield]\npace_refusals = false";

fn made_up(rig: &Rig, number: usize, from: &str) -> Call {
    rig.call(&format!("made-up-{number}"), "").header("X-Status", 401).from(from)
}

#[tokio::test]
async fn by_default_one_address_gets_few_of_its_made_up_keys_asked_about() {
    let (rig, began) = (Rig::start("", UNPACED).await, std::time::Instant::now());
    for round in 0..4 {
        join_all((0..100).map(|n| made_up(&rig, round * 100 + n, "192.0.2.1").into_future())).await;
    }
    let allowed = 50 + 4 + 5 * (began.elapsed().as_secs() as usize + 1);
    assert!((50..=allowed).contains(&rig.service.count()), "{}", rig.service.count());
}

#[tokio::test]
async fn one_flooding_address_costs_only_its_own_unknown_keys() {
    let rig = Rig::start(DAILY, UNPACED).await;
    let customer = rig.call("real", "ann").from("192.0.2.1");
    let session = rig.gateway.get("/").header("Cookie", "s=1").from("192.0.2.1");
    assert_eq!([customer.status().await, session.status().await], [200; 2]);
    for number in 0..30 {
        let answer = made_up(&rig, number, "192.0.2.1").await;
        assert_eq!(answer.status, if number < 10 { 401 } else { 429 });
    }
    assert_eq!((rig.service.count(), rig.metric("lookups", "throttled").await), (12, 20));
    assert_eq!([customer.status().await, session.status().await], [200; 2]);
    assert_eq!(rig.call("new", "bob").from("192.0.2.2").await.status, 200);
}

#[tokio::test]
async fn a_flood_from_many_addresses_is_capped_while_customers_are_served() {
    let rig = Rig::start(&format!("{DAILY}\ncache = '1ms'"), UNPACED).await;
    assert_eq!(rig.call("real", "ann").from("192.0.2.1").await.status, 200);
    for number in 0..200 {
        let answer = made_up(&rig, number, &format!("10.0.0.{}", number % 100)).await;
        assert_eq!(answer.status, if number % 100 < 20 { 401 } else { 503 });
    }
    assert_eq!(rig.service.count(), 1 + 40);
    assert_eq!(rig.call("real", "ann").from("192.0.2.9").await.status, 200);
    assert_eq!(rig.call("second", "ann").from("192.0.2.1").await.status, 200);
}

#[tokio::test]
async fn hanging_up_is_no_way_past_the_count() {
    let rig = Rig::start(DAILY, UNPACED).await;
    for number in 0..10 {
        let wire = made_up(&rig, number, "192.0.2.1").header("X-Hold", 1).begin().await;
        rig.service.wait_for(number + 1).await;
        drop(wire);
        rig.service.release();
    }
    eventually("all have ended", async || rig.metric("calls", "refused").await == 10).await;
    assert_eq!(made_up(&rig, 10, "192.0.2.1").await.status, 429);
}

#[tokio::test]
async fn keys_that_are_admitted_as_nobodys_are_capped_and_push_no_customer_out() {
    let rig = Rig::start(&format!("{DAILY}\ncache = '1h'\ncache_size = '2KiB'"), UNPACED).await;
    assert_eq!(rig.call("real", "ann").await.status, 200);
    for number in 0..15 {
        let status = rig.call(&number.to_string(), "").await.status;
        assert_eq!(status, if number < 10 { 200 } else { 429 });
    }
    assert_eq!(rig.who(rig.call("real", "bob")).await, "ann on default");
}

#[tokio::test]
async fn a_customer_is_not_taken_for_a_flood_by_its_forbidden_paths() {
    let rig = Rig::start(DAILY, UNPACED).await;
    let customer = rig.call("real", "ann");
    assert_eq!(customer.status().await, 200);
    assert_eq!(customer.clone().header("X-Status", 403).statuses(30).await, [403; 30]);
    assert_eq!(customer.status().await, 200);
}
