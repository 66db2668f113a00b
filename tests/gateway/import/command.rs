//! The command as its user meets it: files in, a working file and warnings out.

use super::pair::fixture;
use crate::support::{Api, Finished, Folder, Gateway};

fn import(files: &[(&str, &str)]) -> Finished {
    let folder = Folder::new();
    for (name, text) in files {
        std::fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.write(name, text);
    }
    folder.run(&["import", "nginx", files[0].0])
}

/// Serves the import of a server with these directives, in which `API` is the API's URL.
async fn serve(directives: &str, api: &Api) -> Gateway {
    let site =
        format!("server {{ listen 127.0.0.1:8080; {} }}", directives.replace("API", &api.url));
    let imported = import(&[("site.conf", &site)]);
    assert_eq!(imported.code, 0, "{}", imported.stderr);
    Gateway::start(&imported.stdout.replace("127.0.0.1:8080", "127.0.0.1:0")).await
}

#[test]
fn the_result_passes_check() {
    for name in ["bursts", "geo", "maps", "nesting", "servers", "proxying", "rewrites", "access"] {
        let imported = import(&[("site.conf", &fixture(&format!("{name}.conf")))]);
        let checked = Folder::with_config(&imported.stdout).run(&["check"]);
        assert_eq!((imported.code, checked.code), (0, 0), "{name}: {}", checked.stderr);
    }
}

#[test]
fn includes_are_read_in_order_and_a_missing_one_blocks_a_switch() {
    let imported = import(&[
        ("etc/nginx.conf", "http {\n include absent.conf;\n include sites/*.conf;\n}"),
        ("etc/sites/b.conf", "server { server_name b.test; return 202; }"),
        ("etc/sites/a.conf", "server { server_name a.test; include answer; }"),
        ("etc/sites/.hidden.conf", "broken"),
        ("etc/answer", "\ncharset utf-8; return 201;"),
    ]);
    assert_eq!(imported.code, 0, "{}", imported.stderr);
    assert!(imported.stdout.contains("a.test (a.conf:1), the default"), "{}", imported.stdout);
    assert!(imported.stdout.contains("hosts = [\"b.test\"]"));
    assert!(imported.stderr.contains("     etc/nginx.conf:2: the include `absent.conf`"));
    assert!(imported.stderr.contains("warning: etc/answer:2: `charset` is not carried over"));
}

#[test]
fn a_sites_includes_start_from_nginxs_folder() {
    let site = "server { include snippets/answer; }";
    let imported = import(&[("sites-enabled/shop", site), ("snippets/answer", "return 201;")]);
    assert!(imported.stdout.contains("status = 201"), "{}", imported.stderr);
}

#[test]
fn a_site_is_not_ready_without_the_rules_that_it_inherits() {
    let site = ("conf.d/a.conf", "deny 192.0.2.1; server { return 204; }");
    let alone = import(&[site, ("nginx.conf", "http { gzip on; include conf.d/*; }")]);
    assert!(alone.stderr.contains("Ready to switch"), "{}", alone.stderr);
    let guarded = import(&[site, ("nginx.conf", "http { deny all; include conf.d/*; }")]);
    let blocker = "     nginx.conf:1: the site inherits this `deny`";
    assert!(guarded.stderr.contains(blocker), "{}", guarded.stderr);
    assert!(guarded.stderr.ends_with("--keep nginx.conf\n"), "{}", guarded.stderr);
}

#[test]
fn routing_by_files_or_by_error_pages_blocks_a_switch() {
    for (directive, is_ready) in [
        ("if (!-e $request_filename) { rewrite ^ /index.php last; }", false),
        ("if (-f $document_root$uri) { break; }", false),
        ("if (-f $document_root/down.html) { return 503; }", true),
        ("error_page 418 = @app; location @app { proxy_pass http://127.0.0.1:3001; }", false),
        ("error_page 429 = @slow; location @slow { return 429 wait; }", true),
    ] {
        let site =
            format!("server {{ {directive} location / {{ proxy_pass http://127.0.0.1:3000; }} }}");
        let report = import(&[("site.conf", &site)]).stderr;
        assert_eq!(report.contains("Ready to switch"), is_ready, "{report}");
    }
}

#[test]
fn an_include_cycle_fails_and_writes_nothing() {
    let imported = import(&[("a.conf", "include b.conf;"), ("b.conf", "\ninclude ./a.conf;")]);
    assert_eq!((imported.code, &*imported.stdout), (1, ""));
    assert!(imported.stderr.starts_with("error: b.conf:2: the includes form a cycle"));
}

