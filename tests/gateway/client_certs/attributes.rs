//! The name in keys, conditions, headers, consumers, the log, `explain` and `replay`.

use serde_json::Value;

use super::*;

#[tokio::test]
async fn the_upstream_is_told_the_name_and_no_client_can_supply_it() {
    let (site, api) = (Site::new(), Api::start().await);
    let routes = format!(
        "routes = {{ upstream = '{}', request_headers.set.X-Client = '{{client_cert}}' }}",
        api.url
    );
    let gateway =
        site.start(&routes, &[OPTIONAL, &format!("{OPTIONAL}\nclient_name = 'dns'")]).await;
    let mut params = named("Jürgen\r\nX-Admin: 1");
    params.subject_alt_names = vec![rcgen::SanType::DnsName("j.test".try_into().unwrap())];
    let pair = site.a.sign(params);
    for (pair, listener, told) in [
        (Some(&pair), 0, Some("J%C3%BCrgen%0D%0AX-Admin: 1")),
        (Some(&pair), 1, Some("j.test")),
        (None, 0, None),
    ] {
        for client in site.clients(pair) {
            let forged = http::Request::get("https://a.test/").header("X-Client", "root");
            let mut connection = Connection::open(&client, gateway.addresses()[listener]).await;
            assert_eq!(connection.send(forged.header("X_Client", "root")).await, "ok");
            let headers = api.last().headers;
            assert_eq!(headers.get("x-client").map(|it| it.to_str().unwrap()), told);
            assert!(headers.values().all(|value| value != "root"), "{headers:?}");
        }
    }
}

#[tokio::test]
async fn a_known_key_names_the_consumer_before_a_certificate_does() {
    let site = Site::new();
    site.folder.write("more.toml", "[[consumers.list]]\nname = 'filed'\nclient_certs = 'f.test'");
    let rest = "routes.respond.body = '{consumer} {plan}'\nconsumers.file = 'more.toml'
        consumers.list = [{ name = 'acme', plan = 'pro', client_certs = ['a.test', 'b.test'] },
                          { name = 'keyed', keys = 'secret' }]";
    let gateway = site.start(rest, &[OPTIONAL]).await;
    for (name, key, who) in [
        (Some("b.test"), "", "acme pro"),
        (Some("f.test"), "", "filed default"),
        (Some("a.test"), "secret", "keyed default"),
        (Some("a.test"), "made-up", "acme pro"),
        (Some("acme"), "", " anonymous"),
        (Some("secret"), "", " anonymous"),
        (None, "a.test", " anonymous"),
    ] {
        let [client, ..] = site.clients(name.map(|name| site.a.sign(named(name))).as_ref());
        let request = http::Request::get("https://a.test/").header("X-Api-Key", key);
        assert_eq!(Connection::open(&client, gateway.address).await.send(request).await, who);
    }
}

#[tokio::test]
async fn serving_replay_and_explain_agree_on_keys_and_conditions() {
    let site = Site::new();
    let rest = "log.access = 'access.log'
        limits.each = { rate = '4/h', key = 'client_cert', unless.client_certs = 'vip-*' }
        routes = [{ respond.body = 'in', limits = 'each', client_auth = 'required' },
                  { respond.body = 'odd', inherit_limits = false, when.client_cert_fields.subject = '^CN=odd$' }]";
    let mut gateway = site.start(rest, &[OPTIONAL]).await;
    // Each of these is four requests.
    for (name, outcome) in [
        ("acme", "in"),
        ("acme", "429"),
        ("other", "in"),
        ("vip-1", "in"),
        ("vip-1", "in"),
        ("odd", "odd"),
    ] {
        let pair = site.a.sign(named(name));
        assert_eq!(site.outcome(Some(&pair), gateway.address, "/").await, outcome, "{name}");
    }
    assert_eq!(site.outcome(None, gateway.address, "/").await, "403");
    gateway.stop().await;
    let log = std::fs::read_to_string(site.folder.path("access.log")).unwrap();
    assert_eq!(log.matches(r#""client_cert":"acme""#).count(), 8);
    assert_eq!(log.matches(r#""decision":"forbidden""#).count(), 4);

    let replay = |file| -> Value {
        serde_json::from_str(&site.folder.run(&["replay", "--json", file]).stdout).unwrap()
    };
    let report = replay("access.log");
    assert!(report["refused"] == 4 && report["rejected"]["forbidden"] == 4, "{report}");
    site.folder
        .write("old.log", "192.0.2.1 - - [25/Dec/2026:18:00:00 +0000] \"GET / HTTP/1.1\" 200 6\n");
    let report = replay("old.log");
    assert!(report["not_judged"].to_string().contains("by `client_cert`"), "{report}");
    assert_eq!(report["rejected"]["forbidden"], 0);

    site.folder.write("odd.pem", site.a.sign(named("odd")).cert);
    for (options, said) in [
        (&[][..], "403 Forbidden: a client certificate is required"),
        (&["--client-cert", "acme"], "key acme"),
        (&["--client-cert", "vip-2"], "the request meets its `unless`"),
        (&["--client-cert", "@odd.pem"], "Limits    none"),
    ] {
        let explained =
            site.folder.run(&[&["explain", "https://a.test/"], options].concat()).stdout;
        assert!(explained.contains(said), "{said}: {explained}");
    }
}

#[tokio::test]
async fn an_auth_answer_that_depended_on_a_certificate_is_cached_for_it_alone() {
    let (site, service) = (Site::new(), Api::start().await);
    let routes = format!(
        "routes = {{ respond.body = '{{consumer}}', auth = 'app' }}
         auth.app = {{ url = '{}', cache = '1h', request_headers.set.X-Reply-X-Consumer = '{{client_cert}}' }}",
        service.url
    );
    let gateway = site.start(&routes, &[OPTIONAL]).await;
    let [acme, other] = ["acme", "other"].map(|name| site.a.sign(named(name)));
    for (pair, consumer) in
        [(Some(&acme), "acme"), (Some(&other), "other"), (None, ""), (Some(&acme), "acme")]
    {
        let mut connection = Connection::open(&site.clients(pair)[0], gateway.address).await;
        let request = http::Request::get("https://a.test/").header("x-api-key", "same");
        assert_eq!(connection.send(request).await, consumer);
    }
    assert_eq!(service.count(), 3);
}
