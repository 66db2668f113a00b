//! A customer's chart.

use super::*;

const NAME: &str = "<b>a & b</b>";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_customers_month_is_charted_and_a_partial_one_says_so() {
    let without = limited("rate = '15/day'\nkey = 'consumer'", "cost = 5");
    let without = format!("{without}[[consumers.list]]\nname = '{NAME}'\nkeys = ['key']\n");
    let with = format!("{without}[usage]\nfile = 'usage.db'\n");
    let (gateway, browser) = watch(&without).await;
    assert_eq!(browser.text("#usage").await, "");
    assert!(gateway.reload(&with).await);
    assert_eq!(gateway.get("/").header("X-Api-Key", "key").statuses(4).await, [200, 200, 200, 429]);

    browser.submit("#usage-consumer", "").await;
    browser.sees("#usage-error", "Type the consumer's name.").await;
    browser.submit("#usage-consumer", "nobody").await;
    browser.sees("#usage-found", "Nothing is counted for this name").await;
    browser.submit("#usage-consumer", NAME).await;
    browser.sees("#usage-found", "3 served, 1 refused, cost 15.").await;
    assert_eq!(browser.text("#usage-found .key").await, NAME);
    let heights =
        "['allowed', 'refused'].map((it) => $(`#usage-found rect.${it}`).getBBox().height)";
    assert_eq!(browser.value(heights).await, serde_json::json!([105, 35]));
    browser.tab_to("#usage-measure").await;
    browser.keys(DOWN).await;
    assert_eq!(browser.value(heights).await, serde_json::json!([140, 0]));

    let away = in_redis(&format!("url = 'redis://127.0.0.1:{}'", free_port()));
    assert!(gateway.reload(&format!("{with}{away}")).await);
    browser.submit("#usage-consumer", NAME).await;
    browser.sees("#usage-found", "This is partial. Cannot ask the fleet through Redis").await;
    browser.sees("#alerts", "Usage is not reaching Redis").await;
    browser.tab_to("#usage-month").await;
    browser.keys(DOWN).await;
    browser.sees("#usage-found", "Nothing is counted for this name").await;
    browser.assert_no_errors().await;
}
