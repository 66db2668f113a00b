//! Pacing of refusals and of abandoned handshakes.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustls::version::TLS13;
use tokio::io::AsyncWriteExt;
use tokio_rustls::client::TlsStream;

use super::*;
use crate::proxy::kit::http2::{self, Client, request};

const NEARLY_A_SECOND: Duration = Duration::from_millis(990);

/// Sends batches of requests until the address is paced.
async fn flood(client: &Client) {
    eventually("refusals wait", async || {
        let began = Instant::now();
        join_all((0..150).map(|_| client.call(request("GET", "/")))).await;
        began.elapsed() >= NEARLY_A_SECOND
    })
    .await;
}

/// Paced, they would take a quarter of an hour.
async fn takes_a_thousand_refusals(mut wire: Wire) {
    in_time(async {
        for _ in 0..1000 {
            wire.send(GET).await;
            assert_eq!(wire.answer().await.status, 429);
        }
    })
    .await;
}

#[tokio::test]
async fn a_flooding_address_waits_for_its_refusals_and_for_nothing_else() {
    let api = Api::start().await;
    let open = "[[routes]]\npath = '/open'\nupstream = 'api'\ninherit_limits = false";
    let gateway = Gateway::start(&(config(&[&api.url], ONCE) + open)).await;
    let (spent_at, client) = (Instant::now(), Client::connect(gateway.address).await);
    flood(&client).await;

    let began = Instant::now();
    let refusal = gateway.get("/").await;
    assert!(refusal.status == 429 && began.elapsed() >= NEARLY_A_SECOND);
    // Two waits have passed since the hour began.
    let told = refusal.number("retry-after");
    assert!((3599 - spent_at.elapsed().as_secs()..=3599).contains(&told), "{told}");
    assert_eq!(refusal.json()["retry_after"], told);
    in_time(async {
        for _ in 0..100 {
            let _keeps_it_paced = gateway.get("/").begin().await;
            assert_eq!(gateway.get("/open").await.status, 200);
        }
    })
    .await;
    assert_eq!(status_from(2, &gateway, "").await, 200);
}

#[tokio::test]
async fn a_flood_is_paced_whatever_it_is_refused_for() {
    let api = Api::start().await;
    let keyed = "limits.keyed = { rate = '1/h', key = 'header:K', on_missing_key = 'reject' }
        route_defaults.limits = ['keyed']";
    let (denied, unrouted) =
        ("route_defaults.deny_ips = ['127.0.0.1']", "route_defaults.hosts = ['b']");
    let cases = [(keyed, 401), (denied, 403), (unrouted, 404)].map(async |(setting, status)| {
        let gateway = front(&api.url, setting).await;
        assert_eq!(gateway.get("/").await.status, status);
        flood(&Client::connect(gateway.address).await).await;
    });
    join_all(cases).await;
}

#[tokio::test]
async fn more_connections_win_a_flooding_address_no_more_refusals() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    let (pacer, mut clients) = (Client::connect(gateway.address).await, Vec::new());
    flood(&pacer).await;
    let began = Instant::now();
    for _ in 0..12 {
        clients.push(Client::connect(gateway.address).await);
    }
    let calls =
        clients.iter().flat_map(|client| (0..100).map(|_| client.call(request("GET", "/"))));
    let answers = join_all(calls).await;
    assert!(answers.iter().all(|answer| answer.status == 429));
    // Pacing alone would have answered all of them after a second.
    assert!(began.elapsed() >= 2 * NEARLY_A_SECOND);
}

#[tokio::test]
async fn http1_connections_with_futile_requests_wait_in_the_slow_line_and_do_not_time_out_there() {
    let api = Api::start().await;
    let gateway = front(&api.url, &format!("{ONCE}\nserver.header_timeout = '2s'")).await;
    flood(&Client::connect(gateway.address).await).await;
    let mut wires = Vec::new();
    for _ in 0..300 {
        wires.push(sending(1, &gateway, GET).await);
    }
    let mut began = Instant::now();
    // Eight futile requests send a connection there, and 300 turns take three seconds.
    for round in 1..=12 {
        for wire in &mut wires {
            assert_eq!(wire.answer().await.status, 429);
        }
        if round > 8 && began.elapsed() >= 3 * NEARLY_A_SECOND {
            return;
        }
        began = Instant::now();
        for wire in &mut wires {
            wire.send(GET).await;
        }
    }
    panic!("they were only paced");
}

#[tokio::test]
async fn handshakes_that_are_left_open_count_as_abandoned() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = secure(&ca, &api, "server.header_timeout = '9min'").await;
    let (client, mut open) = (ca.client(&TLS13, "http/1.1"), Vec::new());
    eventually("its handshakes are turned away", async || {
        for _ in 0..if open.len() < 600 { 150 } else { 0 } {
            open.push(stream_from(2, gateway.address).await);
        }
        client.over(stream_from(2, gateway.address).await, "a.test").await.is_err()
    })
    .await;
}

#[tokio::test]
async fn a_load_balancer_is_never_paced_and_nobody_is_with_pacing_off() {
    for setting in ["server.trusted_proxies = ['127.0.0.1']", "shield.pace_refusals = false"] {
        let api = Api::start().await;
        let gateway = front(&api.url, &format!("{ONCE}\n{setting}")).await;
        assert_eq!(gateway.get("/").await.status, 200);
        takes_a_thousand_refusals(Wire::connect(gateway.address).await).await;
    }
}

