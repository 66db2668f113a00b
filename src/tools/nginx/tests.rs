//! What the translation writes and reports, and that no input makes it panic.

use std::io;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::select;

use super::addresses::Addresses;
use super::{Files, Goal, MAX_BYTES, Note, translate};
use crate::policy::parse_network;
use crate::tools::fuzz::load;
use crate::tools::testing::seeded;

/// `twice/N` includes the next such file twice, and `deeper/N` once. No other file exists.
struct Endless;

impl Files for Endless {
    fn read(&self, path: &Path) -> io::Result<String> {
        let (kind, number) = path.to_str().unwrap().split_once('/').unwrap_or_default();
        let next = number.parse::<u32>().map_err(|_| io::ErrorKind::NotFound)? + 1;
        let times = if kind == "twice" { 2 * usize::from(next < 30) } else { 1 };
        Ok(format!("include {kind}/{next};").repeat(times))
    }

    fn matching(&self, _: &str, _: glob::MatchOptions) -> Vec<PathBuf> {
        Vec::new()
    }
}

fn lines(notes: &[Note]) -> String {
    notes.iter().map(|note| format!("{note}\n")).collect()
}

/// The TOML and the report, or the mistakes. The gateway must accept the TOML, with `--keep` too.
fn import(text: &str) -> Result<(String, String), String> {
    let towards = |goal| translate(Path::new("n.conf"), text, &Endless, goal);
    let (kept, done) = (towards(Goal::Keep), towards(Goal::Replace));
    kept.inspect(|kept| drop(load(&kept.toml))).ok();
    let done = done.map_err(|notes| lines(&notes))?;
    load(&done.toml);
    Ok((done.toml, done.report))
}

