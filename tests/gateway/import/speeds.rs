//! Downloads take as long through the gateway as through nginx.

use std::ops::Range;
use std::time::Instant;

use futures_util::future::join_all;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::pair::{Pair, Side, fixture};
use crate::proxy::kit::Steps;
use crate::support::*;

const SIZE: usize = 500 << 10;

/// nginx counts by the whole seconds of the clock, and so takes up to one longer.
fn about(seconds: f64) -> Range<f64> {
    seconds - 0.3..seconds + 1.7
}

async fn serve_files(listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        let mut wire = Wire(BufReader::new(listener.accept().await.unwrap().0));
        connections.spawn(async move {
            wire.request_head().await;
            let head =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {SIZE}\r\n\r\n");
            wire.0.write_all((head + &"x".repeat(SIZE)).as_bytes()).await.ok();
        });
    }
}

/// Makes the calls of a round at once, until they take as long as expected. A busy machine can
/// spoil a round, but cannot make a wrong speed right.
async fn assert_takes(seconds: Range<f64>, calls: impl Fn(usize) -> Vec<Call>) {
    let mut rounds: Vec<f64> = Vec::new();
    while rounds.last().is_none_or(|took| !seconds.contains(took)) {
        assert!(rounds.len() < 10, "{:.40}: {rounds:?}, not {seconds:?}", calls(0)[0].text());
        let (calls, began) = (calls(rounds.len()), Instant::now());
        let statuses = join_all(calls.iter().map(Call::status)).await;
        assert!(statuses.iter().all(|status| *status == 200));
        rounds.push(began.elapsed().as_secs_f64());
    }
    println!("{:.30?}: {rounds:.2?}", calls(0)[0].text().lines().next().unwrap());
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn downloads_take_as_long_unless_they_are_of_one_path_at_once() {
    let (listener, mut files) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), JoinSet::new());
    let address = listener.local_addr().unwrap().to_string();
    files.spawn(serve_files(listener));
    let pair = Pair::start(&fixture("speeds.conf").replace("127.0.0.1:3001", &address)).await;
    let get = |side: Side, path: String| Call::new(side.0[0], "GET", &path);

    let cases = [
        ("/", "", 4.0),
        ("/free/", "", 0.0),
        ("/after/", "", 0.0),
        ("/set/", "", 4.0),
        ("/map/", "", 4.0),
        ("/map/", "silver", 1.0),
        ("/map/", "gold", 0.0),
        ("/if/", "", 4.0),
        ("/if/", "gold", 0.0),
        ("/proxy/", "", 4.0),
        ("/unbuffered/", "", 0.0),
    ];
    for side in [pair.nginx, pair.gateway] {
        let download = |(folder, plan, seconds)| {
            let mut seconds = about(seconds);
            // nginx never makes up the time that `proxy_limit_rate` loses on a busy machine.
            if folder == "/proxy/" && side.0 == pair.nginx.0 {
                seconds.end = f64::INFINITY;
            }
            assert_takes(seconds, move |round| {
                let file = |name| get(side, format!("{folder}{plan}{name}{round}"));
                ["a", "b"].map(|name| file(name).header("X-Plan", plan)).into()
            })
        };
        join_all(cases.map(download)).await;
        let upload = Call::new(side.0[0], "POST", "/upload/").body("x".repeat(SIZE));
        assert_takes(about(0.0), |_| vec![upload.clone()]).await;
    }
    let twice = |side| move |round| vec![get(side, format!("/same{round}")); 2];
    tokio::join!(
        assert_takes(about(4.0), twice(pair.nginx)),
        assert_takes(about(9.0), twice(pair.gateway))
    );
}
