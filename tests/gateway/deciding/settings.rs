//! What `check` and `explain` say of a file with a listener that decides.

use super::config;
use crate::support::*;

fn check(text: &str) -> (i32, String) {
    let finished = Folder::with_config(text).run(&["check"]);
    (finished.code, finished.stdout + &finished.stderr)
}

#[test]
fn a_limit_that_needs_the_body_or_the_response_is_a_mistake() {
    for (settings, need) in [
        ("rate = '1/s', key = 'json:user'", "the body"),
        ("rate = '1000/min', unit = 'llm_tokens'", "the body"),
        ("rate = '1MB/s', unit = 'bytes'", "the body"),
        ("algorithm = 'concurrency', max = 2", "the request's end"),
        ("rate = '1/s', count_statuses = [401]", "the response"),
        ("rate = '1/s', cost_header = 'X-Cost'", "the response"),
    ] {
        let rest = format!("limits.a = {{ {settings} }}\nroutes = [{{ limits = ['a'] }}]");
        let (code, said) = check(&config("nginx", &rest));
        assert!(code != 0 && said.contains(&format!("`a` needs {need}")), "{said}");
    }
    assert!(check(&config("nginx", "routes = [{ max_body = '1MB' }]")).1.contains("sees no body"));
}

#[test]
fn a_port_keeps_such_a_limit_off_the_listener() {
    let text = "server.trusted_proxies = ['127.0.0.1']
        listeners = [{ address = ':8080' }, { address = ':8081', decide = 'nginx' }]
        limits.a = { rate = '1/s', count_statuses = [401], unless = { port = 8081 } }
        routes = [{ upstream = 'http://127.0.0.1:3000', limits = ['a'] }]";
    assert_eq!(check(text).0, 0);
    let (code, said) = check(&text.replace("port = 8081", "port = 8080"));
    assert!(code != 0 && said.contains("unless = { port = 8081 }"), "{said}");
    let (code, said) = check(&text.replace("upstream = 'http://127.0.0.1:3000', ", ""));
    assert!(code != 0 && said.contains("does not say what to do"), "{said}");
}

#[test]
fn what_would_be_ignored_is_named() {
    let alone =
        config("nginx", "routes = [{}]").replace("server.trusted_proxies = ['127.0.0.1']", "");
    assert!(check(&alone).1.contains("answers only trusted proxies"));
    for (route, warning) in [
        ("upstream = 'http://127.0.0.1:3000'", "nothing goes to"),
        ("respond = { status = 200 }", "for a yes"),
        ("compress = true", "no response to `compress`"),
    ] {
        let (code, said) = check(&config("nginx", &format!("routes = [{{ {route} }}]")));
        assert!(code == 0 && said.contains(warning), "{said}");
    }
}

#[test]
fn a_file_that_only_decides_needs_no_upstream_and_no_route_for_the_rest() {
    let rest = "limits.a = { rate = '1/s' }\nroutes = [{ path = '/api', limits = ['a'] }]";
    let folder = Folder::with_config(&config("nginx", rest));
    let (code, said) = check(&config("nginx", rest));
    assert!(
        code == 0 && !said.contains("warning") && said.contains("all other requests"),
        "{said}"
    );
    assert!(said.contains("and only decides"), "{said}");
    let explained = folder.run(&["explain", "http://shop.test/other"]).stdout;
    assert!(explained.contains("the proxy that asks goes on"), "{explained}");
    assert!(
        folder.run(&["explain", "http://shop.test/api/../b"]).stdout.contains("400 Bad Request")
    );
}
