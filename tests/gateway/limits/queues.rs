//! Requests that wait, and requests in progress.

use std::time::{Duration, Instant};

use tokio::net::TcpStream;

use super::*;

/// A route that tells how many places of the limit `a` are free, as `remaining`.
const USAGE: &str = "[[routes]]\npath = '/usage'\nusage = true\n";

async fn wait_for_remaining(gateway: &Gateway, remaining: u64) {
    let ask = async || gateway.get("/usage").await.json()["limits"][0]["remaining"] == remaining;
    eventually("the expected number remain", ask).await;
}

/// Each waiter holds a unit of `a` while it stands in the line of `line`, so `a` counts them.
async fn with_line(before: &str, line: &str) -> (Gateway, Api) {
    let api = Api::start().await;
    let text = format!(
        "{before}\nlimits.a = {{ algorithm = 'concurrency', max = 100 }}\n[limits.line]\nkey = 'global'\n{line}
         [[routes]]\nupstream = '{}'\nlimits = ['a', 'line']\n{USAGE}",
        api.url
    );
    (Gateway::start(&text).await, api)
}

#[tokio::test]
async fn a_leaky_bucket_spaces_requests_out() {
    let (gateway, api) = limited("", "algorithm = 'leaky_bucket'\nrate = '50/s'").await;
    let started = Instant::now();
    assert_eq!(gateway.get("/").passes_at_once(8).await, 8);
    for (turn, seen) in api.seen().iter().enumerate() {
        assert!(seen.at - started >= Duration::from_millis(20) * turn as u32);
    }
}

#[tokio::test]
async fn any_window_can_delay_instead_of_refusing() {
    let delays = async |algorithm: &str| {
        let (gateway, _api) =
            limited("", &format!("algorithm = '{algorithm}'\nrate = '4/s'\nqueue = 2")).await;
        assert_eq!(gateway.get("/").passes_at_once(6).await, 6, "{algorithm}");
    };
    let algorithms = ["token_bucket", "fixed_window", "sliding_log", "sliding_counter"];
    futures_util::future::join_all(algorithms.map(delays)).await;
}

#[tokio::test]
async fn waiters_leave_in_order_and_the_rest_are_refused() {
    let (gateway, api) =
        with_line("server.workers = 3", "algorithm = 'concurrency'\nmax = 1\nqueue = 5").await;
    let mut wires = vec![gateway.get("/0").header("X-Hold", 1).begin().await];
    api.wait_for(1).await;
    for number in 1..=5 {
        wires.push(gateway.get(&format!("/{number}")).begin().await);
        wait_for_remaining(&gateway, 99 - number).await;
    }
    assert_eq!(gateway.get("/6").await.status, 429);
    api.release();
    for wire in &mut wires {
        assert_eq!(wire.answer().await.status, 200);
    }
    assert_eq!(api.seen().iter().map(|seen| &*seen.target).collect::<String>(), "/0/1/2/3/4/5");
}

