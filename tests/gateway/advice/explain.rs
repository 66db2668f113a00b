//! `explain`.

use super::logs::assert_says;
use crate::support::*;

const CONFIG: &str = "
    server.trusted_proxies = '10.0.0.0/8'
    consumers.list = [
        { name = 'acme', plan = 'pro', keys = 'acme-0123456789' },
        { name = 'us', plan = 'staff', keys = 'us-0123456789' },
    ]
    limits.per_ip = { rate = '9/s', unless = { ips = '192.0.2.0/24' } }
    limits.writes = { rate = '1/s', key = 'header:X-Api-Key', when = { methods = 'POST' } }
    limits.login = { rate = '5/h', key = 'json:user' }
    [limits.per_key]
    rate = '10/min'
    key = 'consumer'
    on_missing_key = 'reject'
    plans = { pro.rate = '50/min', staff = 'unlimited' }
    [route_defaults]
    respond = {}
    limits = 'per_ip'
    [[routes]]
    name = 'rest'
    hosts = ['localhost', '*.example']
    [[routes]]
    name = 'api'
    hosts = 'api.example'
    path = '/v1'
    upstream = 'http://127.0.0.1:1'
    replace_prefix = '/internal'
    request_headers.set = { X-Who = '{consumer}', Authorization = 'upstream-0123456789' }
    limits = ['per_key', 'writes']
    deny_ips = '198.51.100.0/24'
    [[routes]]
    name = 'login'
    hosts = '*.example'
    path = '/login'
    methods = 'POST'
    limits = 'login'
";

#[track_caller]
fn explains(arguments: &[&str], expected: &[&str]) {
    let finished = Folder::with_config(CONFIG).run(&[&["explain"], arguments].concat());
    assert_eq!((finished.code, &*finished.stderr), (0, ""));
    assert_says(&finished.stdout, expected);
    assert!(!finished.stdout.contains("0123456789"), "{}", finished.stdout);
}

#[test]
fn a_forwarded_request_is_followed_from_its_client_to_its_upstream() {
    let (key, hops) = ("X-Api-Key: acme-0123456789", "X-Forwarded-For: 2001:db8::7");
    let url = "https://api.example/v1/items?token=abc0123456789";
    explains(
        &["-X", "post", "-H", key, "-H", hops, "--ip", "10.0.0.1", url],
        &[
            "2001:db8::7, named in x-forwarded-for by the trusted proxy 10.0.0.1",
            "the consumer acme, on the plan pro",
            "Route     api (api.example/v1)",
            "its host is less exact",
            "key 2001:db8::/64",
            "per_key, on the plan pro: 50 per minute",
            "key acme-…",
            "POST /internal/items?token=abc0…",
            "x-who: acme",
        ],
    );
}

#[test]
fn a_limit_that_does_not_apply_says_why() {
    explains(
        &["-H", "X-Api-Key: us-0123456789", "--ip", "192.0.2.1", "api.example/v1"],
        &[
            "per_ip does not apply: the request meets its `unless`",
            "per_key does not apply: the plan staff is unlimited",
            "writes does not apply: the request does not meet `when.methods`",
        ],
    );
}

#[test]
fn a_body_may_come_from_a_file() {
    let folder = Folder::with_config(CONFIG);
    folder.write("body", "{\r\n\"user\":\"Bob\"}\r\n");
    assert_says(&folder.run(&["explain", "-d", "@body", "a.example/login"]).stdout, &["key bob"]);
    let absent = folder.run(&["explain", "-d", "@absent", "a.example/login"]);
    assert_eq!(absent.code, 2);
    assert_says(&absent.stderr, &["cannot read the file after `-d @`"]);
}

#[test]
fn routes_that_lose_say_why_and_the_lenient_reading_adds_its_own() {
    explains(&["a.example/login"], &["Route     rest", "it does not take GET"]);
    explains(&["-XPOST", "a.example/login"], &["its path is shorter", "has no `json:user`"]);
    explains(&["/v1"], &["not api (api.example/v1): it is for other hosts"]);
    explains(
        &["-d", r#"{"user":"Bob"}"#, "a.example/LOGIN/"],
        &[
            "Route     rest",
            "rules of login (POST *.example/login), since the lenient reading is /login",
            "key bob",
        ],
    );
}

#[tokio::test]
async fn a_refusal_is_the_one_that_the_gateway_gives() {
    let gateway = Gateway::start(&CONFIG.replace("10.0.0.0/8", "127.0.0.1")).await;
    for (host, path, client, status) in [
        ("a.example", "/", "192.0.2.1", 200),
        ("a.example", "/a/..;/b", "192.0.2.1", 400),
        ("api.example", "/v1", "192.0.2.1", 401),
        ("api.example", "/V1", "198.51.100.1", 403),
        ("other.test", "/", "192.0.2.1", 404),
    ] {
        let call = gateway.get(path).header("Host", host).header("X-Forwarded-For", client);
        assert_eq!(call.statuses(1).await, [status]);
        explains(
            &["--ip", client, &format!("http://{host}{path}")],
            &[&format!("Outcome   {status}")],
        );
    }
}

#[test]
fn wrong_arguments_are_named_but_not_echoed() {
    for (arguments, expected) in [
        (&["-H", "X-Api-Key hunter2", "/"][..], "'Name: value'"),
        (&["ftp://a/?hunter2"], "write a URL"),
        (&["--ip", "a.example", "/"], "--ip"),
    ] {
        let finished = Folder::with_config(CONFIG).run(&[&["explain"], arguments].concat());
        assert_eq!((finished.code, finished.stderr.contains("hunter2")), (2, false));
        assert_says(&finished.stderr, &[expected]);
    }
}
