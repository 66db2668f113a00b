//! Headless Chromium, driven over WebDriver.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, geteuid, kill_process_group};
use serde_json::json;

use super::*;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const HOME: &str = "\u{e011}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --window-size=1360,1000";

pub struct Browser {
    driver: Child,
    address: SocketAddr,
    session: String,
    _profile: Folder,
}

impl Browser {
    pub async fn start() -> Self {
        let (folder, address) = (Folder::new(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", address.port())).env("TMPDIR", folder.path(""));
        // The browser joins this group, and so ends with the driver.
        command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
        let driver = command.spawn().expect("chromedriver is not on the PATH");
        let mut browser = Self { driver, address, session: "/session".into(), _profile: folder };
        eventually("the driver listens", async || std::net::TcpStream::connect(address).is_ok())
            .await;

        let as_root = geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.split_whitespace().chain(as_root).collect();
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "WARNING" },
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let call = Call::new(self.address, "POST", &format!("{}{path}", self.session));
        let mut wire = call.header("Host", self.address).body(body.to_string()).begin().await;
        // A browser can take long to start on a busy machine.
        let answering = tokio::time::timeout(4 * PATIENCE, wire.0.get_ref().readable());
        answering.await.expect("the driver does not answer").unwrap();
        let answer = wire.answer().await;
        assert_eq!(answer.status, 200, "{path} {body}: {}", answer.body);
        answer.json()["value"].take()
    }

    pub async fn open(&self, gateway: &Gateway) {
        self.go_to(&format!("http://{}/", gateway.admin_address())).await;
    }

    pub async fn go_to(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn emulate(&self, command: &str, settings: Value) {
        let command = json!({ "cmd": format!("Emulation.{command}"), "params": settings });
        self.post("/goog/cdp/execute", command).await;
    }

    /// The value of an expression, in which `$` is `querySelector`.
    pub async fn value(&self, expression: &str) -> Value {
        let script = format!("const $ = (css) => document.querySelector(css); return {expression}");
        self.post("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    pub async fn wait_until(&self, expression: &str) {
        eventually(expression, async || self.value(expression).await == true).await;
    }

    /// What can be seen of the first match, with single spaces.
    pub async fn text(&self, selector: &str) -> String {
        let element = format!("$({})", json!(selector));
        let text =
            self.value(&format!("{element}?.checkVisibility() && {element}.innerText")).await;
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub async fn sees(&self, selector: &str, wanted: &str) {
        self.sees_while(selector, wanted, async || ()).await;
    }

    /// Does `act` again and again meanwhile.
    pub async fn sees_while(&self, selector: &str, wanted: &str, act: impl AsyncFn()) {
        let mut last = None;
        eventually(&format!("{selector} shows {wanted:?}"), async || {
            act().await;
            let text = self.text(selector).await;
            if last.as_ref() != Some(&text) {
                println!("{selector} shows {text:?}");
            }
            last.insert(text).contains(wanted)
        })
        .await;
    }

    /// The driver's path to the first match, once it can be seen.
    async fn element(&self, selector: &str) -> String {
        let element = format!("$({})", json!(selector));
        self.wait_until(&format!("{element}?.checkVisibility()")).await;
        let reference = self.value(&element).await;
        let id = reference.as_object().and_then(|only| only.values().next()?.as_str());
        format!("/element/{}", id.unwrap())
    }

    /// Only for what stays in its place: a poll can move the rest from under the pointer.
    pub async fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    /// Focuses it, and presses Enter.
    pub async fn press(&self, selector: &str) {
        let element = self.element(selector).await;
        self.post(&format!("{element}/value"), json!({ "text": ENTER })).await;
    }

    /// Types over what the field holds, and presses Enter.
    pub async fn submit(&self, selector: &str, text: &str) {
        let element = self.element(selector).await;
        self.post(&format!("{element}/clear"), json!({})).await;
        self.post(&format!("{element}/value"), json!({ "text": format!("{text}{ENTER}") })).await;
    }

    /// Types wherever the focus is.
    pub async fn keys(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Value = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.post("/actions", json!({ "actions": [keyboard] })).await;
    }

    pub async fn has_focus(&self, selector: &str) -> bool {
        self.value(&format!("document.activeElement.matches({})", json!(selector))).await == true
    }

    pub async fn tab_to(&self, selector: &str) {
        for _ in 0..50 {
            self.keys(TAB).await;
            if self.has_focus(selector).await {
                return;
            }
        }
        panic!("Tab never reaches {selector}");
    }

    /// No script has thrown, and none has run into the content security policy.
    pub async fn assert_no_errors(&self) {
        let log = self.post("/se/log", json!({ "type": "browser" })).await;
        let is_expected = |entry: &Value| {
            entry["source"] == "network" && entry["message"].to_string().contains("/api/v1/")
        };
        assert!(log.as_array().unwrap().iter().all(is_expected), "{log:#}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.driver), Signal::KILL).ok();
        self.driver.wait().ok();
    }
}
