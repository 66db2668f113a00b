//! The file's sections, and the settings of all but limits and routes.

use super::form::Form::{Choice, Either, Flag, List, Named, Number, Table, Text};
use super::form::{ADDRESSES, DURATION, Form, RATE, Section, TEXT, TEXTS, setting};
use super::limits::{LIMIT, ON_FAILURE};
use super::routes::{ROUTE, ROUTE_DEFAULTS};

const SOURCE: Form = Text(&["header:X-Api-Key", "query:key", "cookie:session"]);
const SERVER_URL: Form = Text(&[
    "http://127.0.0.1:3000",
    "https://api.example",
    "h2c://127.0.0.1:50051",
    "unix:api.sock",
]);
const REDIS_URL: Form = Text(&["redis://127.0.0.1:6379"]);

#[rustfmt::skip]
pub(super) const ROOT: Section = Section { name: "root", groups: &[&[
    setting("server", Table(&SERVER), "The process, its timeouts and whom it trusts."),
    setting("listeners", List(&Table(&LISTENER)), "Where clients connect.").required(),
    setting("upstreams", Named(&Table(&UPSTREAM)), "Groups of servers to forward to, by name."),
    setting("limits", Named(&Table(&LIMIT)), "Limits, by name. Routes that name the same one share its counts."),
    setting("routes", List(&Table(&ROUTE)), "What to do with which requests. The most specific route wins.").required(),
    setting("route_defaults", Table(&ROUTE_DEFAULTS), "For every route. Its own setting wins, but limits, `deny_ips` and header edits add up."),
    setting("consumers", Table(&CONSUMERS), "Known API keys, and whose they are."),
    setting("jwt", Table(&JWT), "How tokens are verified."),
    setting("redis", Table(&REDIS), "Shares limits between gateways."),
    setting("rate_limit_headers", Table(&HEADERS), "What clients are told of their limits."),
    setting("shield", Table(&SHIELD), "Keeps floods cheap. It skips connections from `trusted_proxies`."),
    setting("admin", Table(&ADMIN), "The listener for health checks, metrics, the API and the dashboard."),
    setting("log", Table(&LOG), "The access log and the main log."),
]] };

