//! What `check` says, and the commands that must order nothing.

use std::net::TcpListener;

use super::*;

const PRIVATE: &str = "acme.directory = 'https://127.0.0.1:1/dir'";

fn check(settings: &str, hosts: &[&str]) -> Finished {
    let routes = format!("[[routes]]\nhosts = {hosts:?}\nrespond.body = 'hello'");
    Folder::with_config(&format!("{settings}\n{}\n{TLS}", routes.replace("hosts = []\n", "")))
        .run(&["check"])
}

#[test]
fn the_default_ca_is_lets_encrypt_and_check_names_what_it_would_not_issue() {
    let long = format!("{}.example.com", "a".repeat(64));
    let hosts = [
        "API.example.com",
        "*.example.com",
        "192.0.2.1",
        "[::1]",
        "a_b.example.com",
        &long,
        "db.internal",
        "db",
    ];
    let finished = check("", &hosts);
    assert_eq!(finished.code, 0, "{}", finished.stderr);
    assert_has(
        finished.stdout,
        &["from acme-v02.api.letsencrypt.org (not tried now) for api.example.com\n"],
    );
    assert_has(
        finished.stderr,
        &[
            "`*.example.com`: a wildcard needs",
            "`192.0.2.1`: it is an address",
            "`[::1]`: it is an address",
            "`a_b.example.com`: a certificate cannot hold",
            "a.example.com`: a certificate cannot hold",
            "`db.internal`: Let's Encrypt issues only",
            "`db`: Let's Encrypt issues only",
        ],
    );
    assert_has(check(PRIVATE, &["db.internal", "db"]).stdout, &["for db.internal, db\n"]);
}

#[test]
fn check_names_each_mistake() {
    let (redis, hosts) = ("redis.url = 'redis://127.0.0.1:1'", &["a.example.com"][..]);
    for (settings, hosts, cause) in [
        ("", &[][..], "no route has a host"),
        ("", &["*.example.com"], "no route has a host"),
        ("acme.directory = 'http://127.0.0.1:1/dir'", hosts, "write an https URL"),
        ("acme.email = 'a@example.com, b@example.com'", hosts, "not an email address"),
        ("acme.ca = 'absent.pem'", hosts, "absent.pem"),
        ("acme.storage = 'Redis'", hosts, "a folder named `Redis`"),
        ("acme.secret = 'hush-hush'", hosts, "there is no `[redis]`"),
        (redis, hosts, "whoever can read Redis would have the private keys"),
    ] {
        let finished = check(settings, hosts);
        assert!(finished.code == 1 && !finished.stderr.contains("hush"), "{settings}");
        assert_has(finished.stderr, &[cause]);
    }
    let weak = check(&format!("{redis}\nredis.key_secret = 'short'"), hosts);
    assert_eq!(weak.code, 0);
    assert_has(weak.stderr, &["can guess a short secret"]);
    let unused = Folder::with_config(&format!("{PRIVATE}\n[[routes]]\nrespond.body = 'hello'"));
    assert_has(unused.run(&["check"]).stderr, &["no listener uses `[acme]`"]);
}

#[test]
fn only_a_running_gateway_calls_the_ca_or_makes_the_storage() {
    let ca = TcpListener::bind("127.0.0.1:0").unwrap();
    ca.set_nonblocking(true).unwrap();
    let table = format!("[acme]\ndirectory = 'https://{}/dir'\n", ca.local_addr().unwrap());
    let route = "[[routes]]\nhosts = ['a.test']\npath = '/api'\nupstream = 'http://127.0.0.1:9'";
    let text =
        |storage| config(&table, &["a.test"], &format!("storage = '{storage}'\n{TLS}{route}"));
    let folder = Folder::with_config(&text("kept"));
    folder.write(
        "access.log",
        "192.0.2.1 - - [10/Oct/2026:13:55:36 +0000] \"GET / HTTP/1.1\" 200 5\n",
    );
    for arguments in [&["check"][..], &["explain", "https://a.test/"], &["replay", "access.log"]] {
        let finished = folder.run(arguments);
        assert_eq!(finished.code, 0, "{}", finished.stderr);
    }
    let drill = folder.run(&["drill", "--capacity", "4", "--duration", "1s", "--json", "noisy"]);
    assert!(drill.stdout.contains("verdict"), "{}", drill.stderr);
    assert!(!folder.path("kept").exists() && !folder.path("state-home").exists());

    folder.write_config(&text("access.log/kept"));
    assert_has(folder.run(&["run"]).stderr, &["cannot keep certificates in", "set `storage`"]);
    assert!(ca.accept().is_err());
}