#[tokio::test]
async fn waiters_that_have_left_are_not_forwarded_and_free_their_places() {
    let (gateway, api) = with_line("", "algorithm = 'leaky_bucket'\nrate = '1/h'\nqueue = 3").await;
    gateway.get("/first").await;
    let closed = gateway.get("/closed").begin().await;
    let uploading = gateway.post("/unread", &"x".repeat(40_000)).begin().await;
    let (mut http2, connection) =
        h2::client::handshake(TcpStream::connect(gateway.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::get("http://gateway.test/reset").body(()).unwrap();
    let (_response, mut stream) = http2.send_request(request, true).unwrap();
    wait_for_remaining(&gateway, 97).await;
    assert_eq!(gateway.get("/full").await.status, 429);

    drop((closed, uploading));
    stream.send_reset(h2::Reason::CANCEL);
    wait_for_remaining(&gateway, 100).await;
    // With time for one turn and not two, a request is only taken if nobody is ahead of it.
    let text = std::fs::read_to_string(gateway.folder.path("gateway.toml")).unwrap();
    assert!(gateway.reload(&text.replace("queue = 3", "queue = 3\nmax_wait = '1h'")).await);
    let _next = gateway.get("/next").begin().await;
    wait_for_remaining(&gateway, 99).await;
    assert_eq!((gateway.get("/second").await.status, api.count()), (429, 1));
}

#[tokio::test]
async fn too_many_waiters_in_all_is_overload() {
    let (gateway, _api) =
        with_line("server.max_waiting = 1", "algorithm = 'leaky_bucket'\nrate = '1/h'\nqueue = 9")
            .await;
    gateway.get("/").await;
    let _waiter = gateway.get("/").begin().await;
    wait_for_remaining(&gateway, 99).await;
    let answer = gateway.get("/").await;
    assert_eq!((answer.status, answer.number("retry-after")), (503, 1));
    wait_for_remaining(&gateway, 99).await;
}

#[tokio::test]
async fn a_wait_for_a_slot_ends_at_max_wait() {
    let (gateway, api) =
        limited("", "algorithm = 'concurrency'\nmax = 1\nqueue = 1\nmax_wait = '200ms'").await;
    let _holder = gateway.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    let started = Instant::now();
    assert_eq!(gateway.get("/").await.status, 429);
    assert!(started.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn slots_come_free_however_requests_end() {
    let api = Api::start().await;
    let resetting = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Gateway::start(&format!(
        "limits.a = {{ algorithm = 'concurrency', max = 2 }}
         limits.once = {{ rate = '1/h', key = 'global' }}
         upstreams.hasty = {{ servers = ['{url}'], response_timeout = '50ms' }}
         route_defaults.limits = ['a']
         routes = [{{ upstream = '{url}' }}, {{ path = '/timeout', upstream = 'hasty' }},
                   {{ path = '/reset', upstream = 'http://{}' }},
                   {{ path = '/once', upstream = '{url}', limits = ['once'] }}]",
        resetting.local_addr().unwrap(),
        url = api.url,
    ))
    .await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = resetting.accept().await {
            stream.readable().await.ok();
        }
    });
    let held = gateway.get("/").header("X-Hold", 1);
    let assert_both_free_then_abort = async || {
        eventually("both slots are free", async || {
            let before = api.count();
            let mut wires = [held.begin().await, held.begin().await];
            let [one, two] = wires.each_mut();
            tokio::select! {
                () = api.wait_for(before + 2) => gateway.get("/").await.status == 429,
                _ = one.head() => false,
                _ = two.head() => false,
            }
        })
        .await;
        eventually("an abort frees a slot", async || gateway.get("/").await.status == 200).await;
    };
    assert_both_free_then_abort().await;
    assert_eq!(gateway.get("/reset").statuses(3).await, [502; 3]);
    assert_both_free_then_abort().await;
    assert_eq!(gateway.get("/timeout").header("X-Hold", 1).statuses(3).await, [504; 3]);
    assert_both_free_then_abort().await;
    assert_eq!(gateway.get("/once").statuses(3).await, [200, 429, 429]);
    assert_both_free_then_abort().await;
}

#[tokio::test]
async fn a_slot_is_kept_until_the_body_ends() {
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = Gateway::start(&format!(
        "limits.a = {{ algorithm = 'concurrency', max = 1 }}
         [[routes]]\nupstream = 'http://{}'\nlimits = ['a']\n{USAGE}",
        server.local_addr().unwrap()
    ))
    .await;
    let mut client = gateway.get("/").begin().await;
    let mut upstream = Wire(tokio::io::BufReader::new(server.accept().await.unwrap().0));
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no").await;
    assert_eq!((client.head().await.status, gateway.get("/").await.status), (200, 429));
    upstream.send("k").await;
    wait_for_remaining(&gateway, 1).await;
}

#[tokio::test]
async fn a_pause_too_long_to_wait_out_is_passed_on() {
    let api = Api::start().await;
    let upstream = format!("{{ servers = ['{}'], respect_retry_after = true }}", api.url);
    let gateway =
        Gateway::start(&format!("upstreams.api = {upstream}\nroutes = [{{ upstream = 'api' }}]"))
            .await;
    gateway.get("/").header("X-Status", 429).header("X-Reply-Retry-After", 600).await;
    let answer = gateway.get("/").await;
    assert_eq!((answer.status, api.count()), (429, 1));
    assert!((570..=600).contains(&answer.number("retry-after")));
}

#[tokio::test]
async fn a_client_is_told_to_wait_as_long_as_requests_take() {
    let (gateway, api) = limited("", "algorithm = 'concurrency'\nmax = 1").await;
    assert_told_to_wait_as_long_as_requests_take(&gateway, &gateway, &api).await;
}
