//! A system clock that is wrong for a while.

use super::*;

async fn start_at(pebble: &Pebble, offset: &str) -> Gateway {
    let folder = Folder::with_config(&pebble.config(&["a.test"], TLS));
    Gateway::spawn(&folder, folder.run_at(offset)).await
}

#[tokio::test]
#[ignore = "needs pebble and faketime"]
async fn a_failure_under_a_clock_far_ahead_spoils_no_later_certificate() {
    let mut pebble = Pebble::start().await;
    pebble.kill().await;
    let mut ahead = start_at(&pebble, "+400d").await;
    wait_for_failure(&ahead, "a.test").await;
    ahead.stop().await;

    pebble.launch().await;
    let gateway = Gateway::start_in(&ahead.folder).await;
    pebble.tls.pass_to(&[gateway.address]);
    pebble.wait_for(&gateway, "a.test").await;
    assert_eq!(pebble.issued(), 1);
}

#[tokio::test]
#[ignore = "needs pebble and faketime"]
async fn a_certificate_from_under_a_clock_ahead_is_renewed_neither_at_once_nor_late() {
    let pebble = Pebble::start().await;
    let mut ahead = start_at(&pebble, "+80d").await;
    pebble.tls.pass_to(&[ahead.address]);
    let first = pebble.wait_for(&ahead, "a.test").await;
    assert_has(&status(&ahead, "a.test").await["error"], &["check the clock"]);
    ahead.stop().await;

    let gateway = Gateway::start_in(&ahead.folder).await;
    eventually("the alert ends", async || status(&gateway, "a.test").await["failures"] == 0).await;
    let days = (seconds_until(&status(&gateway, "a.test").await["renews"]) + 3600) / 86400;
    assert_eq!((days, pebble.orders()), (60, 1));
    assert_eq!(pebble.served(&gateway, "a.test").await, Some(first));
}
