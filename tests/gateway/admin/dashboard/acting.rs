//! What an operator does on the page, checked by what a client then gets.

use super::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_token_is_asked_for_kept_and_asked_for_again_when_it_changes() {
    let with_token = |token| config(&format!("token = '{token}'\n{NEEDS_NOTHING}"));
    let (gateway, browser) = (Gateway::start(&with_token("sesame")).await, Browser::start().await);
    browser.open(&gateway).await;
    browser.sees("#sign-in", "needs its admin token").await;
    assert_eq!([browser.text("#board").await, browser.text("#token-error").await], ["", ""]);
    browser.keys(&format!("barley{ENTER}")).await;
    browser.sees("#token-error", "does not accept this token").await;
    browser.keys(&format!("sesame{ENTER}")).await;
    browser.sees("#limits", "The configuration has no limits").await;
    let lasting = browser.value("[location.href, document.cookie, { ...localStorage }]").await;
    assert!(!lasting.to_string().contains("sesame"), "{lasting}");

    browser.open(&gateway).await;
    browser.sees("#pulse", "Live").await;
    assert!(gateway.reload(&with_token("millet")).await);
    browser.sees("#token-error", "does not accept this token").await;
    assert_eq!(browser.text("#board").await, "");
    browser.submit("#token", "millet").await;
    browser.press("#sign-out").await;
    browser.sees("#pulse", "Locked").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_key_is_looked_up_and_reset_only_on_confirming() {
    let (gateway, browser) = watch(&limited("rate = '3/day'", "")).await;
    let call = gateway.get("/").from(CLIENT);
    call.statuses(2).await;
    browser.submit("#lookup-client", "nobody").await;
    browser.sees("#found", "Nothing is known of this name or key").await;
    browser.submit("#lookup-client", CLIENT).await;
    browser.sees("#found", "1 of 3 left in a").await;
    assert_eq!(browser.text("#lookup-error").await, "");

    browser.press("#found .reset").await;
    browser.click("#confirm-no").await;
    assert_eq!(call.statuses(2).await, [200, 429]);
    browser.press("#found .reset").await;
    browser.sees("#confirm", "Reset 192.0.2.7?").await;
    browser.click("#confirm-yes").await;
    browser.sees("#found", "3 of 3 left in a").await;
    assert_eq!(call.statuses(4).await, [200, 200, 200, 429]);
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_banned_customer_is_unblocked_without_the_page_holding_their_secret() {
    let limit = "rate = '1/day'\nkey = 'header:X-Api-Key'\nban = { after = 2, duration = '1h' }";
    let (gateway, browser) = watch(&limited(limit, "")).await;
    let call = gateway.get("/").header("X-Api-Key", "acme-live-0123456789");
    assert_eq!(call.statuses(4).await, [200, 429, 429, 429]);
    browser.sees("#refused", "acme-l… #").await;
    browser.sees("#refused .tag", "banned").await;
    assert_eq!(browser.value("document.body.outerHTML.includes('acme-live')").await, false);

    browser.press("#refused .unblock").await;
    browser.click("#confirm-yes").await;
    browser.sees("#refused .tag", "unblocked").await;
    browser.sees("#bans", "Nobody is banned").await;
    assert_eq!(call.status().await, 200);
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_ban_is_offered_for_an_address_and_not_for_a_name_that_looks_like_one() {
    let (gateway, browser) = watch(&limited("rate = '1/day'\nkey = 'json:name'", "")).await;
    let login = gateway.post("/", r#"{"name": "198.51.100.1"}"#).from(CLIENT);
    login.header("Content-Type", "application/json").statuses(2).await;
    browser.press("#refused .key").await;
    browser.sees("#found", "198.51.100.1").await;
    assert_eq!(browser.text("#found .actions").await, "Unblock… Ban 192.0.2.7…");

    assert!(gateway.reload(&limited("rate = '1/day'", "")).await);
    gateway.get("/").from(CLIENT).statuses(2).await;
    browser.submit("#lookup-client", CLIENT).await;
    browser.sees("#found b", CLIENT).await;
    browser.press("#found .danger").await;
    browser.keys(ENTER).await;
    browser.sees("#confirm", "Ban 192.0.2.7 for 1h?").await;
    browser.click("#confirm-yes").await;
    browser.sees("#bans", CLIENT).await;
    assert_eq!(gateway.get("/").from(CLIENT).status().await, 403);
    browser.sees("#found", "An operator has banned 192.0.2.7 for").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_keyboard_alone_bans_and_unbans() {
    let (gateway, browser) = watch(&limited("rate = '99/day'", "")).await;
    let call = gateway.get("/").from(CLIENT);
    browser.tab_to("#ban-ip").await;
    browser.keys(&format!("192.0.2.0/24{TAB}soon{TAB}scraping{ENTER}")).await;
    browser.sees("#ban-error", "must be a length of time").await;
    assert!(browser.has_focus("#ban-duration[aria-invalid]").await);
    assert_eq!(call.status().await, 200);

    browser.keys(&format!("2h{ENTER}")).await;
    browser.sees("#confirm", "Ban 192.0.2.0/24 for 2h?").await;
    assert!(browser.has_focus("#confirm-no").await, "a hasty Enter bans nobody");
    browser.keys(&format!("{TAB}{ENTER}")).await;
    browser.sees("#bans", "192.0.2.0/24 2 h left · scraping").await;
    assert_eq!(call.status().await, 403);

    browser.tab_to("#bans button").await;
    gateway.get("/").from("198.51.100.1").await;
    browser.sees("#limits", "198.51.100.1").await;
    assert!(browser.has_focus("#bans button").await, "a poll leaves the focus alone");
    browser.keys(ENTER).await;
    browser.sees("#confirm", "Unban 192.0.2.0/24?").await;
    browser.keys(ENTER).await;
    browser.sees("#bans", "Nobody is banned").await;
    assert_eq!(call.status().await, 200);
    assert!(browser.has_focus("#bans").await, "the keyboard keeps its place");
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_heavy_network_is_banned_from_its_row() {
    let (gateway, browser) = watch(&config(NEEDS_NOTHING)).await;
    for client in ["192.0.2.1", "192.0.2.2", "192.0.2.3", "198.51.100.1"] {
        gateway.get("/").from(client).await;
    }
    browser.sees("#networks", "192.0.2.0/24 3 Ban… 198.51.100.0/24 1 Ban…").await;
    browser.press("#networks button").await;
    browser.keys(ENTER).await;
    browser.sees("#confirm", "Ban 192.0.2.0/24 for 1h?").await;
    browser.click("#confirm-yes").await;
    browser.sees("#networks", "192.0.2.0/24 3 banned 198.51.100.0/24 1 Ban…").await;
    assert_eq!(gateway.get("/").from("192.0.2.200").status().await, 403);
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_pasted_list_is_banned_unless_it_has_a_mistake() {
    let (gateway, browser) = watch(&config(NEEDS_NOTHING)).await;
    browser.submit("#ban-ip", "192.0.2.1, nobody").await;
    browser.sees("#ban-error", "Entry 2, \"nobody\", is no address or network").await;
    assert!(browser.has_focus("#ban-ip[aria-invalid]").await);

    let lines = r"192.0.2.1\n192.0.2.2\r\n2001:db8::/32\n";
    browser.value(&format!("document.execCommand('insertText', false, '{lines}')")).await;
    browser.keys(ENTER).await;
    browser.sees("#confirm", "Ban 3 addresses or networks for 1h?").await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", "3 addresses or networks are banned").await;
    assert_eq!(gateway.get("/").from("192.0.2.2").status().await, 403);
    browser.assert_no_errors().await;
}
