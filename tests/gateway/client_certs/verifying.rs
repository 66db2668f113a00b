//! Which certificates a listener and a route take.

use rcgen::{ExtendedKeyUsagePurpose, date_time_ymd};

use super::*;
use crate::proxy::kit::pki::authority;

#[tokio::test]
async fn only_a_valid_certificate_gets_in_and_the_log_says_why_once() {
    let site = Site::new();
    let revoked = site.a.sign(named("gone"));
    site.folder.write("a.crl", site.a.revoking(&[&revoked], 4000));
    let gateway = site.start(ROUTES, &[&format!("{REQUIRED}\nclient_crl = 'a.crl'")]).await;
    let (mut expired, mut early, mut server) = (named("old"), named("early"), named("server"));
    (expired.not_after, early.not_before) = (date_time_ymd(2020, 1, 1), date_time_ymd(3000, 1, 1));
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let good = site.a.sign(named("acme"));
    let stolen = Pair { cert: good.cert.clone(), key: revoked.key.clone() };
    let began = std::time::Instant::now();
    for (pair, cause) in [
        (None, "refused 127.0.0.1: it sent no client certificate"),
        (Some(site.b.sign(named("x\nINFO y"))), r#""CN=x\0AINFO y" from "CN=B", serial"#),
        (Some(site.a.sign(expired)), "it has expired"),
        (Some(site.a.sign(early)), "it is not valid yet"),
        (Some(site.a.sign(server)), "it is not for clients"),
        (Some(revoked), "`client_crl` revokes it"),
        (Some(site.a.intermediate("Team").sign(named("x"))), "`client_crl` lacks a list"),
        (Some(stolen), "a signature is wrong"),
    ] {
        assert_eq!(site.outcome(pair.as_ref(), gateway.address, "/").await, "closed", "{cause}");
        gateway.wait_for_log(cause).await;
        let most = 1 + began.elapsed().as_secs() as usize / 10;
        assert!(gateway.log().matches(cause).count() <= most, "{cause}");
    }
    assert_eq!(site.outcome(Some(&good), gateway.address, "/").await, "acme");
}

#[tokio::test]
async fn an_expired_list_refuses_only_its_own_cas_clients() {
    let site = Site::new();
    site.folder.write("a.crl", site.a.revoking(&[], 2021));
    let gateway =
        site.start(ROUTES, &["client_ca = ['a.pem', 'b.pem']\nclient_crl = 'a.crl'"]).await;
    assert_eq!(site.outcome(Some(&site.a.sign(named("x"))), gateway.address, "/").await, "closed");
    gateway.wait_for_log("in `client_crl` has expired").await;
    assert_eq!(site.outcome(Some(&site.b.sign(named("x"))), gateway.address, "/").await, "x");
}

#[tokio::test]
async fn a_listed_certificate_issues_nothing_if_it_is_no_ca_has_expired_or_is_revoked() {
    let (site, mut old) = (Site::new(), authority("Old"));
    old.not_after = date_time_ymd(2021, 1, 1);
    let (pinned, expired) = (Ca::self_signed(named("bob")), Ca::self_signed(old));
    let (good, revoked) = (site.a.intermediate("Good"), site.a.intermediate("Gone"));
    let below = revoked.intermediate("Below");
    site.folder.write("a.pem", [&site.a, &good, &revoked, &below].map(Ca::pem).concat());
    site.folder.write("b.pem", pinned.pem() + &expired.pem());
    let empty_lists = [&good, &revoked, &below].map(|ca| ca.revoking(&[], 4000)).concat();
    site.folder.write("a.crl", site.a.revoking(&[&revoked.pair()], 4000) + &empty_lists);
    let gateway =
        site.start(ROUTES, &["client_ca = ['a.pem', 'b.pem']\nclient_crl = 'a.crl'"]).await;
    assert_eq!(gateway.log().matches("has expired or is revoked").count(), 3);
    for (number, ca) in [&pinned, &expired, &revoked, &below].into_iter().enumerate() {
        assert_eq!(
            site.outcome(Some(&ca.sign(named("x"))), gateway.address, "/").await,
            "closed",
            "{number}"
        );
    }
    assert_eq!(site.outcome(Some(&pinned.pair()), gateway.address, "/").await, "bob");
    assert_eq!(site.outcome(Some(&good.sign(named("x"))), gateway.address, "/").await, "x");
}

#[tokio::test]
async fn a_route_that_requires_a_certificate_does_so_on_every_way_to_it() {
    let site = Site::new();
    let routes = "route_defaults.respond.body = 'in {client_cert}'
        routes = [{ path = '/' }, { path = '/private', client_auth = 'required' },
                  { hosts = 'b.test', client_auth = 'required' },
                  { methods = 'DELETE', client_auth = 'required' }]";
    let gateway = site.start(routes, &[OPTIONAL, LISTENER]).await;
    let ([asking, other, plain], acme) =
        (gateway.addresses().try_into().unwrap(), site.a.sign(named("acme")));
    assert_eq!(site.outcome(Some(&acme), asking, "/private").await, "in acme");
    assert_eq!(site.outcome(None, asking, "/").await, "in ");
    assert_eq!(site.outcome(Some(&site.b.sign(named("acme"))), asking, "/").await, "closed");
    for path in ["/private", "/PRIVATE/x", "/x/../private", "/private%2Fx"] {
        assert_eq!(site.outcome(None, asking, path).await, "403", "{path}");
    }
    assert_eq!(site.outcome(Some(&acme), other, "/private").await, "403");
    let refused = Call::new(plain, "GET", "/private").await;
    assert_eq!(refused.json()["detail"], "a client certificate is required");
    let form =
        Call::new(plain, "POST", "/").header("Content-Type", "application/x-www-form-urlencoded");
    assert_eq!(form.body("_method=DELETE").status().await, 403);

    // One connection, whose SNI is that of the open host.
    for client in site.clients(None) {
        let mut connection = Connection::open(&client, asking).await;
        assert_eq!(connection.get("/").await, "in ");
        assert_eq!(connection.send(http::Request::get("https://b.test/")).await, "403");
    }
}

#[tokio::test]
async fn a_route_can_choose_among_names_and_cas() {
    let site = Site::new();
    let routes = "route_defaults = { respond.body = '{client_cert}', client_ca = 'a.pem' }
        routes = [{ path = '/' }, { path = '/named', allow_client_certs = ['acme', '*.ops.test'] },
                  { path = '/open', client_auth = 'optional' }]";
    let both = "client_ca = ['a.pem', 'b.pem']\nclient_auth = 'optional'";
    let gateway = site.start(routes, &[both, "client_ca = 'b.pem'"]).await;
    for (ca, name, listener, path, outcome) in [
        (&site.a, "other", 0, "/", "other"),
        (&site.b, "acme", 0, "/", "403"),
        (&site.b, "acme", 1, "/named", "403"),
        (&site.b, "acme", 0, "/open", "403"),
        (&site.a, "acme", 0, "/named", "acme"),
        (&site.a, "x.ops.test", 0, "/named", "x.ops.test"),
        (&site.a, "x.ops-test", 0, "/named", "403"),
        (&site.a, "acme2", 0, "/named", "403"),
        (&site.a, "acme\n", 0, "/named", "403"),
    ] {
        let (pair, address) = (ca.sign(named(name)), gateway.addresses()[listener]);
        assert_eq!(site.outcome(Some(&pair), address, path).await, outcome, "{name} {path}");
    }
    assert_eq!(site.outcome(None, gateway.address, "/open").await, "");
    assert_eq!(site.outcome(None, gateway.address, "/named").await, "403");
}

#[test]
fn check_names_what_is_wrong_or_left_open() {
    let site = Site::new();
    site.folder.write("twice.crl", site.a.revoking(&[], 4000).repeat(2));
    site.folder.write("b.crl", site.b.revoking(&[], 4000));
    site.folder.write("saved.pem", format!("\u{feff}A\n{}", site.a.pem()).replace('\n', "\r\n"));
    let with = |setting| format!("{REQUIRED}\n{setting}");
    let open = "routes.upstream = 'http://127.0.0.1:1'";
    let consumers = format!(
        "{open}\nconsumers.list = [{{ name = 'a', client_certs = 'x' }}, {{ name = 'b', client_certs = 'x' }}]"
    );
    for (rest, listeners, code, said) in [
        (open, &["client_ca = 'saved.pem'"][..], 0, ""),
        (open, &["client_auth = 'required'"], 1, "without `client_ca`"),
        (open, &[&format!("{LISTENER}{REQUIRED}")], 1, "only a listener with TLS"),
        (open, &["client_ca = []"], 1, "is empty"),
        (open, &["client_ca = 'gateway.toml'"], 1, "holds no whole certificate"),
        (open, &["client_ca = 'absent.pem'"], 1, "absent.pem"),
        (open, &[&with("client_crl = 'a.pem'")], 1, "holds no whole revocation list"),
        (open, &[&with("client_crl = 'twice.crl'")], 1, "a second revocation list"),
        (open, &[&with("client_crl = 'b.crl'")], 0, "no list is from a CA in `client_ca`"),
        (open, &[REQUIRED, ""], 0, "serves this route without a client certificate"),
        (ROUTES, &[""], 0, "every request here gets 403"),
        (ROUTES, &[REQUIRED, "client_ca = 'b.pem'"], 1, "the listeners trust different CAs"),
        ("routes = { respond = {}, client_ca = 'b.pem' }", &[REQUIRED], 1, "no listener has this"),
        ("routes.respond.body = '{client_cert:cn}'", &[REQUIRED], 1, "client_cert:cn"),
        (&consumers, &[REQUIRED], 1, "belongs to `a` already"),
    ] {
        site.folder.write_config(&config(rest, listeners));
        let Finished { code: found, stderr, .. } = site.folder.run(&["check"]);
        assert!(found == code && stderr.contains(said), "{said}: {stderr}");
        assert!(!said.is_empty() || !stderr.contains("warning"), "{stderr}");
    }
}
