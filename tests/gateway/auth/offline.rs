//! The commands that ask no service.

use super::*;

const CONFIG: &str = "auth.app = { url = '${WHOAMI}', cache = '30s' }
    consumers.list = { name = 'acme', limits.a.rate = '3/h' }
    limits.a = { rate = '1/h', key = 'consumer', plans.pro.rate = '2/h' }
    routes = { auth = 'app', limits = 'a', respond = {} }";

#[test]
fn explain_says_that_it_asks_nobody_and_takes_the_answer_from_flags() {
    let explain = |flags: &[&str]| {
        Folder::with_config(CONFIG).run(&[&["explain", "/"], flags].concat()).stdout
    };
    let plain = explain(&[]);
    assert!(plain.contains("app must admit it, and is not asked here"), "{plain}");
    assert!(plain.contains("if the auth service admits it"), "{plain}");
    let on_plan = explain(&["--consumer", "ann", "--plan", "pro"]);
    assert!(
        on_plan.contains("a, on the plan pro: 2 per hour") && on_plan.contains("key ann"),
        "{on_plan}"
    );
    let own = explain(&["--consumer", "acme"]);
    assert!(own.contains("a, on the consumer's own terms: 3 per hour"), "{own}");
}

#[test]
fn replay_says_that_it_asks_nobody_and_goes_by_the_log() {
    let folder = Folder::with_config(CONFIG);
    let line = |consumer| {
        format!(
            r#"{{"time":"2026-12-25T18:00:00.000Z","client":"192.0.2.1","method":"GET","scheme":"http","host":"a","path":"/","status":200,"consumer":"{consumer}","plan":"pro"}}"#
        ) + "\n"
    };
    folder.write("access.log", line("acme").repeat(4) + &line("ann").repeat(4));
    let report = folder.run(&["replay", "--json", "access.log"]);
    assert!(report.stdout.contains("an auth service, which is not asked"), "{}", report.stderr);
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    assert_eq!(report["limits"][0]["refused"], 1 + 2, "{report}");
}

#[test]
fn check_names_what_would_not_guard_as_it_seems_to() {
    let cases = [
        ("", "auth = 'ap'", "did you mean `app`?"),
        ("", "auth = true", "`auth` cannot be `true`"),
        ("", "", "no route uses the auth service `app`"),
        ("stale = '1min'", "", "without `cache`"),
        ("cache = '1min'\nstale = '30s'", "", "no longer than `cache`"),
        ("path = '/a'", "", "`path` goes with `upstream`"),
        ("copy_headers = 'Content-Length'", "", "cannot be copied"),
        (
            "copy_headers = 'X-User'",
            "limits = 'a'\n[limits.a]\nrate = '1/s'\nkey = 'header:X-User'",
            "the client's own `x-user`",
        ),
        ("", "auth = 'app'\nwhen.plans = 'pro'", "a route is picked before"),
        (
            "",
            "auth = 'app'\n[[routes]]\npath = '/b'\nupstream = 'http://127.0.0.1:1'",
            "has no `auth`",
        ),
    ];
    for (settings, route, said) in cases {
        let service = format!("[auth.app]\nurl = 'http://127.0.0.1:1/a'\n{settings}");
        let config = format!("{service}\n[[routes]]\nupstream = 'http://127.0.0.1:1'\n{route}");
        let stderr = Folder::with_config(&config).run(&["check"]).stderr;
        assert!(stderr.contains(said), "{said}: {stderr}");
    }
}
