//! Renewal, failure and back-off.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::balancer::Balancer;
use super::front::Front;
use super::*;

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_short_lived_certificate_is_renewed_by_the_challenge_that_worked_with_no_gap() {
    let pebble = Pebble::issuing_for(20).await;
    pebble.tls.pass_to(&[]);
    let gateway = Gateway::start(&pebble.config(&["a.test"], &format!("{TLS}{LISTENER}"))).await;
    pebble.http.pass_to(&[gateway.addresses()[1]]);
    let first = pebble.wait_for(&gateway, "a.test").await;
    let is_renewed = async || pebble.served(&gateway, "a.test").await.unwrap() != first;
    eventually("it is renewed", is_renewed).await;
    assert_eq!((pebble.accounts(), pebble.orders(), pebble.issued()), (1, 3, 2));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn the_old_certificate_stays_while_the_ca_is_away_and_a_lost_account_is_replaced() {
    let mut pebble = Pebble::issuing_for(20).await;
    let gateway = pebble.gateway(&pebble.config(&["a.test"], TLS)).await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    pebble.kill().await;
    assert_has(&wait_for_failure(&gateway, "a.test").await["error"], &["cannot use 127.0.0.1"]);
    assert_eq!(pebble.served(&gateway, "a.test").await.as_ref(), Some(&first));
    assert!(gateway.metrics().await.count("acme_failures{host='a.test'}") > 0);
    gateway.wait_for_log("WARN cannot renew the certificate for a.test").await;

    pebble.launch().await;
    eventually("it is renewed", async || status(&gateway, "a.test").await["failures"] == 0).await;
    assert_ne!(pebble.wait_for(&gateway, "a.test").await, first);
    gateway.wait_for_log("the CA no longer takes the account").await;
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_certificate_that_runs_out_is_told_of() {
    let mut pebble = Pebble::issuing_for(12).await;
    let gateway = pebble.gateway(&pebble.config(&["a.test"], TLS)).await;
    pebble.wait_for(&gateway, "a.test").await;
    pebble.kill().await;
    gateway.wait_for_log("ERROR the certificate for a.test has expired").await;
    assert_has(gateway.log(), &["and has not been renewed"]);
    assert_eq!(status(&gateway, "a.test").await["state"], "expired");
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_failing_name_holds_up_no_other_and_backs_off_over_reloads_and_restarts() {
    let pebble = Pebble::start().await;
    let text = |hosts: &[&str]| {
        pebble.config(
            &[&["broken.test", "blocked.test"], hosts].concat(),
            &format!("{TLS}{LISTENER}"),
        )
    };
    let mut gateway = pebble.gateway(&text(&["a.test"])).await;
    pebble.http.pass_to(&[gateway.addresses()[1]]);
    pebble.wait_for(&gateway, "a.test").await;
    let broken = wait_for_failure(&gateway, "broken.test").await;
    assert_has(
        &broken["error"],
        &["tls-alpn-01: the CA says", "http-01: the CA says", "(connection)"],
    );
    assert!((60..=120).contains(&seconds_until(&broken["retries"])), "{broken}");
    assert_has(
        &wait_for_failure(&gateway, "blocked.test").await["error"],
        &["(rejectedIdentifier)"],
    );
    gateway.wait_for_log("ERROR cannot get a certificate for broken.test").await;
    assert_has(pebble.connect(gateway.address, "broken.test").await.unwrap_err(), &["alert"]);
    assert_eq!(pebble.orders(), 3);

    // By the time a new name has its certificate, any other that was due has been ordered too.
    assert!(gateway.reload(&text(&["a.test", "b.test"])).await);
    pebble.wait_for(&gateway, "b.test").await;
    gateway.stop().await;
    gateway.folder.write_config(&text(&["a.test", "b.test", "c.test"]));
    pebble.tls.hold();
    let gateway = Gateway::start_in(&gateway.folder).await;
    pebble.tls.pass_to(&[gateway.address]);
    pebble.wait_for(&gateway, "c.test").await;
    assert_eq!((status(&gateway, "broken.test").await, pebble.orders()), (broken, 5));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn the_cas_advice_moves_the_renewal() {
    let pebble = Pebble::issuing_for(100).await;
    let front = Front::start(&pebble, "renewalInfo").await;
    let window = |from: i64| {
        let [start, end] = [from, from + 2]
            .map(|it| (Timestamp::now() + SignedDuration::from_secs(it)).to_string());
        json!({ "suggestedWindow": { "start": start, "end": end } })
    };
    // No number is too large.
    front.answer(200, u64::MAX, window(65));
    let gateway = pebble.gateway(&config(&pebble.table(front.port), &["a.test"], TLS)).await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    gateway.wait_for_log("as the CA advises").await;
    let id = instant_acme::CertificateIdentifier::try_from(&first).unwrap();
    assert_eq!(front.paths()[0], format!("/own/{id}"));

    // As before a revocation. Without advice, it would be renewed after 50 s.
    front.answer(200, 1, window(-3600));
    eventually("it is renewed", async || pebble.served(&gateway, "a.test").await.unwrap() != first)
        .await;
    // pebble does not take an order that names the old certificate, so a plain one follows.
    assert_eq!((pebble.issued(), pebble.orders()), (2, 3));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_cas_retry_after_is_heeded_and_its_answers_are_held_to_a_size() {
    let pebble = Pebble::start().await;
    let front = Front::start(&pebble, "newOrder").await;
    let detail = format!("too many\nINFO forged {}", "x".repeat(5000));
    front.answer(
        429,
        7200,
        json!({ "type": "urn:ietf:params:acme:error:rateLimited", "detail": detail }),
    );
    let text = |hosts| config(&pebble.table(front.port), hosts, TLS);
    let gateway = Gateway::start(&text(&["a.test"])).await;
    let found = wait_for_failure(&gateway, "a.test").await;
    assert!((7100..=7200).contains(&seconds_until(&found["retries"])), "{found}");
    assert_has(&found["error"], &["too many INFO forged"]);
    assert!(found["error"].as_str().unwrap().len() < 1000);
    assert_eq!(front.paths().len(), 1);

    front.answer(200, 1, " ".repeat(1 << 20));
    assert!(gateway.reload(&text(&["b.test"])).await);
    assert_has(&wait_for_failure(&gateway, "b.test").await["error"], &["length limit"]);
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn an_order_outlasts_a_short_outage_of_the_ca() {
    let (pebble, way_to_ca) = (Pebble::start().await, Balancer::start().await);
    let ca = [([127, 0, 0, 1], pebble.port).into()];
    way_to_ca.pass_to(&ca);
    let gateway = Gateway::start(&config(&pebble.table(way_to_ca.port), &["a.test"], TLS)).await;
    eventually("the CA asks", async || !pebble.tls.seen().is_empty()).await;
    way_to_ca.pass_to(&[]);
    let before = way_to_ca.seen().len();
    eventually("two polls fail", async || way_to_ca.seen().len() >= before + 2).await;
    way_to_ca.pass_to(&ca);
    pebble.tls.pass_to(&[gateway.address]);
    pebble.wait_for(&gateway, "a.test").await;
    assert_eq!(pebble.orders(), 1);
}
