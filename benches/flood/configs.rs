//! Each gateway's configuration.
//!
//! A plain one has one worker and a limit by address, as Sluicegate's has. A tuned one adds what
//! its program offers against floods, and is the same in every row but for the upstream's cap.

use crate::peers::{IDENTITY, nginx_around};
use crate::row::{BURST, CAP, LIMIT_A_SECOND, Row, SEATS};

/// More than any flood but the slow one opens.
const AMPLE_CONNECTIONS: usize = 7000;

pub(crate) struct Job {
    pub(crate) row: Row,
    pub(crate) port: u16,
    pub(crate) upstream_port: u16,
}

fn only_if(holds: bool, text: impl Into<String>) -> String {
    if holds { text.into() } else { String::new() }
}

pub(crate) fn sluicegate(job: &Job) -> String {
    let Job { row, port, upstream_port } = job;
    let tls = only_if(row.uses_tls(), format!(r#"tls = [{{ cert = "{IDENTITY}" }}]"#));
    let seats = only_if(*row == Row::Slow, format!("max_connections = {SEATS}"));
    let cap = only_if(*row == Row::Crowd, format!("max_in_flight = {CAP}"));
    format!(
        r#"
[server]
workers = 1
{seats}

[[listeners]]
address = "127.0.0.1:{port}"
{tls}

[upstreams.api]
servers = ["http://127.0.0.1:{upstream_port}"]
{cap}

[limits.per_ip]
rate = "{LIMIT_A_SECOND}/s"
burst = {BURST}

[[routes]]
path = "/"
upstream = "api"
limits = ["per_ip"]
"#
    )
}

/// Tuned, it parks a flood's requests in the limit's queue instead of refusing them. Its `http`
/// module can do nothing about a connection before the handshake, and has no upstream queue.
pub(crate) fn nginx(job: &Job, is_tuned: bool) -> String {
    let Job { row, port, upstream_port } = job;
    let tls = only_if(row.uses_tls(), "ssl");
    let cap = only_if(is_tuned && *row == Row::Crowd, format!("max_conns={CAP}"));
    let limits = match is_tuned {
        false => format!("limit_req zone=per_ip burst={BURST} nodelay;"),
        true => format!(
            "limit_req zone=per_ip burst=1024 delay={BURST};
        client_header_timeout 2s;
        reset_timedout_connection on;"
        ),
    };
    let http = format!(
        r#"
    limit_req_zone $binary_remote_addr zone=per_ip:10m rate={LIMIT_A_SECOND}r/s;
    limit_req_status 429;
    limit_req_log_level info;
    upstream api {{
        server 127.0.0.1:{upstream_port} {cap};
        keepalive 64;
        keepalive_requests 100000000;
    }}
    server {{
        listen 127.0.0.1:{port} {tls} backlog=4096;
        ssl_certificate {IDENTITY};
        ssl_certificate_key {IDENTITY};
        ssl_protocols TLSv1.3;
        error_log stderr emerg;
        {limits}
        location / {{
            proxy_pass http://api;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}"#
    );
    // nginx counts its connections to the upstream too.
    nginx_around("nginx", if *row == Row::Slow { SEATS } else { 2 * AMPLE_CONNECTIONS }, &http)
}

/// Tuned, it screens connections before TLS, holds refusals in a tarpit, and queues for the
/// upstream with the addresses that it has served before at the front.
pub(crate) fn haproxy(job: &Job, is_tuned: bool) -> String {
    let Job { row, port, upstream_port } = job;
    let tls = only_if(row.uses_tls(), format!("ssl crt {IDENTITY}"));
    let seats = if *row == Row::Slow { SEATS } else { AMPLE_CONNECTIONS };
    let cap = only_if(is_tuned && *row == Row::Crowd, format!("maxconn {CAP}"));
    let is_over = format!("{{ sc_http_req_rate(0) gt {BURST} }}");
    let rules = match is_tuned {
        false => format!(
            r#"http-request track-sc0 src
    http-request return status 429 content-type text/plain string "Too Many Requests" if {is_over}"#
        ),
        true => format!(
            "timeout http-request 2s
    timeout tarpit 1s
    tcp-request connection track-sc0 src
    tcp-request connection reject if {{ sc_conn_cur(0) gt 32 }} || {{ sc_conn_rate(0) gt 100 }}
    http-request tarpit deny_status 429 if {is_over}
    http-request set-priority-class int(-1) if {{ sc_http_req_cnt(0) gt 5 }}"
        ),
    };
    let (period, queue) = (BURST / LIMIT_A_SECOND, only_if(is_tuned, "timeout queue 1s"));
    format!(
        r#"
global
    nbthread 1
    maxconn {seats}

defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
    {queue}

frontend gateway
    bind 127.0.0.1:{port} {tls}
    stick-table type ip size 1m expire 10s store http_req_rate({period}s),http_req_cnt,conn_cur,conn_rate({period}s)
    {rules}
    default_backend api

backend api
    http-reuse always
    server api 127.0.0.1:{upstream_port} {cap}
"#
    )
}