#[tokio::test]
async fn resetting_a_paced_stream_does_not_get_round_the_wait() {
    let api = Api::start().await;
    let open = "[[routes]]\npath = '/open'\nupstream = 'api'\ninherit_limits = false";
    let gateway = Gateway::start(&(config(&[&api.url], ONCE) + open)).await;
    let client = Client::connect(gateway.address).await;
    eventually("the connection rests", async || {
        flood(&client).await;
        let began = Instant::now();
        let paced = client.begin(request("GET", "/")).await;
        client.call(request("GET", "/open")).await;
        drop(paced);
        for _ in 0..5 {
            assert_eq!(client.call(request("GET", "/open")).await.status, 200);
        }
        began.elapsed() >= NEARLY_A_SECOND
    })
    .await;
}

#[tokio::test]
async fn streams_reset_in_bulk_reach_the_upstream_only_some_hundreds_a_second() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let (client, began) = (Client::connect(gateway.address).await, Instant::now());
    for round in 1..=8 {
        let mut open = Vec::new();
        for _ in 0..100 {
            open.push(client.begin(request("GET", "/").header("x-hold", "")).await);
        }
        api.wait_for(100 * round).await;
    }
    assert!(began.elapsed() >= NEARLY_A_SECOND);
    assert_eq!(http2::answer(client.begin(request("GET", "/")).await).await.unwrap().status, 200);
}

#[tokio::test]
async fn an_address_that_abandons_handshakes_is_rationed_until_it_stops() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = secure(&ca, &api, "").await;
    let client = ca.client(&TLS13, "http/1.1");
    let shakes_hands =
        async |host| client.over(stream_from(host, gateway.address).await, "a.test").await.is_ok();
    eventually("its handshakes are turned away", async || {
        for _ in 0..200 {
            stream_from(2, gateway.address).await.write_all(&[22, 3, 1]).await.ok();
        }
        !shakes_hands(2).await
    })
    .await;
    assert!(shakes_hands(3).await);
    eventually("it is forgiven", async || shakes_hands(2).await).await;
}

#[tokio::test]
async fn handshakes_that_finish_are_not_rationed() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = secure(&ca, &api, "").await;
    let client = ca.client(&TLS13, "http/1.1");
    let together = (0..300).map(|_| client.connect(gateway.address, "a.test"));
    for mut stream in join_all(together).await {
        assert!(pki::get(&mut stream).await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
async fn a_head_that_cannot_be_parsed_is_paced_like_any_refusal() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&[&api.url], ONCE)).await;
    let refuse = async || {
        let mut wire = Wire::connect(gateway.address).await;
        wire.send("GET / HTTP/1.1\r\nHost : a\r\n\r\n").await;
        let began = Instant::now();
        assert_eq!(wire.answer().await.status, 400);
        began.elapsed()
    };
    eventually("such refusals wait", async || {
        let waits = join_all((0..150).map(|_| refuse())).await;
        waits.into_iter().any(|wait| wait >= NEARLY_A_SECOND)
    })
    .await;
    gateway.stop().await;
    assert!(gateway.log().contains("refusals were paced"));
}

/// A paced address with so many TLS connections that have sent nothing, and when it spent its hour.
async fn paced_with_connections(
    api: &Api,
    settings: &str,
    count: usize,
) -> (Gateway, Vec<TlsStream<TcpStream>>, Range<Instant>) {
    let (ca, settings) = (Ca::new(), format!("server.header_timeout = '60s'\n{settings}\n{ONCE}"));
    let (gateway, mut streams) = (secure(&ca, api, &settings).await, Vec::new());
    let client = ca.client(&TLS13, "http/1.1");
    for _ in 0..count {
        streams.push(client.connect(gateway.address, "a.test").await);
    }
    let pacer =
        Client::over(ca.client(&TLS13, "h2").connect(gateway.address, "a.test").await).await;
    let before = Instant::now();
    assert_eq!(pacer.call(request("GET", "/")).await.status, 200);
    let spent = before..Instant::now();
    flood(&pacer).await;
    (gateway, streams, spent)
}

/// The whole seconds of the hour that are gone, going by a refusal's `Retry-After`.
async fn seconds_gone(stream: &mut TlsStream<TcpStream>, spent: &Range<Instant>) -> u64 {
    let answer = pki::get(stream).await;
    let told = answer.lines().find_map(|line| line.strip_prefix("retry-after: "));
    let told: u64 = told.unwrap().parse().unwrap();
    assert!(told + spent.start.elapsed().as_secs() >= 3600, "{told} is too soon");
    3600 - told
}

#[tokio::test]
async fn refusals_that_cost_a_handshake_take_turns_and_are_told_the_time_that_is_left() {
    let api = Api::start().await;
    let (_gateway, mut streams, spent) = paced_with_connections(&api, "", 150).await;
    let began = Instant::now();
    let gone = join_all(streams.iter_mut().map(|stream| seconds_gone(stream, &spent))).await;
    // Each goes out a fiftieth of a second after the one before.
    let least = NEARLY_A_SECOND + 149 * Duration::from_millis(20);
    assert!(began.elapsed() >= least);
    // The time before the request and the wait are each rounded down.
    assert!(gone.into_iter().max() >= Some((began - spent.end + least).as_secs() - 1));
}
