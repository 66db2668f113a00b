//! The alerts for certificates from ACME.

use super::*;

#[tokio::test]
#[ignore = "needs chromedriver"]
async fn a_certificate_that_cannot_be_got_is_an_alert_with_its_cause() {
    let ca = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (gateway, browser) = watch(&config(&format!(
        "[acme]\ndirectory = 'https://{}/dir'\n{LISTENER}tls = 'acme'\n{NEEDS_NOTHING}hosts = ['a.test']",
        ca.local_addr().unwrap()
    )))
    .await;
    drop(ca.accept().await);
    gateway.wait_for_log("cannot get a certificate").await;
    browser.sees("#alerts", "HTTPS fails for a.test. For a.test: cannot use 127.0.0.1").await;
}
