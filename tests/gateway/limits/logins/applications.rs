//! Whatever a real application reads as one account is one count, or is refused.

use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;

const MUTANTS: usize = 600;

/// Each answers a login with the account that it has read, and prints its port once it listens.
async fn application(program: &str, script: &str) -> (Child, SocketAddr) {
    let mut child = Command::new(program)
        .arg(format!("{}/tests/applications/{script}", env!("CARGO_MANIFEST_DIR")))
        .env("NODE_PATH", "/usr/share/nodejs")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let port = in_time(lines.next_line()).await.unwrap().expect("the application starts");
    (child, ([127, 0, 0, 1], port.parse().unwrap()).into())
}

/// The login with a sign that parsers treat differently, put in or in place of one of its own.
fn mutant(login: &Login, random: &mut fastrand::Rng) -> Login {
    const SIGNS: [&str; 22] = [
        " ", "\t", "\n", "\r", "\r\n", "\0", "\"", "'", "\\", ";", "&", "=", "+", "%", "%00",
        "%20", "[", "]", "--b", ",", "*", "",
    ];
    let (mut login, sign) = (login.clone(), SIGNS[random.usize(..SIGNS.len())]);
    let in_type = random.u8(..5) == 0 && !sign.contains(['\r', '\n', '\0']);
    let mut bytes =
        if in_type { login.headers[0].1.clone().into_bytes() } else { login.body.clone() };
    let at = random.usize(..bytes.len());
    bytes.splice(at..at + random.usize(..2), sign.bytes());
    if in_type {
        login.headers[0].1 = String::from_utf8(bytes).unwrap();
    } else {
        login.body = bytes;
    }
    login
}

async fn no_guess_gets_past_the_limit(program: &str, script: &str) {
    let (_child, direct) = application(program, script).await;
    let gateway = Gateway::start(&format!(
        "{TRUSTING}limits.a = {{ rate = '3/day', key = 'json:username' }}
         routes = {{ upstream = 'http://{direct}', limits = 'a' }}"
    ))
    .await;
    for ordinary in &readable()[..3] {
        assert_eq!(ordinary.to(gateway.address).await.body, "pat@example.org");
    }

    let refused = unreadable().into_iter().map(|(login, ..)| login);
    let mut logins: Vec<_> = readable().into_iter().chain(refused).chain(ambiguous()).collect();
    let (mut random, count) = (fastrand::Rng::with_seed(13), logins.len());
    for _ in 0..MUTANTS {
        logins.push(mutant(&logins[random.usize(..count)], &mut random));
    }
    let mut understood = 0;
    for (login, guess) in logins.iter().zip(guesses(&gateway, &logins)) {
        if login.to(direct).await.body == "pat@example.org" {
            understood += 1;
            let status = guess.status().await;
            assert!([400, 415, 429].contains(&status), "{status} for {:?}", guess.text());
        }
    }
    assert!(understood > 50, "the application read only {understood} of them as the account");
}

#[tokio::test]
#[ignore = "needs Express"]
async fn express() {
    no_guess_gets_past_the_limit("node", "express_login.cjs").await;
}

#[tokio::test]
#[ignore = "needs Django"]
async fn django() {
    no_guess_gets_past_the_limit("/usr/bin/python3", "django_login.py").await;
}

#[tokio::test]
#[ignore = "needs FastAPI"]
async fn fastapi() {
    no_guess_gets_past_the_limit("/usr/bin/python3", "fastapi_login.py").await;
}
