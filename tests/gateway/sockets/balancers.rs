//! The settings in the page on load balancers find the client in requests shaped as each one sends them.

use crate::attributes::address_lists::Publisher;
use crate::support::*;

const CLIENT: &str = "198.51.100.7";
const FORGED: &str = "192.0.2.66";

/// The example under this heading.
fn settings(heading: &str) -> &'static str {
    let page = include_str!("../../../docs/load-balancers.md");
    let section = page.split_once(&format!("## {heading}\n")).unwrap().1;
    section.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

/// A test connects from loopback, so that takes the place of the `network` that the balancer is in.
async fn start(settings: &str, network: &str) -> Gateway {
    assert!(settings.contains(network));
    let settings = settings.replace(network, "127.0.0.1").replace("0.0.0.0:8080", "127.0.0.1:0");
    Gateway::start(&format!("{settings}\n[[routes]]\nredirect.to = 'http://a/{{ip}}'")).await
}

fn client_in(answer: &Answer) -> &str {
    answer.header("location").strip_prefix("http://a/").unwrap()
}

#[tokio::test]
async fn behind_an_aws_application_balancer() {
    let gateway = start(settings("AWS Application Load Balancer"), "10.0.0.0/24").await;
    for hops in [CLIENT.into(), format!("{FORGED}, {CLIENT}"), format!("{FORGED}, {CLIENT}:8443")] {
        assert_eq!(client_in(&gateway.get("/").from(&hops).await), CLIENT);
    }
}

#[tokio::test]
async fn behind_an_aws_network_balancer() {
    let gateway = start(settings("AWS Network Load Balancer"), "10.0.0.0/24").await;
    let mut wire = Wire::connect(gateway.address).await;
    wire.send(b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc6\x33\x64\x07\x0a\0\0\x01\x04\xd2\x1f\x90")
        .await;
    wire.send(gateway.get("/").from(FORGED).text()).await;
    assert_eq!(client_in(&wire.answer().await), CLIENT);
}

#[tokio::test]
async fn behind_googles_balancer_whose_own_address_comes_last() {
    let gateway = start(settings("Google Cloud Application Load Balancer"), "35.191.0.0/16").await;
    for supplied in [String::new(), format!("{FORGED},"), format!("{FORGED},203.0.113.10,")] {
        let answer = gateway.get("/").from(&format!("{supplied}{CLIENT},203.0.113.10")).await;
        assert_eq!(client_in(&answer), CLIENT);
    }
}

#[tokio::test]
async fn behind_cloudflare_and_round_it() {
    for (ranges, client) in [("127.0.0.0/8\n", CLIENT), ("203.0.113.0/24\n", "127.0.0.1")] {
        let (v4, v6) = (Publisher::start(ranges).await, Publisher::start("2001:db8::/32\n").await);
        let local = settings("Cloudflare")
            .replace("https://www.cloudflare.com/ips-v4", &v4.url)
            .replace("https://www.cloudflare.com/ips-v6", &v6.url);
        assert!(!local.contains("https://"));
        let gateway = start(&local, "127.0.0.1").await;
        let answer = gateway.get("/").from(FORGED).header("CF-Connecting-IP", CLIENT).await;
        assert_eq!(client_in(&answer), client);
    }
}

#[test]
fn each_idle_timeout_outlasts_the_balancers() {
    for (heading, theirs) in [
        ("AWS Application Load Balancer", 60),
        ("Google Cloud Application Load Balancer", 600),
        ("Cloudflare", 900),
    ] {
        let file: toml::Table = toml::from_str(settings(heading)).unwrap();
        assert!(super::seconds(&file["server"]["idle_timeout"]) > theirs);
    }
}