const SITE: &str = "\
limit_req_zone $binary_remote_addr zone=api:10m rate=30r/m;
upstream app { server 10.0.0.1:3000 weight=3; server 10.0.0.2:3000; }
server {
    listen 443 ssl;
    ssl_certificate /tls/a.pem;
    ssl_certificate_key /tls/a.key;
    proxy_set_header Host $http_host;
    location /login { limit_req zone=api burst=5 delay=2; proxy_pass http://app; }
    location / { limit_req zone=api burst=9 nodelay; proxy_pass http://app; }
}
";

#[test]
fn a_plain_site_reads_as_if_a_person_wrote_it() {
    let expected = r#"# Imported from n.conf by `sluicegate import nginx`.

[[listeners]]
address = "0.0.0.0:443"
tls = [{ cert = "/tls/a.pem", key = "/tls/a.key" }]

[upstreams.app]
servers = [{ url = "http://10.0.0.1:3000", weight = 3 }, "http://10.0.0.2:3000"]

# limit_req_zone $binary_remote_addr zone=api:10m rate=30r/m (n.conf:1)
# 503 is nginx's status. Remove it to send 429, which tells clients to slow down.
[limits.api]
algorithm = "leaky_bucket"
rate = "30/min"
burst = 3
queue = 3
key = "ip"
ipv6_prefix = 128
status = 503

[route_defaults]
max_body = "1MiB"

# --- server (n.conf:3), the default for any host ---
# location /login (n.conf:8)
[[routes]]
path = "/login*"
upstream = "app"
limits = ["api"]

# location / (n.conf:9)
[[routes]]
path = "/"
upstream = "app"
limits = [{ name = "api", burst = 10, queue = 0 }]
"#;
    assert_eq!(import(SITE), Ok((expected.into(), "Ready to switch.\n".into())));
}

#[test]
fn line_ends_marks_and_spacing_change_nothing() {
    let saved = format!("\u{feff}{}", SITE.replace('\n', " \r\n").replace(' ', " \t"));
    assert_eq!(import(&saved), import(SITE));
}

#[test]
fn a_dump_is_read_with_its_own_files_and_lines() {
    let dump = "nginx: the configuration file /e/nginx.conf syntax is ok\n\
        # configuration file /e/nginx.conf:\nhttp { include on/*; }\n\n\
        # configuration file /e/on/a:\nserver {\n charset a; return 201; }\n";
    let (toml, warnings) = import(dump).unwrap();
    assert!(
        toml.contains("status = 201") && warnings.contains("/e/on/a:2: `charset`"),
        "{warnings}"
    );
}

#[test]
fn bad_input_gives_file_line_and_cause() {
    for (text, message) in [
        ("\nserver {", "n.conf:2: this block has no closing `}`"),
        ("server { }\n}", "n.conf:2: unexpected `}`"),
        ("server {\nroot /a\ndeny all; }", "n.conf:2: `root` has no `;`"),
        ("server {\nreturn 200 'a; }", "n.conf:2: this quote is never closed"),
        ("server {\nlisten {{ port }}; }", "n.conf:2: `{{` is an unfilled template"),
        ("server {\nlisten ${PORT}; }", "n.conf:2: `${PORT}` is an unfilled template"),
        ("server {\nlisten %%PORT%%; }", "n.conf:2: `%%` is an unfilled template"),
        ("server {\nserver_name '{{ a }}'; }", "n.conf:2: `{{ a }}` is an unfilled template"),
        ("server {\nlisten 99999; }", "n.conf:2: `listen` needs a port"),
        ("server {\ndeny\u{a0}all; }", "n.conf:2: stray character U+00A0"),
        ("server {\nDeny all; }", "n.conf:2: `Deny` is not a directive"),
        ("server {\ndeny 10.0.0/8; }", "n.conf:2: `deny` needs an address"),
        ("# a\rserver { }", "n.conf:1: lines end in a carriage return"),
        ("events { }", "n.conf:1: there is no HTTP `server`"),
        (&"a {".repeat(100_000), "nested more than 32 deep"),
        ("include deeper/1;", "nested more than 32 deep"),
        ("include twice/1;", "more than 10000 includes"),
        (&" ".repeat(MAX_BYTES + 1), "larger than 8 MiB"),
    ] {
        let mistakes = import(text).unwrap_err();
        assert!(mistakes.contains(message), "{mistakes}");
    }
}

#[test]
fn whatever_is_left_out_is_reported_at_its_line() {
    for (directive, words) in [
        ("autoindex on;", "serves no files"),
        ("proxy_cache pages;", "no cache"),
        ("proxy_redirect /a /b;", "rewrites an upstream's redirects"),
        ("expires @15h;", "counts only from the response"),
        ("expires $upstream_http_a;", "the response gives its time"),
        ("add_header A $upstream_addr;", "no placeholder"),
        ("if ($args ~ a) { return 403; }", "its route refuses all"),
        ("log_by_lua_block { --[[ } ]] }", "runs no scripts"),
        ("if (-f $request_filename) { break; }", "to be absent"),
        ("some_module on;", "`some_module` is not carried over"),
        ("auth_basic staff;", "refuse every request"),
        ("set_real_ip_from 0.0.0.0/0;", "lets any client choose its address"),
        ("limit_req zone=elsewhere;", "no file here defines the zone"),
        ("listen app:80; listen 81;", "not on host names"),
    ] {
        let site = format!("server {{\n{directive}\nlocation / {{ proxy_pass http://a; }} }}");
        let (_, warnings) = import(&site).unwrap();
        let is_it = |line: &str| line.contains("n.conf:2: ") && line.contains(words);
        assert!(warnings.lines().any(is_it), "{warnings}");
    }
}

#[test]
fn a_name_that_is_an_expression_blocks_unless_its_server_is_the_default() {
    let named = "server { server_name ~^a; return 201; }";
    assert_eq!(import(named).unwrap().1, "Ready to switch.\n");
    let (_, report) = import(&format!("server {{ return 202; }} {named}")).unwrap();
    assert!(
        report.contains("Not ready") && report.contains("go to the default server"),
        "{report}"
    );
}

#[test]
fn a_group_of_a_map_or_an_if_is_not_taken_for_the_locations() {
    for (before, inside) in
        [("map $http_a $b { ~(.+) $1; }", ""), ("", "if ($http_a ~ (.+)) { set $b $1; }")]
    {
        let site = format!("{before} location ~ ^/(.*) {{ {inside} return 302 /to/$b; }}");
        let (toml, report) = import(&site).unwrap();
        assert!(!toml.contains("param:1") && report.contains("Not ready"), "{toml}{report}");
    }
}

#[test]
fn scripts_that_multiply_or_circle_come_to_an_end() {
    let branches: String =
        (0..40).map(|it| format!("if ($http_a{it}) {{ expires {it}; }}")).collect();
    let mistakes =
        import(&format!("location / {{ {branches} proxy_pass http://a; }}")).unwrap_err();
    assert!(mistakes.contains("more than 20000 cases"), "{mistakes}");
    let circle = "location /a { rewrite ^ /b last; } location /b { rewrite ^ /a last; }";
    assert!(import(circle).unwrap().1.contains("round in a circle"));
}

#[test]
fn a_key_that_cannot_be_followed_limits_every_address() {
    for map in ["map $cookie_a $k { a ''; default $uri; }", "map $k $k { default $k$k; }"] {
        let site = "limit_req_zone $k zone=z:1m rate=1r/s; location / { limit_req zone=z; }";
        let (toml, warnings) = import(&format!("{map} {site}")).unwrap();
        assert!(toml.contains("key = \"ip\"") && !toml.contains("unless"), "{toml}");
        assert!(warnings.contains("every address is limited"), "{warnings}");
    }
}

#[test]
fn a_server_on_a_private_address_is_not_put_on_the_public_one() {
    let site = "server { listen 80; return 201; }\n\
        server { listen 127.0.0.1:80; server_name admin; return 202; }";
    let (toml, warnings) = import(site).unwrap();
    assert!(!toml.contains("202") && warnings.contains("n.conf:2: `listen`"), "{warnings}");
}

#[test]
fn nothing_in_the_file_reaches_the_environment_or_a_placeholder() {
    let site = "geo $a { default '${path}'; } location / { return 200 $a; add_header B '{plan}'; }";
    let (toml, _) = import(site).unwrap();
    assert!(!toml.contains("{path}") && !toml.contains("{plan}"), "{toml}");
    let (toml, _) = import("geo $a { default '${a b}'; } location / { return 200 $a; }").unwrap();
    assert!(toml.contains("$${a b}"), "{toml}");
}

const DEFINITIONS: &str = "geo $g { default 1; 10.0.0.0/8 0; } upstream u { server a:1; } \
    map $g$request_method $m { default ''; ~^1P $binary_remote_addr; 0GET $http_a; } \
    limit_req_zone $m zone=r:1m rate=1r/s; limit_conn_zone $uri$arg_a zone=c:1m;";
/// `@` stands for an awkward text, and angle brackets for quotes.
const STEPS: &str = "limit_req zone=r|limit_req zone=r burst=3|limit_conn c 2|deny all|internal|\
    allow ::1|proxy_pass http://u|proxy_pass <https://a/@>|proxy_pass <http://u/@>|grpc_pass a:1|\
    return 200 <@>|return 301 <@>|rewrite <@> <@>|rewrite ^/(.*) </@> break|rewrite ^/a </@> last|set $v <@>|\
    add_header A <@>|add_header <@> b|proxy_set_header B <@>|proxy_read_timeout 1m|auth_basic <@>|\
    if ($m) { return 403; } break|if ($uri ~ <@>) { return 302 <@>; } gzip on|server_name <@>|\
    default_type <@>|limit_except GET { deny all; } root <@>|proxy_ssl_name <@>|\
    if ($http_a ~ <@>) { set $v <@>; } expires <@>|if ($v) { rewrite <@> <@>; } root a|\
    rewrite ^/a/(.*) </@$1> last|if ($host = <@>) { add_header A $m; } try_files $uri <@>|\
    proxy_pass <http://$m@>|error_page 403 <@>|limit_req_status 429|return 200 <$arg_@>";

fn awkward_text() -> impl Strategy<Value = String> {
    r"(/|a|é|\$1|\$v|\$m|\$uri|\$host|\$|\{|\}|\{a\}|\(\.\*\)|\(\?!b\)|\^|\*|\?|%|#|'|\.\.| |\\n){0,4}"
}

fn block(depth: u32) -> BoxedStrategy<String> {
    let step =
        (select(STEPS.split('|').collect::<Vec<_>>()), awkward_text()).prop_map(|(step, text)| {
            format!("{};\n", step.replace('@', &text).replace(['<', '>'], "\""))
        });
    let steps = prop::collection::vec(step, 0..3).prop_map(|steps| steps.concat());
    if depth == 0 {
        return steps.boxed();
    }
    let location = (select(vec!["", "=", "^~", "~", "~*"]), awkward_text(), block(depth - 1))
        .prop_map(|(kind, path, inner)| format!("location {kind} \"/{path}\" {{ {inner} }}\n"));
    (steps, prop::collection::vec(location, 0..3))
        .prop_map(|(own, inner)| own + &inner.concat())
        .boxed()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_text_gives_a_result_or_a_located_mistake(
        text in r#"(server|location|a_by_lua_block|include|[ \n;{}"'\\#$\[\]=-]|\PC){0,40}"#
    ) {
        prop_assert!(import(&text).err().is_none_or(|mistakes| mistakes.starts_with("n.conf:")));
    }

    #[test]
    fn a_damaged_file_gives_a_result_or_a_located_mistake(
        at in 0..SITE.len() - 8, cut in 0..8_usize, added in r#"[ ;{}"$=:/0-9a-z]{0,2}"#
    ) {
        let text = format!("{}{added}{}", &SITE[..at], &SITE[at + cut..]);
        prop_assert!(import(&text).err().is_none_or(|mistakes| mistakes.starts_with("n.conf:")));
    }

    #[test]
    fn the_gateway_accepts_whatever_is_written(server in block(2)) {
        let imported = import(&format!("{DEFINITIONS} server {{ {server} }}"));
        prop_assert!(imported.err().is_none_or(|mistakes| mistakes.starts_with("n.conf:")));
    }

    #[test]
    fn a_difference_of_networks_holds_the_right_addresses(
        kept in (0..=255_u8, 0..=8_u8), removed in (0..=255_u8, 0..=8_u8), probe in 0..=255_u8
    ) {
        let network = |(first, prefix)| parse_network(&format!("{first}.0.0.0/{prefix}")).unwrap();
        let (kept, removed, probe) = (network(kept), network(removed), network((probe, 8)));
        let rest = Addresses::of([kept]).without(&Addresses::of([removed])).networks();
        let is_left = rest.iter().any(|network| network.contains(&probe));
        prop_assert_eq!(is_left, kept.contains(&probe) && !removed.contains(&probe));
    }
}

#[test]
fn what_is_not_exact_about_client_certificates_is_said_and_fails_closed() {
    const CA: &str = "ssl_client_certificate ca.pem;";
    let gate = |test| format!("ssl_verify_client optional; {CA} if ({test}) {{ return 403; }}");
    for (settings, said, written) in [
        (format!("ssl_verify_client on; {CA}"), "X.509 version 3", r#"client_auth = "required""#),
        (format!("ssl_verify_client on; {CA} ssl_verify_depth 9;"), "", "client_depth = 6"),
        (
            format!("ssl_verify_client on; {CA} ssl_trusted_certificate chain.pem;"),
            "add it to `client_ca`",
            r#"client_ca = ""#,
        ),
        (
            "ssl_verify_client on; ssl_trusted_certificate a.pem;".into(),
            "even an intermediate",
            "a.pem",
        ),
        (format!("ssl_verify_client on; {CA} ssl_crl a.crl;"), "their clients pass", "client_crl"),
        ("ssl_verify_client on;".into(), "refuses every request", "status = 403"),
        (
            format!("ssl_verify_client on; {CA} ssl_ocsp on;"),
            "refuses every request",
            "status = 403",
        ),
        (format!("ssl_verify_client optional_no_ca; {CA}"), "becomes `optional`", r#""optional""#),
        ("ssl_verify_client optional_no_ca;".into(), "asks for none", "upstream"),
        (format!("listen 80; ssl_verify_client on; {CA}"), "a port without TLS", "port = 80"),
        (gate("$ssl_client_v_remain = 0"), "its route refuses all", "status = 403"),
        (gate("$ssl_client_verify = NONE"), "", r#"client_certs = "*""#),
        (gate("$ssl_client_i_dn != CN=A"), "", r#"issuer = "^CN=A$""#),
    ] {
        let site = format!(
            "server {{ listen 443 ssl; {settings} location / {{ proxy_pass http://a; }} }}"
        );
        let (toml, warnings) = import(&site).unwrap();
        assert!(warnings.contains(said) && toml.contains(written), "{settings}\n{warnings}{toml}");
    }
}

#[test]
fn what_is_not_exact_about_a_speed_is_said_and_errs_on_the_slow_side() {
    let map = "map $arg_plan $by_query { default 2m; free 50k; }";
    for (settings, said, written) in [
        ("limit_rate 500K;", "such downloads share it", r#"rate = "500KiB/s""#),
        ("limit_rate 1m; limit_rate_after 10m;", "refills only", r#"burst = "11MiB""#),
        ("limit_rate 1; limit_rate_after 100000g;", "refills only", r#"rate = "1B/s""#),
        ("limit_rate 1m; limit_rate_after $arg_n;", "cannot vary", r#"burst = "1MiB""#),
        ("limit_rate $by_query;", "gets the lowest speed", r#"rate = "50KiB/s""#),
        ("limit_rate $upstream_http_speed;", "downloads are not slowed", "upstream"),
        ("limit_rate 1k; if ($arg_vip) { limit_rate 0; }", "the lowest of", r#"["speed_1KiB"]"#),
        ("if ($http_x = a) { set $limit_rate 2k; }", "share it", r#"{ X = "^a$" }"#),
    ] {
        let site = format!("{map} server {{ location / {{ {settings} proxy_pass http://a; }} }}");
        let (toml, warnings) = import(&site).unwrap();
        assert!(warnings.contains(said) && toml.contains(written), "{settings}\n{warnings}{toml}");
    }
    let mistake = import("location / { limit_rate fast; proxy_pass http://a; }").unwrap_err();
    assert!(mistake.contains("needs a size"), "{mistake}");
}
