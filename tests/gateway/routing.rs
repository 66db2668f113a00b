//! Which route a request gets, however it is spelt.

use crate::support::*;

#[tokio::test]
async fn the_most_specific_route_wins_in_any_order() {
    let routes = [
        ("root", "path = '/'"),
        ("api", "path = '/api'"),
        ("api-post", "path = '/api', methods = ['POST']"),
        ("api-beta", "path = '/api', when = { headers = { X-Beta = '.' } }"),
        ("users", "path = '/api/users'"),
        ("user", "path = '/api/users/{id}'"),
        ("me", "path = '/api/users/me'"),
        ("files", "path = '/file*'"),
        ("folder", "path = '/dir/'"),
        ("regex", r"path_regex = '\.php$'"),
        ("exact", "path_exact = '/api/index.php'"),
        ("host", "hosts = ['API.example.com']"),
        ("wildcard", "hosts = ['*.example.com']"),
        ("deeper", "hosts = ['*.eu.example.com']"),
        ("urgent", "path = '/urgent', priority = 1"),
        ("get", "path = '/get', methods = ['GET']"),
    ];
    let mut entries = routes.map(|(name, fields)| {
        format!("{{ {fields}, respond = {{}}, response_headers.set.X-Route = '{name}' }}")
    });
    for _ in 0..2 {
        entries.reverse();
        let gateway = Gateway::start(&format!("routes = [{}]", entries.join(",\n"))).await;
        let at = |host: &str, target| gateway.get(target).header("Host", host);
        for (call, expected) in [
            (gateway.get("/apix"), "root"),
            (gateway.get("/api"), "api"),
            (gateway.get("/api/"), "api"),
            (gateway.post("/api/x", ""), "api-post"),
            (gateway.get("/api").header("X-Beta", 1), "api-beta"),
            (gateway.post("/api/users/", ""), "users"),
            (gateway.get("/api/users/7/mail"), "user"),
            (gateway.get("/api/users/me"), "me"),
            (gateway.get("/filesystem/a"), "files"),
            (gateway.get("/dir"), "root"),
            (gateway.get("/dir/"), "folder"),
            (gateway.get("/api/users/a.php"), "regex"),
            (gateway.get("/api/index.php?a"), "exact"),
            (at("api.example.com", "/api/index.php"), "host"),
            (at("a.b.example.com", "/"), "wildcard"),
            (at("a.eu.example.com", "/"), "deeper"),
            (at("example.com", "/"), "root"),
            (at("api.example.com", "/urgent"), "urgent"),
            (Call::new(gateway.address, "HEAD", "/get"), "get"),
        ] {
            assert_eq!(call.clone().await.header("x-route"), expected, "{}", call.text());
        }
    }
}

#[tokio::test]
async fn no_route_is_a_json_404() {
    let gateway =
        Gateway::start("routes = [{ path = '/a', methods = ['GET'], respond = {} }]").await;
    for answer in [gateway.get("/b").await, gateway.post("/a", "").await] {
        assert_eq!((answer.status, answer.header("cache-control")), (404, "no-store"));
        assert_eq!(answer.json()["error"], "Not Found");
    }
}

#[tokio::test]
async fn no_spelling_escapes_a_limit_or_an_address_rule() {
    let api = Api::start().await;
    for (rule, status) in [("limits = ['a']", 429), ("allow_ips = ['192.0.2.1']", 403)] {
        for path in
            ["path = '/api/login'", "path_exact = '/api/login'", "path_regex = '^/api/login$'"]
        {
            let gateway = Gateway::start(&format!(
                "limits.a.rate = '1/h'\nroute_defaults.upstream = '{}'\nroutes = [{{}}, {{ {path}, {rule} }}]",
                api.url
            ))
            .await;
            gateway.get("/api/login").await;
            for spelling in [
                "/api//login",
                "/api/./login",
                "/x/../api/login",
                "/x/%2e%2e/api/login",
                "/api/%6cogin",
                "/API/login/",
                "/api/login;a",
                "/api;a/login",
                "/api%2Flogin",
                "/api%5clogin",
                "/;%2Fapi/login",
                "/api/%3Bx%2Flogin",
                "/api/login.json",
                "/api/LOGIN.a.b/",
                "/api/login.",
                "/api/login%20",
                "/api/log%C4%B1n",
                "http://gateway.test/api/login",
            ] {
                assert_eq!(gateway.get(spelling).await.status, status, "{path}: {spelling}");
            }
            assert_eq!(gateway.get("/api/loginx").await.status, 200);
            assert_eq!(gateway.get("/x/..;/api/login").await.status, 400);
        }
    }
}

#[tokio::test]
async fn a_limit_on_both_readings_routes_is_charged_once() {
    let gateway = Gateway::start(
        "limits.a.rate = '9/h'\nroute_defaults = { respond = {}, limits = ['a'] }\nroutes = [{}, { path = '/a' }]",
    )
    .await;
    assert_eq!(gateway.get("/A").await.number("x-ratelimit-remaining"), 8);
}

