//! `--keep`: after the changes that it names, nginx limits the same requests as before.

use super::differential::{call, traffic};
use super::pair::{Nginx, Side, fixture};
use crate::support::{Api, Folder, Gateway, eventually};

/// Makes the changes of a report, as its reader would.
fn changed(name: &str, site: &str, report: &str) -> String {
    let mut lines: Vec<_> = site.lines().map(String::from).collect();
    let report: Vec<_> = report.lines().collect();
    let numbers = report.iter().filter_map(|it| it.strip_prefix(name)?.split(':').nth(1));
    assert!(numbers.map(|number| number.parse::<usize>().unwrap()).is_sorted());
    // What is added may be the same as what is removed.
    for removes in [true, false] {
        for (position, heading) in report.iter().enumerate() {
            let Some(heading) = heading.strip_prefix(&format!("{name}:")) else { continue };
            let (number, what) = heading.split_once(": ").unwrap();
            let line = &mut lines[number.parse::<usize>().unwrap() - 1];
            let rest = report[position + 1..].iter();
            let added = rest.take_while(|it| it.starts_with("    ")).map(|it| format!("\n{it}\n"));
            match (what.strip_prefix("remove "), removes) {
                (Some(text), true) => {
                    assert!(line.contains(text.trim_matches('`')), "{heading}");
                    *line = line.replacen(text.trim_matches('`'), "", 1);
                }
                (None, false) => {
                    let at = match what {
                        _ if what.starts_with("above") => 0,
                        _ if what.starts_with("at the end") => line.rfind('}').unwrap(),
                        _ => {
                            let block = what.split('`').nth(1).unwrap().split(' ').next().unwrap();
                            // The `upstream` that is added above has a `server` too.
                            let skipped = line.find("keepalive").unwrap_or(0);
                            let start = skipped + line[skipped..].find(block).unwrap();
                            start + line[start..].find(" {").unwrap() + 2
                        }
                    };
                    line.insert_str(at, &added.collect::<String>());
                }
                _ => {}
            }
        }
    }
    lines.join("\n")
}

/// The parts of a fixture: the site, and what follows `#= snippet`, for which `include snippet;` stands.
fn parts(fixture: &str) -> (&str, &str) {
    fixture.split_once("#= snippet\n").unwrap_or((fixture, ""))
}

/// nginx with a site as it was, and nginx and the gateway after the import.
struct Move {
    api: Api,
    before: Side,
    after: Side,
    report: String,
    gateway: Gateway,
    _running: [Nginx; 2],
}

impl Move {
    async fn start(site: &str) -> Self {
        let (api, before, after, folder) =
            (Api::start().await, Side::free(), Side::free(), Folder::new());
        std::fs::create_dir(folder.path("docs")).unwrap();
        for name in ["missing.html", "denied.html", "busy.html", "docs/index.html", "users"] {
            folder.write(name, name);
        }
        let site = site.replace("FILES", folder.path("").to_str().unwrap());
        let (old, new) = (before.fill_in(&site, &api), after.fill_in(&site, &api));
        let (old, new) = (parts(&old), parts(&new));
        folder.write("site.conf", new.0);
        folder.write("snippet", new.1);
        let imported = folder.run(&["import", "nginx", "--keep", "site.conf"]);
        // The test shows this only if it fails.
        eprintln!("{}\n{}", imported.stdout, imported.stderr);
        assert_eq!(imported.code, 0);
        let usual = imported.stdout.split('"').find(|it| it.starts_with("127.0.0.1:")).unwrap();
        folder.write("gateway.toml", imported.stdout.replace(usual, "127.0.0.1:0"));
        let gateway = Gateway::start_in(&folder).await;
        let report = imported.stderr.replace(usual, &gateway.address.to_string());
        let (site, snippet) =
            (changed("site.conf", new.0, &report), changed("snippet", new.1, &report));
        let _running = [
            Nginx::start(&old.0.replace("include snippet;", old.1)).await,
            Nginx::start(&site.replace("include snippet;", &snippet)).await,
        ];
        Self { api, before, after, report, gateway, _running }
    }

