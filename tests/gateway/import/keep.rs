//! `--keep`: after the changes that it names, nginx limits the same requests as before.

use super::differential::{call, traffic};
use super::pair::{Nginx, Side, fixture};
use crate::support::{Api, Folder, Gateway, eventually};

/// Makes the changes of a report, as its reader would.
fn changed(site: &str, report: &str) -> String {
    let mut lines: Vec<_> = site.lines().map(String::from).collect();
    let report: Vec<_> = report.lines().collect();
    // What is added may be the same as what is removed.
    for removes in [true, false] {
        for (position, heading) in report.iter().enumerate() {
            let Some(heading) = heading.strip_prefix("site.conf:") else { continue };
            let (number, what) = heading.split_once(": ").unwrap();
            let line = &mut lines[number.parse::<usize>().unwrap() - 1];
            let rest = report[position..].iter().skip_while(|it| it.starts_with("site.conf:"));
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
        folder.write("site.conf", after.fill_in(&site, &api));
        let imported = folder.run(&["import", "nginx", "--keep", "site.conf"]);
        // The test shows this only if it fails.
        eprintln!("{}\n{}", imported.stdout, imported.stderr);
        assert_eq!(imported.code, 0);
        let usual = imported.stdout.split('"').find(|it| it.starts_with("127.0.0.1:")).unwrap();
        folder.write("gateway.toml", imported.stdout.replace(usual, "127.0.0.1:0"));
        let gateway = Gateway::start_in(&folder).await;
        let report = imported.stderr.replace(usual, &gateway.address.to_string());
        let _running = [
            Nginx::start(&before.fill_in(&site, &api)).await,
            Nginx::start(&changed(&after.fill_in(&site, &api), &report)).await,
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
    assert!(moved.report.contains("`limit_conn` (site.conf:10), `limit_rate` (site.conf:11)"));
    let refused = call(moved.after, "GET /login X-Client=login").await;
    assert!(refused.status == 429 && refused.number("retry-after") > 0);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_limit_stays_where_asking_would_change_who_gets_in() {
    let moved = assert_same_treatment("keep_guards.conf").await;
    let stays = |line: &&str| line.contains("`limit_req` stays in nginx");
    let staying = moved.report.lines().filter(stays).map(|line| line.split('`').nth(3).unwrap());
    let staying: Vec<_> = staying.map(|block| block.trim_start_matches("location ")).collect();
    assert_eq!(staying, ["/own", "/either", "/basic", "/intercepted", "/versions", "@slow"]);
    assert!(moved.report.contains("counts apart from the rest of `site`"));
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
