//! The same requests through nginx and through the gateway, and nginx as an upstream.

use std::collections::BTreeSet;
use std::process::Stdio;

use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use super::kit::*;
use crate::support::*;

/// It listens on a Unix socket, since it cannot report a port that the system chose.
struct Nginx {
    folder: Folder,
    _child: Child,
}

impl Nginx {
    async fn start(location: &str) -> Self {
        let folder = Folder::new();
        let socket = folder.path("http.sock");
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let text = format!(
            "daemon off; master_process off; pid pid; events {{}}\n\
             http {{ access_log off; {paths} server {{ listen unix:{}; location / {{ {location} }} }} }}",
            socket.display()
        );
        folder.write("nginx.conf", text);
        let mut command = Command::new(program("nginx"));
        command.args(["-e", "error.log", "-c", "nginx.conf", "-p"]).arg(folder.path(""));
        let child = command.stdin(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        eventually("nginx starts", async || UnixStream::connect(&socket).await.is_ok()).await;
        Self { folder, _child: child }
    }

    /// The usual lines of a reverse proxy.
    async fn in_front_of(api: &Api) -> Self {
        Self::start(&format!(
            "proxy_pass {}; proxy_http_version 1.1; proxy_set_header Connection '';
             proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Host $http_host;
             proxy_set_header X-Forwarded-Proto $scheme;
             proxy_set_header X-Forwarded-For 127.0.0.1;",
            api.url
        ))
        .await
    }

    async fn connect(&self) -> Wire {
        let bridge = Script::start().await;
        let client = Wire::connect(bridge.listener.local_addr().unwrap()).await;
        let mut near = bridge.stream().await;
        let mut far = UnixStream::connect(self.folder.path("http.sock")).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        client
    }
}

/// What the upstream saw, as a set of facts, or else the status that the client got.
async fn outcome(mut client: Wire, request: &str, api: &Api) -> BTreeSet<String> {
    let before = api.count();
    let request = if request.contains("\n\r\n") || request.ends_with("\n\n") {
        request.into()
    } else {
        format!("{request}\r\n\r\n")
    };
    client.send(request).await;
    let mut status = client.head().await.status;
    if status == 100 {
        status = client.head().await.status;
    }
    if api.count() == before {
        return [status.to_string()].into();
    }
    let Seen { method, target, headers, body, .. } = api.last();
    let field = |name: &http::HeaderName| {
        let values = headers.get_all(name).iter().map(|v| String::from_utf8_lossy(v.as_bytes()));
        format!("{name}: {}", values.collect::<Vec<_>>().join(" | "))
    };
    let rest = [format!("{method} {target}"), format!("body {body:?}")];
    headers.keys().map(field).chain(rest).collect()
}

/// The facts of nginx alone, and those of the gateway alone.
async fn differences(requests: &[&str]) -> Vec<[Vec<String>; 2]> {
    let api = Api::start().await;
    let (nginx, gateway) = (Nginx::in_front_of(&api).await, front(&api.url, "").await);
    let mut all = Vec::new();
    for request in requests {
        let theirs = outcome(nginx.connect().await, request, &api).await;
        let ours = outcome(Wire::connect(gateway.address).await, request, &api).await;
        let only = |one: &BTreeSet<String>, other: &BTreeSet<String>| match other.len() {
            1 if one.len() > 1 => vec!["forwarded".into()],
            _ => one.difference(other).cloned().collect(),
        };
        all.push([only(&theirs, &ours), only(&ours, &theirs)]);
    }
    all
}

const ALIKE: &[&str] = &[
    "GET / HTTP/1.1\r\nHost: a\r\nAccept: */*\r\nUser-Agent: test\r\nCookie: a=1; b=2",
    "HEAD /a HTTP/1.1\r\nHost: a",
    "DELETE /a/1 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer x",
    "PURGE /a HTTP/1.1\r\nHost: a",
    "OPTIONS /a HTTP/1.1\r\nHost: a\r\nOrigin: https://b\r\nAccess-Control-Request-Method: PUT",
    "POST /a HTTP/1.1\r\nHost: a\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\nhi",
    "POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 0",
    "GET /a HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi",
    "PUT /a HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\nhi",
    "GET /a HTTP/1.0\r\nHost: a",
    "GET /projects/a%2Fb?x=%20&x=2 HTTP/1.1\r\nHost: a",
    "GET //a///b/%61%7e;c=d/ HTTP/1.1\r\nHost: a",
    "GET /a? HTTP/1.1\r\nHost: a",
    "GET /a?b=/../c&d=%zz&e=[1]|{2} HTTP/1.1\r\nHost: a",
    "GET /café HTTP/1.1\r\nHost: a",
    "GET http://a/b?c HTTP/1.1\r\nHost: a",
    "GET / HTTP/1.1\r\nHost: API.Example.com.:8080",
    "GET / HTTP/1.1\r\nHost: [::1]:80",
    "GET / HTTP/1.1\r\nHost: a\r\nX-A: 1\r\nX-B: 2\r\nX-A: 3",
    "GET / HTTP/1.1\r\nHost: a\r\nX-Empty:\r\nX-Padded:   a  b  \r\nX-Text: café",
    "GET / HTTP/1.1\r\nHost: a\r\nRange: bytes=0-1\r\nIf-None-Match: \"a\"\r\nAccept-Encoding: br",
    "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\nKeep-Alive: 5\r\nTE: gzip",
    "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: h2c",
    "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 203.0.113.7\r\nX-Forwarded-Proto: https",
    "\r\nGET / HTTP/1.1\r\nHost: a",
    "GET / HTTP/1.1\nHost: a\n\n",
    "GET / HTTP/1.1",
    "GET / HTTP/1.1\r\nHost: a\r\nHost: b",
    "GET / HTTP/1.1\r\nHost: a\r\nX : 1",
    "GET / HTTP/1.1\r\nHost: a\r\nX: 1\r\n folded",
    "GET /a%zz HTTP/1.1\r\nHost: a",
    "GET /a%00 HTTP/1.1\r\nHost: a",
    "GET /a?b=<c> HTTP/1.1\r\nHost: a",
    "OPTIONS * HTTP/1.1\r\nHost: a",
    "CONNECT a:1 HTTP/1.1\r\nHost: a:1",
    "GET /a b HTTP/1.1\r\nHost: a",
    "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
    "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: -1",
    "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n\r\n",
];

#[tokio::test]
#[ignore = "needs nginx"]
async fn ordinary_and_odd_requests_reach_the_upstream_as_they_do_through_nginx() {
    let found = ALIKE.iter().zip(differences(ALIKE).await);
    let unlike: Vec<_> = found.filter(|(_, sides)| !sides.concat().is_empty()).collect();
    assert!(unlike.is_empty(), "{unlike:#?}");
}

/// A request, what only nginx does with it, and what only the gateway does. The table in
/// docs/proxying.md gives the reasons.
const DELIBERATE: &[(&str, &[&str], &[&str])] = &[
    ("GET /a/../b/./c HTTP/1.1\r\nHost: a", &["GET /a/../b/./c"], &["GET /b/c"]),
    ("GET /a/..%2Fb HTTP/1.1\r\nHost: a", &["forwarded"], &["400"]),
    ("GET /../a HTTP/1.1\r\nHost: a", &["400"], &["forwarded"]),
    ("GET http://a/ HTTP/1.1\r\nHost: b", &["forwarded"], &["400"]),
    ("TRACE / HTTP/1.1\r\nHost: a", &["405"], &["forwarded"]),
    ("POST / HTTP/1.1\r\nHost: a", &[], &["content-length: 0"]),
    ("GET / HTTP/1.1\r\nHost: a\r\nX_Token: 1", &[], &["x_token: 1"]),
    ("GET / HTTP/1.1\r\nHost: a\r\nConnection: X-Hop\r\nX-Hop: 1", &["x-hop: 1"], &[]),
    ("GET / HTTP/1.1\r\nHost: a\r\nProxy-Authorization: b", &["proxy-authorization: b"], &[]),
    (
        "GET / HTTP/1.1\r\nHost: a\r\nX-Real-IP: 203.0.113.7\r\nForwarded: for=b",
        &["forwarded: for=b", "x-real-ip: 203.0.113.7"],
        &[],
    ),
    (
        "GET / HTTP/1.1\r\nHost: a\r\nCookie: a=1\r\nCookie: b=2",
        &["cookie: a=1 | b=2"],
        &["cookie: a=1; b=2"],
    ),
    ("GET / HTTP/1.1\r\nHost: a\r\nTE: trailers", &[], &["connection: te", "te: trailers"]),
    (
        "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket",
        &[],
        &["connection: upgrade", "upgrade: websocket"],
    ),
    (
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        &["content-length: 2"],
        &["transfer-encoding: chunked"],
    ),
    (
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        &["400"],
        &["forwarded"],
    ),
    (
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nhi",
        &["400"],
        &["forwarded"],
    ),
    ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked", &["501"], &["400"]),
];

#[tokio::test]
#[ignore = "needs nginx"]
async fn each_difference_from_nginx_is_a_deliberate_one() {
    let requests: Vec<_> = DELIBERATE.iter().map(|(request, ..)| *request).collect();
    let found = DELIBERATE.iter().zip(differences(&requests).await);
    let surprises: Vec<_> = found
        .filter(|((_, theirs, ours), sides)| sides[0] != *theirs || sides[1] != *ours)
        .collect();
    assert!(surprises.is_empty(), "{surprises:?}");
}

#[tokio::test]
#[ignore = "needs nginx and h2load"]
async fn h2load_reaches_nginx_on_every_protocol_without_a_failure() {
    let nginx = Nginx::start("keepalive_requests 50; return 200 ok;").await;
    let listeners = "listeners = [{ address = '127.0.0.1:0' }, { address = '127.0.0.1:0', tls = 'self-signed' }]";
    let gateway =
        front(&format!("unix:{}", nginx.folder.path("http.sock").display()), listeners).await;
    for (scheme, address) in ["http", "https"].into_iter().zip(gateway.addresses()) {
        for protocol in ["--h1", "-m8"] {
            let arguments = ["-n1000", "-c4", protocol, &format!("{scheme}://{address}/")];
            let output = run(&gateway.folder, "h2load", &arguments).await;
            let text = String::from_utf8_lossy(&output.stdout);
            assert!(text.contains("1000 succeeded") && text.contains("1000 2xx"), "{text}");
        }
    }
}
