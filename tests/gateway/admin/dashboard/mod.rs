//! The dashboard, in a real browser.

mod acting;
mod browser;
mod certificates;
mod fleet;
mod serving;
mod truth;
mod usage;
mod watching;

pub use browser::Browser;
use browser::*;

use super::*;

const CLIENT: &str = "192.0.2.7";

/// Heavy keys are listed for only half a minute, so the slow start comes before any traffic.
async fn watch(config: &str) -> (Gateway, Browser) {
    let (gateway, browser) = (Gateway::start(config).await, Browser::start().await);
    browser.open(&gateway).await;
    browser.sees("#pulse", "Live").await;
    (gateway, browser)
}
