//! A limit on guesses at one account, however a login is written.

mod applications;

use std::io::Write;

use super::*;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=b";

#[derive(Clone)]
struct Login {
    query: &'static str,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Login {
    fn new(media_type: &str, body: impl AsRef<[u8]>) -> Self {
        let headers = vec![("Content-Type", media_type.into())];
        Self { query: "", headers, body: body.as_ref().into() }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    fn to(&self, address: std::net::SocketAddr) -> Call {
        let call = Call::new(address, "POST", &format!("/login{}", self.query)).body(&self.body);
        self.headers.iter().fold(call, |call, (name, value)| call.header(name, value))
    }
}

fn json(value: &str) -> Login {
    Login::new(JSON, format!(r#"{{"username":{value},"password":"x"}}"#))
}

/// Each part is its disposition's parameters, with any further headers, and its value.
fn multipart(parts: &[(&str, &str)]) -> Login {
    let part = |(head, value): &(&str, &str)| {
        format!("--b\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n")
    };
    Login::new(MULTIPART, parts.iter().map(part).collect::<String>() + "--b--\r\n")
}

/// Logins as `pat@example.org` that clients really send, or that are plain enough to count.
fn readable() -> Vec<Login> {
    let (object, name) = (r#"{"username":"pat@example.org"}"#, "pat@example.org");
    vec![
        json(r#""pat@example.org""#),
        Login::new(FORM, "username=pat%40example.org&password=x"),
        multipart(&[(r#"name="username""#, name), (r#"name="a"; filename="é;.txt""#, "x")]),
        multipart(&[("name=username\r\nContent-Type: text/plain; charset=utf-8", name)]),
        Login::new("application/json; charset=UTF-8", format!("\u{feff}{object}")),
        Login::new("application/vnd.api+json", object),
        Login::new("text/plain", object),
        Login::new(FORM, object),
        Login::new(&format!("{FORM}; charset=ISO-8859-1"), "username=%A0pat@example.org"),
        Login::new(FORM, "\u{feff}username=pat@example.org"),
        Login::new(FORM, "a=1;username=pat@example.org"),
        Login::new(FORM, "a=1&[username]=pat@example.org"),
        Login::new(JSON, r#"{"user_name":"pat@example.org"}"#),
        Login { query: "?username=pat@example.org", ..Login::new(JSON, "{}") },
        Login { query: "?username=PAT@example.org", ..Login::new(JSON, object) },
        json(r#""ｐat@example.org""#),
        json(r#""pat @example.org""#),
        json(r#""\u001fPAT@example.org\u0085""#),
        json(r#""p\u200bat\uff20example.org""#),
    ]
}

/// Logins that some application reads as that account, with the status and a word of the cause.
fn unreadable() -> Vec<(Login, u16, &'static str)> {
    let (object, name) = (r#"{"username":"pat@example.org"}"#, "pat@example.org");
    let utf16: Vec<_> = object.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(object.as_bytes()).unwrap();
    let base64 = "name=username\r\nContent-Transfer-Encoding: base64";
    let hidden = format!("x--b\r\nContent-Disposition: form-data; name=username\r\n\r\n{name}");
    vec![
        (json(r#""pat@example.org","a":NaN"#), 400, "JSON"),
        (Login::new(FORM, format!("/*&username=decoy&*/{object}")), 400, "JSON"),
        (Login::new(JSON, &utf16), 400, "JSON"),
        (Login::new("application/json; charset=utf-16le", &utf16), 415, "UTF-8"),
        (
            Login::new(&format!("{FORM}; charset=utf-7"), "username=%2BAHA-at@example.org"),
            415,
            "UTF-8",
        ),
        (
            Login::new(JSON, gzip.finish().unwrap()).with("Content-Encoding", "gzip"),
            415,
            "uncompressed",
        ),
        (Login::new(JSON, r#"[["username","pat@example.org"]]"#), 400, "object"),
        (json(r#"["pat@example.org"]"#), 400, "plain text"),
        (json(r#"{"$eq":"pat@example.org"}"#), 400, "plain text"),
        (Login::new(FORM, "username[]=pat@example.org"), 400, "plain text"),
        (Login::new(FORM, "username=pat%FF@example.org"), 400, "UTF-8"),
        (
            Login::new("text/xml", format!("<a><username>{name}</username></a>")),
            415,
            "JSON or a form",
        ),
        (Login::new(JSON, object).with("Content-Type", FORM), 400, "Content-Type"),
        (multipart(&[(base64, "cGF0QGV4YW1wbGUub3Jn")]), 415, "transfer encoding"),
        (multipart(&[("name*=utf-8''username", name)]), 400, "multipart"),
        (multipart(&[("name=a; name=username", name)]), 400, "multipart"),
        (multipart(&[(r#"name="user\name""#, name)]), 400, "multipart"),
        (multipart(&[("name=a", &hidden)]), 400, "multipart"),
    ]
}

fn ambiguous() -> Vec<Login> {
    vec![
        Login { query: "?username=pat@example.org", ..Login::new(FORM, "username=decoy") },
        Login { query: "?username=decoy", ..json(r#""pat@example.org""#) },
        json(r#""decoy","username":"pat@example.org""#),
        Login::new(FORM, "username=decoy&USERNAME=pat@example.org"),
        multipart(&[("name=username", "decoy"), ("name=username", "pat@example.org")]),
    ]
}

/// Each guess comes from another address.
fn guesses(gateway: &Gateway, logins: &[Login]) -> Vec<Call> {
    let from = |number: usize| format!("198.51.{}.{}", number / 250, number % 250);
    logins.iter().enumerate().map(|(at, it)| it.to(gateway.address).from(&from(at))).collect()
}

#[tokio::test]
async fn every_readable_login_arrives_and_counts_as_its_account() {
    for key in ["json:username", "form:username"] {
        let (logins, count) = (readable(), readable().len());
        let (gateway, api) =
            limited(TRUSTING, &format!("rate = '{count}/day'\nkey = '{key}'")).await;
        assert_eq!(statuses(guesses(&gateway, &logins)).await, vec![200; count], "{key}");
        assert_eq!(statuses(guesses(&gateway, &logins)).await, vec![429; count], "{key}");
        assert!(api.seen().iter().zip(&logins).all(|(seen, login)| seen.body == login.body));
        assert_eq!(json(r#""sam@example.org""#).to(gateway.address).await.status, 200);
    }
}

#[tokio::test]
async fn a_login_that_cannot_be_read_is_refused_with_the_cause() {
    let (gateway, api) = limited("", "rate = '5/h'\nkey = 'json:username'").await;
    let twice = ambiguous().into_iter().map(|login| (login, 400, "twice"));
    for (login, status, cause) in unreadable().into_iter().chain(twice) {
        let (call, answer) = (login.to(gateway.address), login.to(gateway.address).await);
        assert_eq!(answer.status, status, "{}", call.text());
        assert!(answer.json()["detail"].as_str().unwrap().contains(cause), "{answer:?}");
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn on_missing_key_decides_on_a_login_that_cannot_be_read() {
    let logins: Vec<_> = unreadable().into_iter().map(|(login, ..)| login).collect();
    for (way, status) in [("ip", 200), ("skip", 200), ("reject", 401)] {
        let limit = format!("rate = '1/h'\nkey = 'json:username'\non_missing_key = '{way}'");
        let (gateway, _api) = limited(TRUSTING, &limit).await;
        assert_eq!(statuses(guesses(&gateway, &logins)).await, vec![status; logins.len()]);
        assert_eq!(statuses(guesses(&gateway, &ambiguous())).await, [400; 5]);
    }
}

#[tokio::test]
async fn a_nested_field_is_one_count_in_json_and_in_a_form() {
    let (gateway, _api) = limited("", "rate = '1/h'\nkey = 'json:user.email'").await;
    let logins = [
        Login::new(JSON, r#"{"user":{"email":"a"}}"#),
        Login::new(JSON, r#"{"user.email":"a"}"#),
        Login::new(FORM, "user%5Bemail%5D=a"),
        multipart(&[(r#"name="user[email]""#, "a")]),
        Login::new(FORM, "user[email]=b"),
    ];
    assert_eq!(statuses(guesses(&gateway, &logins)).await, [200, 429, 429, 429, 200]);
}

#[tokio::test]
async fn the_upstream_always_gets_the_type_that_the_body_was_read_by() {
    let (gateway, api) = limited("", "rate = '1/h'\nkey = 'json:username'").await;
    json(r#""pat""#).with("Connection", "Content-Type").to(gateway.address).await;
    assert_eq!(api.last().headers["content-type"], JSON);
}