#[rustfmt::skip]
const SERVER: Section = Section { name: "server", groups: &[&[
    setting("workers", Number(1, 1024), "Threads that serve connections. Default: the cores available."),
    setting("trusted_proxies", ADDRESSES, "Addresses whose forwarding headers and PROXY headers are believed."),
    setting("client_ip_header", TEXT, "Names the client. Read from the right, past trusted hops.").or("X-Forwarded-For"),
    setting("trusted_headers", TEXTS, "The forwarding headers believed from a trusted proxy, beside `client_ip_header`.").or(r#"["X-Forwarded-For","X-Forwarded-Proto"]"#),
    setting("state_file", TEXT, "A file that keeps counts and bans over a restart, or `none`. Default: one of the gateway's own, if a limit spans a day or more."),
    setting("header_timeout", DURATION, "For a request's head, and for the first one the TLS handshake too.").or("30s"),
    setting("body_timeout", DURATION, "How long a client may stand still while it sends or reads a body.").or("60s"),
    setting("idle_timeout", DURATION, "Between requests.").or("75s"),
    setting("tunnel_timeout", DURATION, "How long a WebSocket or other upgraded connection may be silent.").or("1h"),
    setting("drain_delay", DURATION, "How long serving goes on after SIGTERM, while `/readyz` fails. Default: 5s in Kubernetes, else 0s."),
    setting("drain_timeout", DURATION, "How long requests may go on after that. Default: what is left of 25s."),
    setting("max_connections", Number(1, 100_000_000), "At this many, an idle or stalled one makes room for a new one. Default: half the descriptor limit."),
    setting("max_waiting", Number(0, 100_000_000), "Requests waiting in all queues together. Further ones get 503.").or("10000"),
]] };

#[rustfmt::skip]
const LISTENER: Section = Section { name: "listener", groups: &[&[
    setting("address", Text(&["127.0.0.1:8080", "[::]:8443"]), "An IP address and a port.").required(),
    setting("tls", Either(&[Choice(&["self-signed"]), List(&Table(&CERTIFICATE))]), "Certificates, chosen by SNI. The first is the default."),
    setting("proxy_protocol", Flag, "Requires a PROXY header, v1 or v2, from `trusted_proxies`.").or("false"),
]] };

#[rustfmt::skip]
const CERTIFICATE: Section = Section { name: "certificate", groups: &[&[
    setting("cert", TEXT, "A PEM file with the certificate and its chain.").required(),
    setting("key", TEXT, "A PEM file with the private key. Default: the one in `cert`."),
]] };

#[rustfmt::skip]
const UPSTREAM: Section = Section { name: "upstream", groups: &[&[
    setting("servers", List(&Either(&[SERVER_URL, Table(&WEIGHTED)])), "URLs, each alone or with a weight.").required(),
    setting("balance", Choice(&["round_robin", "least_in_flight"]), "How a server is picked. Both follow the weights.").or("round_robin"),
    setting("connect_timeout", DURATION, "TLS handshake included. Then 504.").or("5s"),
    setting("response_timeout", DURATION, "From the request's end to the response's head. Then 504.").or("60s"),
    setting("stream_timeout", DURATION, "How long the upstream may be silent within a response. Default: 1h for streams, else the longer of `response_timeout` and `body_timeout`."),
    setting("idle_timeout", DURATION, "How long an unused connection is kept. Keep it below the server's own.").or("4s"),
    setting("preserve_host", Flag, "Sends the client's `Host`. Default: true, but false for an https:// host name."),
    setting("retries", Number(0, 10), "Further servers to try, where that is safe.").or("2"),
    setting("eject_after", Number(0, 1000), "So many failures in a row take a server out. 0 never does.").or("3"),
    setting("eject_for", DURATION, "How long a server is taken out for.").or("10s"),
    setting("health_check", Table(&HEALTH_CHECK), "Asks each server whether it is well."),
    setting("resolve_interval", DURATION, "How often names are looked up again.").or("5s"),
    setting("ca", TEXT, "A PEM file of the only CAs to trust. Default: the system's."),
    setting("cert", TEXT, "A PEM file with a client certificate."),
    setting("key", TEXT, "A PEM file with its private key. Default: the one in `cert`."),
    setting("server_name", TEXT, "The name to send in SNI and to verify. Default: the URL's host."),
    setting("http2", Flag, "Offers HTTP/2 to https:// servers.").or("true"),
    setting("max_in_flight", Number(1, 1_000_000), "Beyond so many requests in progress, others wait in a fair queue."),
    setting("plan_weights", Named(&Number(1, 1000)), "Each plan's share of that queue's turns. A plan not listed has 1."),
    setting("respect_retry_after", Flag, "Holds requests back after the upstream's own 429.").or("false"),
    setting("max_wait", DURATION, "The longest wait for `max_in_flight` or `respect_retry_after`.").or("10s"),
]] };

#[rustfmt::skip]
const WEIGHTED: Section = Section { name: "weighted_server", groups: &[&[
    setting("url", SERVER_URL, "The server.").required(),
    setting("weight", Number(1, 1000), "Its share of the requests.").or("1"),
]] };

#[rustfmt::skip]
const HEALTH_CHECK: Section = Section { name: "health_check", groups: &[&[
    setting("path", Text(&["/healthz"]), "What to ask for.").required(),
    setting("host", Text(&["api.example.com"]), "The `Host` to send. Default: the server's."),
    setting("interval", DURATION, "How often.").or("2s"),
    setting("timeout", DURATION, "How long an answer may take.").or("2s"),
]] };

#[rustfmt::skip]
const CONSUMERS: Section = Section { name: "consumers", groups: &[&[
    setting("from", SOURCE, "Where the key is sent. On `Authorization`, `Bearer ` is skipped.").or("header:X-Api-Key"),
    setting("list", List(&Table(&CONSUMER)), "The consumers."),
    setting("file", TEXT, "A file with more `[[consumers.list]]` entries."),
]] };

#[rustfmt::skip]
const CONSUMER: Section = Section { name: "consumer", groups: &[&[
    setting("name", TEXT, "The value of the `consumer` key.").required(),
    setting("keys", TEXTS, "Each is a key's text, or `sha256:` and its digest in hex.").required(),
    setting("plan", TEXT, "Picks among a limit's `plans`.").or("default"),
]] };

#[rustfmt::skip]
const JWT: Section = Section { name: "jwt", groups: &[&[
    setting("secret", TEXT, "An HMAC secret. Give this, `public_key` or `jwks_url`."),
    setting("public_key", TEXT, "A PEM file with an RSA, EC or Ed25519 key."),
    setting("jwks_url", Text(&["https://id.example/jwks.json"]), "A published key set."),
    setting("refresh", DURATION, "How often the key set is fetched.").or("5min"),
    setting("ca", TEXT, "A PEM file of the only CAs to trust for `jwks_url`."),
    setting("from", SOURCE, "Where the token is sent.").or("header:Authorization"),
    setting("algorithms", List(&Text(&["RS256", "ES256", "EdDSA", "HS256"])), "Default: all that fit the key."),
    setting("issuer", TEXTS, "A token must have one of these."),
    setting("audience", TEXTS, "A token must have one of these. Required with `jwks_url`; `*` accepts any."),
    setting("leeway", DURATION, "For `exp` and `nbf`.").or("5s"),
    setting("consumer_claim", Text(&["sub"]), "Makes a token's owner a consumer."),
    setting("plan_claim", Text(&["plan"]), "Names the owner's plan."),
]] };

#[rustfmt::skip]
const REDIS: Section = Section { name: "redis", groups: &[&[
    setting("url", REDIS_URL, "One server. Give this, `cluster` or `sentinels`. `rediss://` is TLS."),
    setting("cluster", List(&REDIS_URL), "Some members of a cluster."),
    setting("sentinels", List(&REDIS_URL), "The sentinels. They need `master`."),
    setting("master", TEXT, "The name by which the sentinels know the primary."),
    setting("username", TEXT, "Default: the one in the URL."),
    setting("password", TEXT, "Default: the one in the URL."),
    setting("ca", TEXT, "A PEM file of the only CAs to trust. Default: the system's."),
    setting("cert", TEXT, "A PEM file with a client certificate."),
    setting("key", TEXT, "A PEM file with its private key. Default: the one in `cert`."),
    setting("prefix", TEXT, "The start of every key's name.").or("sluicegate"),
    setting("key_secret", TEXT, "Keys the hashes in those names. A new one starts new counts."),
    setting("timeout", DURATION, "For each call.").or("100ms"),
    setting("on_failure", ON_FAILURE, "While Redis is away: count in memory, allow all, or answer 503.").or("local"),
    setting("nodes", Number(1, 100_000), "Under `local`, each gateway gets 1/nodes of what is left. Default: the gateways lately seen in Redis."),
]] };

#[rustfmt::skip]
const HEADERS: Section = Section { name: "rate_limit_headers", groups: &[&[
    setting("styles", List(&Choice(&["x-ratelimit", "ietf-11"])), "An empty list sends only `Retry-After`.").or(r#"["x-ratelimit"]"#),
    setting("reset", Choice(&["epoch", "seconds"]), "`X-RateLimit-Reset` as a Unix time, or counted from now.").or("epoch"),
]] };

#[rustfmt::skip]
const SHIELD: Section = Section { name: "shield", groups: &[&[
    setting("pace_refusals", Flag, "Refusals wait up to a second for an address that has had 100 in one.").or("true"),
    setting("pace_handshakes", Flag, "An address that abandons 100 TLS handshakes a second gets no more than that.").or("true"),
    setting("connections_per_ip", Number(1, 100_000_000), "The most that one address may have open."),
    setting("connection_rate", RATE, "New connections for each address, counted before TLS."),
    setting("ipv6_prefix", Number(1, 128), "How much of an IPv6 address is one client.").or("64"),
]] };

#[rustfmt::skip]
const ADMIN: Section = Section { name: "admin", groups: &[&[
    setting("address", Text(&["127.0.0.1:9090"]), "An IP address and a port.").required(),
    setting("token", TEXT, "A bearer token. It is required unless the address is loopback."),
]] };

#[rustfmt::skip]
const LOG: Section = Section { name: "log", groups: &[&[
    setting("access", Text(&["off", "stdout", "access.log"]), "Where the access log goes: `off`, `stdout` or a path.").or("off"),
    setting("format", Choice(&["json", "combined"]), "Of the access log.").or("json"),
    setting("main_format", Choice(&["text", "json"]), "Of the main log, on standard error.").or("text"),
    setting("level", Choice(&["info", "warn", "error"]), "The least that the main log reports.").or("info"),
]] };
