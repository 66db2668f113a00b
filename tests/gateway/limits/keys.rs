//! Every kind of key, and conditions.

use super::*;

#[tokio::test]
async fn each_kind_of_key_tells_clients_apart_but_not_spellings() {
    type Make = fn(&Gateway, &str) -> Call;
    let by_target: Make = |gateway, target| gateway.get(target);
    let by_body: Make = |gateway, body| gateway.post("/", body);
    let cases: [(&str, Make, [&str; 3]); 12] = [
        (
            "'host'",
            |g, host| g.get("/").header("Host", host),
            ["a.example", "A.example.:80", "b.example"],
        ),
        ("'method'", |g, method| Call::new(g.address, method, "/"), ["PUT", "put", "DELETE"]),
        ("'path'", by_target, ["/a?1", "//%41/?2", "/b"]),
        ("'route'", by_target, ["/a", "/b", "/users/1"]),
        ("'header:X-Key'", |g, key| g.get("/").header("x-key", key), ["a", " a ", "A"]),
        (
            "'header:Authorization'",
            |g, key| g.get("/").header("Authorization", key),
            ["Bearer a", "bearer  a", "Bearer b"],
        ),
        ("'query:key'", by_target, ["/?key=a+b", "/?x=1&k%65y=a%20b&key=a+b", "/?key=c"]),
        (
            "'cookie:id'",
            |g, line| g.get("/").header("Cookie", line),
            ["id=a", "idx=1; id=\"%61\"", "id=b"],
        ),
        (
            "'json:name'",
            by_body,
            [r#"{"name":"Al"}"#, r#"{"x":[{"name":1}],"N\u0061me":" aL "}"#, r#"{"name":"Bo"}"#],
        ),
        (
            "'json:user.id'",
            by_body,
            [r#"{"user":{"id":7}}"#, r#"{"id":1,"user":{"id":"7"}}"#, r#"{"user":{"id":8}}"#],
        ),
        ("'form:name'", by_body, ["name=Al", "x=1&name=+%61l", "name=Bo"]),
        ("['query:a', 'query:b']", by_target, ["/?a=1&b=23", "/?b=23&a=1", "/?a=12&b=3"]),
    ];
    for (key, make, inputs) in cases {
        let gateway = Gateway::start(&format!(
            "limits.a = {{ rate = '1/h', key = {key} }}
             route_defaults = {{ respond = {{}}, limits = ['a'] }}
             routes = [{{}}, {{ path = '/users' }}]"
        ))
        .await;
        assert_eq!(
            statuses(inputs.map(|input| make(&gateway, input))).await,
            [200, 429, 200],
            "{key}"
        );
    }
}

#[tokio::test]
async fn a_part_of_the_path_can_be_the_key() {
    for path in ["path = '/users/{id}/mail'", "path_regex = '^/users/(?<id>[^/]+)/mail'"] {
        let gateway = Gateway::start(&format!(
            "limits.a = {{ rate = '1/h', key = 'param:id' }}
             routes = [{{ {path}, respond = {{}}, limits = ['a'] }}, {{ respond = {{}} }}]"
        ))
        .await;
        let users = ["bob", "B%4Fb", "bob;1", "bob%2F", "eve"];
        let calls = users.map(|user| gateway.get(&format!("/users/{user}/mail")));
        assert_eq!(statuses(calls).await, [200, 429, 429, 429, 200], "{path}");
    }
}

#[tokio::test]
async fn a_key_given_twice_with_different_values_is_refused() {
    let limit = "rate = '9/h'\nkey = ['header:K', 'query:k', 'cookie:k', 'json:k', 'form:k']";
    let (gateway, api) = limited("", limit).await;
    let calls = [
        gateway.get("/").header("K", "a").header("K", "b"),
        gateway.get("/").header("K", "").header("K", "b"),
        gateway.get("/?k=a&k=b"),
        gateway.post("/?k=b", r#"{"k":"a"}"#),
        gateway.post("/", r#"{"k":"a","K":"b"}"#),
        gateway.post("/", r#"{"k":"a","x":"&k=b&"}"#),
        gateway.post("/", "k=a&k=b"),
    ];
    assert_eq!((statuses(calls).await, api.count()), (vec![400; 7], 0));
}

#[tokio::test]
async fn an_unexpected_body_is_a_missing_key_and_arrives_unchanged() {
    let (gateway, api) =
        limited("", "rate = '1/h'\nkey = 'json:name'\non_missing_key = 'skip'").await;
    let deep = "[".repeat(5000);
    for body in
        ["", "other=a", r#"{"name":"a""#, r#"{"name":null}"#, r#"{"name":{}}"#, "[1]", &deep]
    {
        assert_eq!(gateway.post("/", body).statuses(2).await, [200, 200]);
        assert_eq!(api.last().body, body.as_bytes());
    }
    let fits = format!(r#"{{"pad":"{}","name":"a"}}"#, "x".repeat(65_536 - 21));
    assert_eq!(gateway.post("/", &fits).statuses(2).await, [200, 429]);
    assert_eq!(api.last().body, fits.as_bytes());
    let padded = format!(r#"{{"name":"a{}"}}"#, " ".repeat(70_000));
    assert_eq!(gateway.post("/", &padded).await.status, 400);
}

#[tokio::test]
async fn a_key_is_read_from_a_body_up_to_max_body_or_16_mib() {
    let body = |length: usize| format!(r#"{{"pad":"{}","name":"a"}}"#, "x".repeat(length - 21));
    for (setting, most) in [("", 16 << 20), ("route_defaults.max_body = '17MiB'", 17 << 20)] {
        let (gateway, api) = limited(setting, "rate = '1/h'\nkey = 'json:name'").await;
        assert_eq!(gateway.post("/", &body(most)).await.status, 200);
        assert!(api.last().body == body(most));
        assert_eq!(gateway.post("/", &body(21)).await.status, 429);
        let too_large = Call::new(gateway.address, "POST", "/").header("Content-Length", most + 1);
        assert_eq!(too_large.await.status, 413);
        let long_name = format!(r#"{{"name":"{}"}}"#, "x".repeat(65_537));
        assert_eq!(gateway.post("/", &long_name).await.status, 400);
    }
}

#[tokio::test]
async fn a_body_that_does_not_fit_the_memory_budget_is_refused() {
    let (gateway, api) =
        limited("server.max_buffered = '16MiB'", "rate = '9/h'\nkey = 'json:name'").await;
    let mut client =
        Call::new(gateway.address, "POST", "/").header("Content-Length", 15 << 20).begin().await;
    tokio::io::AsyncWriteExt::write_all(&mut client.0, &vec![b' '; 9 << 20]).await.ok();
    assert_eq!((client.answer().await.status, api.count()), (503, 0));
}

#[tokio::test]
async fn a_key_is_found_in_a_chunked_body() {
    let (gateway, api) =
        limited("", "rate = '1/h'\nkey = 'json:name'\non_missing_key = 'reject'").await;
    let mut wire = Call::new(gateway.address, "POST", "/")
        .header("Transfer-Encoding", "chunked")
        .begin()
        .await;
    wire.send("5\r\n{\"nam\r\n7\r\ne\":\"a\"}\r\n0\r\n\r\n").await;
    assert_eq!((wire.answer().await.status, api.last().body), (200, r#"{"name":"a"}"#.into()));
    assert_eq!(gateway.post("/", r#"{"name":"A"}"#).await.status, 429);
}

#[tokio::test]
async fn conditions_choose_whom_a_limit_counts() {
    let (api, folder) = (Api::start().await, Folder::new());
    folder
        .write("office.txt", "\u{feff}# the office\r\n192.0.2.0/24 # wifi\r\n\r\n2001:db8::1\r\n");
    folder.write_config(&config(
        &api,
        TRUSTING,
        "rate = '1/h'\nkey = 'global'
         when = [{ methods = ['post'], path_regex = '^/api/' }, { headers = { User-Agent = '(?i)bot' } },
                 { scheme = 'https' }, { port = 1 }]
         unless = { ips = ['file:office.txt'] }",
    ));
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(gateway.post("/api/a", "").await.status, 200);
    let counted = [
        gateway.post("/api/b", ""),
        gateway.post("/API%2fb", ""),
        gateway.get("/").header("User-Agent", "A Bot"),
        gateway.get("/").header("X-Forwarded-Proto", "https"),
    ];
    assert_eq!(statuses(counted).await, [429; 4]);
    let free = [
        gateway.get("/api/a"),
        gateway.post("/other", ""),
        gateway.post("/api/a", "").from("192.0.2.9"),
        gateway.post("/api/a", "").from("2001:db8::1"),
    ];
    assert_eq!(statuses(free).await, [200; 4]);
}

#[tokio::test]
async fn a_key_in_the_head_is_one_count_in_every_spelling_that_a_server_reads() {
    let (gateway, _api) = limited("", "rate = '1/h'\nkey = 'query:api_key'").await;
    let queries = ["api_key=k", "API_KEY=k", "api.key=k", "a=1;api_key=k", "api_key[]=k"];
    let calls = queries.map(|query| gateway.get(&format!("/?{query}")));
    assert_eq!(statuses(calls).await, [200, 429, 429, 429, 400]);

    let (gateway, _api) = limited("", "rate = '1/h'\nkey = 'header:Authorization'").await;
    let lines = ["Basic YTpi", "basic  YTpi", "Basic YTpj"];
    let calls = lines.map(|line| gateway.get("/").header("Authorization", line));
    assert_eq!(statuses(calls).await, [200, 429, 200]);
}

#[tokio::test]
async fn normalize_says_which_spellings_are_one_key() {
    for (settings, values, expected) in [
        ("key = 'form:k'\nnormalize = 'none'", ["a", "A", "a"], [200, 200, 429]),
        ("key = 'query:k'\nnormalize = 'text'", ["ab", "A+%EF%BD%82", "b"], [200, 429, 200]),
        ("key = 'form:k'\nnormalize = 'digits'", ["%2B1+20", "(1)2-0", "121"], [200, 429, 200]),
    ] {
        let (gateway, _api) = limited("", &format!("rate = '1/h'\n{settings}")).await;
        let calls = values.map(|value| gateway.post(&format!("/?k={value}"), ""));
        assert_eq!(statuses(calls).await, expected, "{settings}");
    }
    let idle =
        "limits.a = { rate = '1/h', normalize = 'text' }\nroutes = { respond = {}, limits = 'a' }";
    assert!(Folder::with_config(idle).run(&["check"]).stderr.contains("no text of the client's"));
}

#[tokio::test]
async fn two_cookies_of_one_name_are_served_and_both_are_charged() {
    let (gateway, api) = limited("", "rate = '2/h'\nkey = 'cookie:id'").await;
    let with = |line: &str| gateway.get("/").header("Cookie", line);
    assert_eq!(with("id=a; id=b").await.status, 200);
    assert_eq!(api.last().headers["cookie"], "id=a; id=b");
    let lines = ["id=; id=a", "id=a", "id=new; id=a", "id=a; id=new", "ID=a", "id=b", "id=b"];
    assert_eq!(statuses(lines.map(with)).await, [200, 429, 429, 429, 429, 200, 429]);
    assert_eq!(with("id=new").statuses(3).await, [200, 200, 429], "a refusal charges neither");
    let many: Vec<_> = (0..9).map(|number| format!("id={number}")).collect();
    assert_eq!(with(&many.join("; ")).await.status, 400);
}

#[tokio::test]
async fn of_two_cookies_with_credentials_the_upstream_gets_the_one_that_is_counted() {
    let consumers = "consumers = { from = 'cookie:key', list = [
        { name = 'al', keys = 'a' }, { name = 'bo', keys = 'b' }] }";
    let limit = "rate = '2/h'\nkey = 'consumer'\non_missing_key = 'reject'";
    let (gateway, api) = limited(consumers, limit).await;
    for line in ["key=stale; x=1; key=a", "x=1; key=a; key=b"] {
        assert_eq!(gateway.get("/").header("Cookie", line).await.status, 200);
        assert_eq!(api.last().headers["cookie"], "x=1; key=a");
    }
    assert_eq!(gateway.get("/").header("Cookie", "key=a").await.status, 429);
}

#[tokio::test]
async fn another_spelling_of_a_header_that_the_policy_reads_is_dropped() {
    let before = "consumers.from = 'header:X-Consumer-Key'
                  jwt = { secret = '0123456789abcdef0123456789abcdef', from = 'header:X-Token' }";
    let limit = "rate = '9/h'\nkey = ['header:X-Api-Key', 'header:own_name']
                 when = [{ headers.X-Beta = '.' }, { methods = 'GET' }]";
    let (gateway, api) = limited(before, limit).await;
    let dropped = [
        "x_api_key",
        "x-api_key",
        "x.api.key",
        "own-name",
        "x_beta",
        "x_consumer_key",
        "x_token",
        "x_http_method_override",
        "content_type",
    ];
    let kept = ["x-api-key", "own_name", "x_other"];
    dropped.iter().chain(&kept).fold(gateway.get("/"), |call, name| call.header(name, "k")).await;
    let headers = api.last().headers;
    assert_eq!(dropped.map(|name| headers.contains_key(name)), [false; 9]);
    assert_eq!(kept.map(|name| headers.contains_key(name)), [true; 3]);
}