    /// The status, body and `X-Probe`, and the targets that the upstream got.
    async fn treatment(&self, side: Side, request: &str) -> (String, String, String, Vec<String>) {
        let (earlier, answer) = (self.api.count(), call(side, request).await);
        let probe = format!("{:?}", answer.headers.get("x-probe"));
        let seen = self.api.seen().split_off(earlier).into_iter().map(|seen| seen.target);
        (answer.status.to_string(), answer.body, probe, seen.collect())
    }
}

/// The locations whose `limit_req` stays.
fn staying(report: &str) -> Vec<&str> {
    let lines = report.lines().filter(|line| line.contains("`limit_req` stays in nginx"));
    lines.map(|line| line.split('`').nth(3).unwrap().trim_start_matches("location ")).collect()
}

async fn assert_same_treatment(name: &str) -> Move {
    let site = fixture(name);
    let moved = Move::start(&site).await;
    for (request, status) in traffic(&site) {
        let original = moved.treatment(moved.before, request).await;
        assert_eq!(original.0, status, "before: {request}");
        assert_eq!(moved.treatment(moved.after, request).await, original, "{request}");
    }
    moved
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_limits_of_the_other_fixtures_move_whole() {
    for name in [
        "bursts",
        "inheritance",
        "geo",
        "maps",
        "names",
        "statuses",
        "rewrites",
        "scripts",
        "trusted",
        "keep_servers",
        "keep_shared_location",
        "keep_shared_lines",
    ] {
        let moved = assert_same_treatment(&format!("{name}.conf")).await;
        assert!(moved.report.contains("Every `limit_req` moves."), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_request_counts_once_however_nginx_redirects_it() {
    let moved = assert_same_treatment("keep_site.conf").await;
    assert!(moved.report.contains("Every `limit_req` moves."));
    assert!(moved.report.contains("`limit_conn` (site.conf:11), `limit_rate` (site.conf:12)"));
    let refused = call(moved.after, "GET /login X-Client=login").await;
    assert!(refused.status == 429 && refused.number("retry-after") > 0);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_limit_stays_where_asking_would_change_who_gets_in() {
    let moved = assert_same_treatment("keep_guards.conf").await;
    assert_eq!(
        staying(&moved.report),
        [
            "/own",
            "/either",
            "/basic",
            "/intercepted",
            "/versions",
            "/first",
            "/second",
            "@slow",
            "/cors"
        ]
    );
    assert!(moved.report.contains("counts apart from the rest of `site`"));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn limit_conn_refuses_no_more_than_before() {
    for catch_all in ["location / ", "location ^~ / ", "location ^~/ "] {
        let site = fixture("keep_connections.conf").replace("location / ", catch_all);
        let moved = Move::start(&site).await;
        assert_eq!(staying(&moved.report), ["/delayed", "/docs", "/cached"]);
        assert_eq!(call(moved.after, "GET /docs/index.html").passes_at_once(20).await, 20);
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_queued_request_waits_in_the_gateway() {
    let site = "limit_req_zone $binary_remote_addr zone=slow:1m rate=2r/s;
        server { listen 127.0.0.1:8080;
            location / { limit_req zone=slow burst=2; proxy_pass http://127.0.0.1:3000; }
        }";
    let moved = Move::start(site).await;
    let began = std::time::Instant::now();
    assert_eq!(call(moved.after, "GET /").passes_at_once(3).await, 3);
    assert!(moved.api.last().at - began >= std::time::Duration::from_millis(950));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn only_limited_requests_get_503_while_the_gateway_is_away() {
    let mut moved = Move::start(&fixture("keep_servers.conf")).await;
    moved.gateway.stop().await;
    eventually("nginx refuses", async || call(moved.after, "GET /").status().await == 503).await;
    assert_eq!(call(moved.after, "GET / Host=shop.test").status().await, 200);
}

#[test]
fn whatever_else_a_file_holds_is_left_alone() {
    let text = "stream { upstream db { server 127.0.0.1:5432; } server { listen 8081; proxy_pass db; } }
        http { # caf\0
            limit_req_zone $binary_remote_addr zone=php:1m rate=5r/s;
            init_by_lua_block { local t = { ['}'] = 1 } }
            server { listen localhost:80; listen 443 quic; ssl_verify_client on;
                location / { content_by_lua_block { ngx.say('{{ $A }}') } deny any.example; }
                location ~ \\.php$ { limit_req zone=php; fastcgi_param A $GEOIP_CITY; fastcgi_pass a:1; }
            }
        }";
    let folder = Folder::new();
    folder.write(
        "nginx.conf",
        Vec::from_iter(text.bytes().map(|it| if it == 0 { 0xe9 } else { it })),
    );
    let imported = folder.run(&["import", "nginx", "--keep", "nginx.conf"]);
    assert_eq!(imported.code, 0, "{}", imported.stderr);
    assert!(!imported.stderr.contains("warning"), "{}", imported.stderr);
    assert!(imported.stderr.contains("nginx.conf:7: remove `limit_req zone=php;`"));
    assert!(imported.stdout.contains("127.0.0.1:8082"), "{}", imported.stdout);
    folder.write("gateway.toml", imported.stdout);
    let checked = folder.run(&["check"]);
    assert_eq!((checked.code, &*checked.stderr), (0, ""));
}

#[test]
fn no_changes_are_given_that_suit_only_some_who_include_a_block() {
    let folder = Folder::new();
    folder.write("php", "location ~ php$ { limit_req zone=a; }");
    let site = "limit_req_zone $binary_remote_addr zone=a:1m rate=1r/s;
        server { include php; }
        server { server_name b.test; auth_basic staff; include php; }";
    folder.write("site.conf", site);
    let imported = folder.run(&["import", "nginx", "--keep", "site.conf"]);
    assert_eq!((imported.code, &*imported.stdout), (1, ""));
    assert!(imported.stderr.starts_with("error: php:1: this block is included in places"));
}

#[test]
fn a_site_is_not_changed_without_what_it_inherits() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("conf.d")).unwrap();
    folder.write("conf.d/a.conf", fixture("bursts.conf"));
    let import = || folder.run(&["import", "nginx", "--keep", "conf.d/a.conf"]);
    assert!(import().stderr.starts_with("warning: conf.d/a.conf:1: this file has no `http` block"));

    folder.write("nginx.conf", "http { auth_request /auth; include conf.d/*; }");
    let imported = import();
    assert_eq!((imported.code, &*imported.stdout), (1, ""));
    assert!(imported.stderr.contains("from nginx.conf, so import that file instead"));
}

#[test]
fn every_page_that_could_now_fail_is_named() {
    let folder = Folder::new();
    let pages = "error_page 404 /404.html;\nerror_page 503 /50x.html;\n";
    folder.write("site.conf", pages.to_owned() + &fixture("bursts.conf"));
    let report = folder.run(&["import", "nginx", "--keep", "site.conf"]).stderr;
    assert!(report.contains("site.conf:1: `recursive_error_pages` is switched on"), "{report}");
    assert!(report.contains("to a 500 (also site.conf:2)"), "{report}");
}

#[test]
fn the_lines_that_ask_are_those_that_are_shipped() {
    let folder = Folder::new();
    folder.write("site.conf", fixture("statuses.conf"));
    let report = folder.run(&["import", "nginx", "--keep", "site.conf"]).stderr;
    let shipped = include_str!("../../../deploy/proxies/nginx.conf");
    let starts = ["proxy_", "auth_request", "upstream", "location = ", "error_page 50"];
    let asking =
        report.lines().map(str::trim).filter(|it| starts.iter().any(|start| it.starts_with(start)));
    let asking: Vec<_> = asking.collect();
    assert!(asking.len() > 12 && asking.iter().all(|line| shipped.contains(line)), "{asking:#?}");
}

#[test]
fn a_file_without_limits_needs_no_change() {
    let folder = Folder::new();
    folder.write("site.conf", fixture("headers.conf"));
    let imported = folder.run(&["import", "nginx", "--keep", "site.conf"]);
    assert!(
        imported.code == 0 && imported.stderr.starts_with("Nothing to move"),
        "{}",
        imported.stderr
    );
}
