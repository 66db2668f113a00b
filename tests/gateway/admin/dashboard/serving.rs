//! The files, and the demo that shows them off.

use std::collections::BTreeSet;

use super::*;

#[tokio::test]
async fn every_file_is_in_the_binary_and_needs_no_token() {
    let gateway = Gateway::start(&config(&format!("token = 'sesame'\n{NEEDS_NOTHING}"))).await;
    let named =
        regex::Regex::new(r#"(?m)(?:(?:href|src)="|^import .* from "\./)([^"]+)""#).unwrap();
    let (mut wanted, mut seen) = (vec!["/".to_owned()], BTreeSet::new());
    while let Some(path) = wanted.pop() {
        let answer = gateway.admin("GET", &path).await;
        assert_eq!(answer.status, 200, "{path}");
        let policy = answer.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
        assert!(policy.contains("frame-ancestors 'none'"));
        for found in named.captures_iter(&answer.body) {
            let name = found[1].trim_start_matches("assets/");
            if seen.insert(name.to_owned()) {
                wanted.push(format!("/assets/{name}"));
            }
        }
    }
    assert!(["base.css", "main.js", "dom.js"].iter().all(|name| seen.contains(*name)), "{seen:?}");
    assert_eq!(gateway.admin("GET", "/assets/../api/v1/status").status().await, 401);
}

const DEMO: [&str; 7] = [
    "demo",
    "--listen",
    "127.0.0.1:0",
    "--listen-tls",
    "127.0.0.1:0",
    "--dashboard",
    "--listen-admin",
];

#[tokio::test]
async fn the_demo_plays_traffic_that_is_allowed_queued_refused_and_banned() {
    let folder = Folder::new();
    let address = format!("127.0.0.1:{}", free_port());
    let command = folder.command(&[&DEMO[..], &[&address]].concat());
    let gateway = Gateway::spawn(&folder, command).await;
    gateway.wait_for_log(&format!("Watch them at http://{address}/")).await;
    assert!(!gateway.log().contains("warning"), "{}", gateway.log());
    assert!(gateway.admin("GET", "/").await.body.contains("<title>Sluicegate</title>"));
    eventually("there is some of each", async || {
        let status = gateway.ask("GET", "status").await;
        let counts = ["allowed", "queued", "refused"].map(|name| &status["requests"][name]);
        counts.iter().chain([&&status["bans"]["limits"]]).all(|count| count.as_u64() > Some(0))
    })
    .await;
    // The made-up clients leave the user's own allowance alone.
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 9);
}

#[test]
fn the_demo_names_the_flag_of_an_admin_address_that_it_cannot_use() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (address, code) in [(&*taken.local_addr().unwrap().to_string(), 1), ("0.0.0.0:0", 2)] {
        let demo = Folder::new().run(&[&DEMO[..], &[address]].concat());
        assert!(demo.code == code && demo.stderr.contains("--listen-admin"), "{}", demo.stderr);
    }
}
