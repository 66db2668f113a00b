//! The same job in each program's own words.
//!
//! Each proxy has one worker, counts every request against its client's address, keeps its
//! connections open on both sides, sets three forwarding headers and logs no request. The limit is
//! either out of reach or one request a minute, the lowest that nginx can express.
//! Files are named relative to the folder in which the programs run.

use crate::dial::Protocol;
use crate::peers::{IDENTITY, nginx_around};
use crate::workload::{Work, Workload};

pub(crate) const REPLY: &str =
    r#"{"id":12345,"name":"example","status":"active","tags":["a","b","c"]}"#;
const _: () = assert!(REPLY.len() == 68);

pub(crate) const PATH: &str = "/api/items";
/// Here the upstream is an auth service that admits everyone.
pub(crate) const WHOAMI: &str = "/whoami";
/// The upstream serves this file of its folder, at the same path.
pub(crate) const LARGE_FILE: &str = "large";
pub(crate) const LARGE_BYTES: usize = 1_000_000;

/// Turns off what the peers do not do.
const SAME_WORK: &str = "
[rate_limit_headers]
styles = []

[shield]
pace_refusals = false
pace_handshakes = false";

const NGINX_CONNECTIONS: usize = 4096;

pub(crate) struct Job {
    pub(crate) workload: Workload,
    pub(crate) port: u16,
    pub(crate) upstream_port: u16,
}

pub(crate) fn sluicegate(job: &Job, has_defaults: bool) -> String {
    let Job { workload, port, upstream_port } = job;
    let tls = match workload.uses_tls() {
        true => format!(r#"tls = [{{ cert = "{IDENTITY}" }}]"#),
        false => String::new(),
    };
    let rate = if workload.is_refused() { "1/min" } else { "1000000/s" };
    let changes = if has_defaults { "" } else { SAME_WORK };
    format!(
        r#"
[server]
workers = 1

[[listeners]]
address = "127.0.0.1:{port}"
{tls}

[limits.per_ip]
rate = "{rate}"

[[routes]]
path = "/"
upstream = "http://127.0.0.1:{upstream_port}"
limits = ["per_ip"]

{changes}
"#
    )
}

pub(crate) fn nginx(job: &Job) -> String {
    let Job { workload, port, upstream_port } = job;
    let protocol = match workload.protocol {
        Protocol::Plain => "",
        Protocol::Tls => "ssl",
        Protocol::Http2 => "ssl http2",
    };
    let (rate, burst) =
        if workload.is_refused() { ("1r/m", "") } else { ("1000000r/s", "burst=1000000 nodelay") };
    // By default it moves 4 KiB at a time, and spools the rest of a large response to disk.
    let buffers = match workload.work {
        Work::Large => "proxy_max_temp_file_size 0; proxy_buffer_size 64k; proxy_buffers 4 64k;",
        _ => "",
    };
    let http = format!(
        r#"
    limit_req_zone $binary_remote_addr zone=per_ip:10m rate={rate};
    limit_req_status 429;
    limit_req_log_level info;
    upstream api {{
        server 127.0.0.1:{upstream_port};
        keepalive 1024;
        keepalive_requests 100000000;
    }}
    server {{
        listen 127.0.0.1:{port} {protocol};
        ssl_certificate {IDENTITY};
        ssl_certificate_key {IDENTITY};
        ssl_protocols TLSv1.3;
        location / {{
            limit_req zone=per_ip {burst};
            proxy_pass http://api;
            {buffers}
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Host $host;
        }}
    }}"#
    );
    whole_nginx(&format!("nginx-{port}"), &http)
}

pub(crate) fn haproxy(job: &Job) -> String {
    let Job { workload, port, upstream_port } = job;
    let (scheme, tls) = match workload.uses_tls() {
        true => ("https", format!("ssl crt {IDENTITY} alpn h2,http/1.1")),
        false => ("http", String::new()),
    };
    let (period, most) = if workload.is_refused() { ("1m", 1) } else { ("1s", 1_000_000) };
    let buffers = if workload.work == Work::Large { "tune.bufsize 65536" } else { "" };
    format!(
        r#"
global
    nbthread 1
    maxconn 4000
    {buffers}

defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s

frontend gateway
    bind 127.0.0.1:{port} {tls}
    stick-table type ip size 1m expire 2m store http_req_rate({period})
    http-request track-sc0 src
    http-request return status 429 content-type text/plain string "Too Many Requests" if {{ sc_http_req_rate(0) gt {most} }}
    option forwardfor
    http-request set-header X-Forwarded-Proto {scheme}
    http-request set-header X-Forwarded-Host %[req.hdr(host)]
    default_backend api

backend api
    http-reuse always
    server api 127.0.0.1:{upstream_port}
"#
    )
}

pub(crate) fn upstream(port: u16) -> String {
    let http = format!(
        r#"
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        default_type application/json;
        location / {{
            return 200 '{REPLY}';
        }}
        location = {WHOAMI} {{
            add_header X-Consumer acme;
            add_header X-Plan pro;
            return 204;
        }}
        location = /{LARGE_FILE} {{
            root .;
            sendfile on;
        }}
    }}"#
    );
    whole_nginx("upstream", &http)
}

fn whole_nginx(name: &str, http: &str) -> String {
    // Started by root, its worker would become a user who may not exist, or not see the folder.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    format!("{user}{}", nginx_around(name, NGINX_CONNECTIONS, http))
}