#[test]
fn the_verdict_is_last_and_has_the_worst_first() {
    let site = "access_log /var/log/a; ssl_protocols TLSv1.3; server { listen 127.0.0.1:8080;
        access_log /var/log/b; proxy_set_header X-Forwarded-Proto $scheme;
        location /cached { proxy_cache pages; proxy_pass http://127.0.0.1:3000; }
        location /staff { auth_basic staff; proxy_pass http://127.0.0.1:3000; }
        location / { root /srv; } }";
    let imported = import(&[("site.conf", site)]);
    let expected = "\
note: left out, and not needed for a switch: access_log (2), ssl_protocols

Not ready to switch. What blocks it, worst first:
  1. The gateway serves no files.
     site.conf:5: `location /` serves files, and its route answers 404 (the main route)
  2. Requests that nginx serves would get 403.
     site.conf:4: `auth_basic` is not carried over: its routes refuse every request
  3. nginx does work that the gateway does not.
     site.conf:3: `proxy_cache` is not carried over: the gateway has no cache, so upstreams get every request
To avoid all of these, keep nginx and move only its limits:
  sluicegate import nginx --keep site.conf
";
    assert_eq!((imported.code, &*imported.stderr), (0, expected));

    let checked = Folder::with_config(&imported.stdout).run(&["check"]);
    assert_eq!(checked.code, 0);
    for said in
        ["`/staff*` refuses everyone", "site.conf:4: `auth_basic`", "`/` answers everyone with 404"]
    {
        assert!(checked.stderr.contains(said), "{said}: {}", checked.stderr);
    }
}

#[test]
fn what_nginx_refused_too_blocks_nothing() {
    for name in ["access", "scripts", "expiry", "balanced", "trusted", "backup"] {
        let imported = import(&[("site.conf", &fixture(&format!("{name}.conf")))]);
        let verdict = imported.stderr.lines().last().unwrap();
        assert!(verdict.starts_with("Ready to switch"), "{name}: {}", imported.stderr);
        assert!(!imported.stdout.contains("unfinished"), "{name}");
    }
}

#[test]
fn certbots_certificates_are_ordered_anew_where_that_is_sure_to_work() {
    let site = fixture("certbot.conf");
    let imported = import(&[("site.conf", &site)]);
    assert!(imported.stdout.contains("tls = \"acme\""), "{}", imported.stderr);
    assert!(imported.stderr.contains("`certbot delete`") && imported.stderr.contains("\nReady"));
    let alone = import(&[("site.conf", &site[..site.rfind("server {").unwrap()])]);
    assert!(alone.stdout.contains(r#"hosts = ["example.com", "www.example.com"]"#));

    for (site, said) in [
        (site.replace("www.example.com;", "*.example.com;"), "by DNS, which goes on working"),
        (format!("{site} server {{ server_name staff.example.com; }}"), "no longer renewed"),
        (site.replace("443", "8443").replace("80;", "8080;"), "no longer renewed"),
    ] {
        let imported = import(&[("site.conf", &site)]);
        assert!(imported.stdout.contains("live/example.com/privkey.pem"), "{}", imported.stdout);
        assert!(imported.stderr.contains(said), "{}", imported.stderr);
    }
}

#[test]
fn an_unreadable_file_is_named() {
    let folder = Folder::new();
    folder.write("wide.conf", b"\xff\xfes\0");
    for name in ["wide.conf", "absent.conf"] {
        let imported = folder.run(&["import", "nginx", name]);
        assert_eq!(imported.code, 1);
        assert!(imported.stderr.contains(&format!("cannot read {name}")), "{}", imported.stderr);
    }
}

#[tokio::test]
async fn what_nginx_guarded_is_never_open() {
    let api = Api::start().await;
    let gateway = serve(
        r"location / { proxy_pass API; }
          location /basic/ { auth_basic staff; proxy_pass API;
              location /basic/inner { proxy_pass API; }
              location /basic/open { auth_basic off; proxy_pass API; } }
          location /asked { auth_request /token; proxy_pass API; }
          location /scripted { access_by_lua_block { deny('}') } proxy_pass API; }
          location /token { if ($arg_token != secret) { return 401; } proxy_pass API; }
          location /either { satisfy any; allow 192.0.2.1; deny all; auth_basic x; proxy_pass API; }
          location /member { if ($cookie_session = '') { return 302 /login; } proxy_pass API; }
          location /named { try_files $uri @guarded; }
          location @guarded { auth_basic staff; proxy_pass API; }
          location /side { rewrite ^ /asked last; }
          location ~ /\.(?!well-known) { deny all; }
          location /inside { internal; proxy_pass API; }",
        &api,
    )
    .await;
    let guarded = "/basic/ /basic/inner /basic%2Fx /asked /scripted /token /either /member /named /side /.env";
    for path in guarded.split(' ') {
        assert_eq!(gateway.get(path).status().await, 403, "{path}");
    }
    assert_eq!((gateway.get("/inside").status().await, api.count()), (404, 0));
    assert_eq!(gateway.get("/basic/open").status().await, 200);

    let gateway = serve("ssl_verify_client on; location / { proxy_pass API; }", &api).await;
    assert_eq!(gateway.get("/").status().await, 403);
}

#[test]
fn an_auth_request_is_exact_or_says_how_it_is_not() {
    let site = "server { listen 127.0.0.1:8080;
        location = /auth { internal; proxy_pass http://127.0.0.1:3000; proxy_method POST; }
        location = /scripted { internal; if ($arg_a) { return 200; } proxy_pass http://127.0.0.1:3000; }
        auth_request_set $user $upstream_http_x_user;
        proxy_set_header X-User $user;
        location /a { auth_request /auth; satisfy any; allow 192.0.2.1; proxy_pass http://127.0.0.1:3000; }
        location /b { auth_request /scripted; satisfy any; allow 192.0.2.1; proxy_pass http://127.0.0.1:3000; }
        location / { proxy_pass http://127.0.0.1:3000; } }";
    let folder = Folder::new();
    folder.write("site.conf", site);
    let imported = folder.run(&["import", "nginx", "site.conf"]);
    for said in [
        "the auth service's own 3xx or 4xx",
        "is now asked about allowed addresses too",
        "`proxy_method` is not carried over",
        "`/scripted` does more than `proxy_pass`, so only the allowed addresses get in",
        "so `X-User` is removed",
    ] {
        assert!(imported.stderr.contains(said), "{said}: {}", imported.stderr);
    }
    assert!(imported.stdout.contains(r#"copy_headers = ["X-User"]"#), "{}", imported.stdout);
    folder.write("gateway.toml", imported.stdout);
    let checked = folder.run(&["check"]);
    assert!(checked.code == 0 && !checked.stderr.contains("warning:"), "{}", checked.stderr);
}

#[tokio::test]
async fn a_client_cannot_supply_a_header_that_nginx_overwrote() {
    let api = Api::start().await;
    let gateway =
        serve("location / { proxy_set_header X-User $remote_user; proxy_pass API; }", &api).await;
    assert_eq!(gateway.get("/").header("X-User", "root").status().await, 200);
    assert!(!api.last().headers.contains_key("x-user"));
}

#[tokio::test]
async fn an_encoded_slash_escapes_neither_a_limit_nor_a_refusal() {
    let api = Api::start().await;
    let site = r"location / { proxy_pass API; }
        location /login/ { limit_req zone=z; proxy_pass API; }
        location /debug/ { return 404; }
        location ~ /\.git { return 404; }
        location /debug/open/ { proxy_pass API; }";
    let gateway = serve(site, &api).await;
    for path in ["/login%2f", "/debug%2Fvars", "/%2Fdebug/vars", "/a%2F.git"] {
        assert_eq!((gateway.get(path).status().await, api.count()), (400, 0), "{path}");
    }
    for path in ["/a%2Fb", "/debug/open/a%2Fb"] {
        assert_eq!(gateway.get(path).status().await, 200, "{path}");
    }
}

#[tokio::test]
async fn grpc_pass_speaks_http2() {
    let api = Api::start().await;
    let gateway = serve(&format!("location / {{ grpc_pass {}; }}", api.address), &api).await;
    assert_eq!(gateway.post("/shop.Cart/Add", "").status().await, 200);
    assert_eq!(api.last().version, http::Version::HTTP_2);
}

#[tokio::test]
async fn text_from_the_file_stays_text() {
    let site =
        r#"location "/a\n[[routes]]" { return 204; } location / { return 200 "'''\"\\\n[x]"; }"#;
    let gateway = serve(site, &Api::start().await).await;
    assert_eq!(gateway.get("/").await.body, "'''\"\\\n[x]");
}