#[tokio::test]
async fn the_upstream_gets_the_clients_own_bytes() {
    let api = Api::start().await;
    let gateway = Gateway::start(&format!("routes = [{{ upstream = '{}' }}]", api.url)).await;
    for target in ["/projects/a%2Fb?x=%20&x=2", "/A//b;c/%7e?", "/caf%C3%A9/%ff?a=/../"] {
        gateway.get(target).await;
        assert_eq!(api.last().target, target);
    }
    gateway.get("/a/./b/../c%20d?e").await;
    assert_eq!(api.last().target, "/a/c%20d?e");
}

#[tokio::test]
async fn spellings_of_a_host_are_one_route_and_one_count() {
    let gateway = Gateway::start(
        "limits.a = { rate = '2/h', key = 'host' }
         routes = [{ hosts = ['api.example.com'], respond = {}, limits = ['a'] }]",
    )
    .await;
    for (host, status) in
        [("API.example.com", 200), ("api.example.com:443", 200), ("api.example.com.", 429)]
    {
        assert_eq!(gateway.get("/").header("Host", host).await.status, status);
    }
}

#[tokio::test]
async fn a_route_written_with_capitals_guards_a_path_without() {
    let routes = "[{}, { path = '/Admin', allow_ips = [] }]";
    let gateway =
        Gateway::start(&format!("route_defaults.respond = {{}}\nroutes = {routes}")).await;
    assert_eq!(gateway.get("/admin").await.status, 403);
}

#[tokio::test]
async fn a_trailing_slash_does_not_drop_a_request_from_its_expression() {
    let routes = "[{ allow_ips = [] }, { path_regex = '^/api/' }]";
    let gateway =
        Gateway::start(&format!("route_defaults.respond = {{}}\nroutes = {routes}")).await;
    assert_eq!(gateway.get("/api/").await.status, 200);
}

#[tokio::test]
async fn a_route_that_answers_with_an_error_is_closed_in_every_spelling() {
    let api = Api::start().await;
    for path in ["path = '/admin'", "path_regex = '^/admin(/|$)'"] {
        let gateway = Gateway::start(&format!(
            "routes = [{{ upstream = '{}' }}, {{ {path}, respond = {{ status = 403, body = 'no' }} }}]",
            api.url
        ))
        .await;
        for spelling in ["/admin", "/ADMIN", "/admin;x", "/admin%2Fx", "/;%2Fadmin", "/admin.json"]
        {
            let answer = gateway.get(spelling).await;
            assert_eq!((answer.status, &*answer.body), (403, "no"), "{path}: {spelling}");
        }
        assert_eq!(gateway.get("/administration").await.status, 200);
    }
}

#[tokio::test]
async fn a_closed_route_takes_nothing_from_its_exceptions() {
    let api = Api::start().await;
    let gateway = Gateway::start(&format!(
        "route_defaults.upstream = '{}'
         routes = [
             {{ respond.status = 404 }},
             {{ path = '/projects/{{id}}/issues' }},
             {{ path_exact = '/robots.txt' }},
             {{ path_exact = '/docs', respond.status = 404 }},
             {{ path = '/docs/' }},
             {{ path_exact = '/admin', allow_ips = [] }},
             {{ path_regex = '[.]css$' }},
         ]",
        api.url
    ))
    .await;
    for path in ["/projects/a%2Fb/issues", "/robots.txt", "/docs/", "/docs/A;b", "/admin.css"] {
        assert_eq!(gateway.get(path).await.status, 200, "{path}");
    }
    assert_eq!(gateway.get("/other").await.status, 404);
}

#[tokio::test]
async fn a_suffix_or_an_encoded_slash_escapes_no_key_and_loses_no_exception() {
    let gateway = Gateway::start(
        "limits.mail = { rate = '1/h', key = 'param:id' }
         limits.pages = { rate = '1/h', when.path_regex = '^/page', unless.path_regex = '[.]css$' }
         limits.login = { rate = '1/h', when.path_regex = '^/login$' }
         route_defaults = { respond = {}, limits = ['pages', 'login'] }
         routes = [{}, { path_regex = '^/users/(?<id>[^/]+)(/mail)?$', limits = 'mail' }]",
    )
    .await;
    for (path, status) in [
        ("/users/bob/mail", 200),
        ("/users/bob/mail.json", 429),
        ("/users/bob.json", 429),
        ("/users/bob.smith", 200),
        ("/users/a%2Fb/MAIL", 200),
        ("/users/a%2Fb/Mail", 429),
        ("/page", 200),
        ("/page.css", 200),
        ("/page.html", 429),
        ("/login", 200),
        ("/login.json", 429),
    ] {
        assert_eq!(gateway.get(path).await.status, status, "{path}");
    }
}
