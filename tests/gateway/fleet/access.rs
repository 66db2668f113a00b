//! Users, passwords and TLS.

use super::servers::free_port;
use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_user_with_the_least_rights_works() {
    let rights = format!("~sluicegate:* {COMMANDS}");
    let (api, redis) = (
        Api::start().await,
        Redis::start(&format!("requirepass root\nuser gate on >s3cret {rights}")).await,
    );
    let with_url = |login| format!("url = 'redis://{login}127.0.0.1:{}'", redis.port);
    let apart = format!("{}\nusername = 'gate'\npassword = 's3cret'", redis.setting());
    for (setting, remaining) in [(with_url("gate:s3cret@"), 8), (apart, 7), (with_url(":root@"), 6)]
    {
        let [gateway] = gateways(&config(&api, &setting, "rate = '9/day'", "")).await;
        assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), remaining);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_is_verified_both_ways() {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let files =
        "tls-port {spare}\ntls-cert-file own.pem\ntls-key-file own.key\ntls-ca-cert-file own.pem";
    let (api, mut redis) = (Api::start().await, Redis::new(files));
    redis.folder.write("own.pem", own.cert.pem());
    redis.folder.write("own.key", own.signing_key.serialize_pem());
    redis.folder.write("other.pem", other.cert.pem());
    redis.launch().await;
    let (_, port): (String, u16) = redis.ask("CONFIG GET tls-port");
    let trust = |ca| {
        let setting = format!(
            "url = 'rediss://localhost:{port}'\nca = '{ca}'\ncert = 'own.pem'\nkey = 'own.key'"
        );
        redis.folder.write_config(&config(&api, &setting, "rate = '9/day'", ""));
    };
    trust("own.pem");
    let gateway = Gateway::start_in(&redis.folder).await;
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 8);
    assert_eq!(redis.keys("a").len(), 1);
    trust("other.pem");
    let finished = redis.folder.run(&["run"]);
    assert!(
        finished.code == 1 && finished.stderr.contains("its CA in `ca`"),
        "{}",
        finished.stderr
    );
}

/// A server with TLS under a certificate for `name`, that certificate, and the port.
async fn with_tls(name: &str, settings: &str) -> (Redis, String, u16) {
    let (key, port) = (rcgen::KeyPair::generate().unwrap(), free_port());
    let mut own = rcgen::CertificateParams::new([name.into()]).unwrap();
    own.distinguished_name.push(rcgen::DnType::CommonName, port.to_string());
    let own = own.self_signed(&key).unwrap().pem();
    let mut redis = Redis::new(&format!(
        "{settings}\ntls-port {port}\ntls-cert-file own.pem\ntls-key-file own.key
         tls-ca-cert-file own.pem\ntls-auth-clients no"
    ));
    redis.folder.write("own.pem", &own);
    redis.folder.write("own.key", key.serialize_pem());
    redis.launch().await;
    (redis, own, port)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_tls_cluster_that_announces_addresses_is_verified_against_the_configured_name() {
    let settings =
        "cluster-enabled yes\ncluster-port {spare}\ntls-cluster yes\ncluster-announce-ip 127.0.0.1";
    let (api, (node, ca, port)) = (Api::start().await, with_tls("localhost", settings).await);
    node.ask::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    let is_formed = async || node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
    eventually("the cluster forms", is_formed).await;
    let setting = format!("cluster = ['rediss://localhost:{port}']\nca = 'ca.pem'");
    let folder = Folder::with_config(&config(&api, &setting, "rate = '9/day'", ""));
    folder.write("ca.pem", ca);
    let gateway = Gateway::start_in(&folder).await;
    gateway.wait_for_log(&format!("127.0.0.1:{port} is up")).await;
    assert_eq!((gateway.get("/").await.status, node.keys("a").len()), (200, 1));
}

#[tokio::test]
#[ignore = "needs redis-sentinel"]
async fn a_sentinels_primary_may_have_the_configured_name_or_its_own_and_no_other() {
    let api = Api::start().await;
    for (name, is_good) in [("localhost", true), ("127.0.0.1", true), ("other.test", false)] {
        let (primary, own, port) = with_tls(name, "").await;
        let watching = format!("sentinel monitor main 127.0.0.1 {port} 2");
        let (_sentinel, ca, port) = with_tls("localhost", &watching).await;
        let setting =
            format!("sentinels = ['rediss://localhost:{port}']\nmaster = 'main'\nca = 'ca.pem'");
        let folder = Folder::with_config(&config(&api, &setting, "rate = '9/day'", ""));
        folder.write("ca.pem", ca + &own);
        if is_good {
            let gateway = Gateway::start_in(&folder).await;
            assert_eq!((gateway.get("/").await.status, primary.keys("a").len()), (200, 1));
        } else {
            let finished = folder.run(&["run"]);
            assert!(
                finished.code == 1 && finished.stderr.contains("not valid for name"),
                "{}",
                finished.stderr
            );
        }
    }
}

#[test]
fn a_mistake_is_located_and_hides_the_password() {
    for (text, expected) in [
        ("redis.url = 'http://user:hunter2@host'", "not the URL of a Redis server"),
        ("redis.url = 'redis://:hunter2@host:port'", "not the URL of a Redis server"),
        ("redis = { url = 'redis://a', pasword = 'hunter2' }", "did you mean `password`?"),
        ("redis = { sentinels = ['a:1'], password = 'hunter2' }", "`master` is missing"),
        ("limits.a = { rate = '1/s', lease = 5 }", "is for a limit in Redis"),
        (
            "redis.url = 'a:1'\nlimits.a = { rate = '1/s', lease = 5, dry_run = true }",
            "see each request",
        ),
    ] {
        let finished =
            Folder::with_config(&format!("{text}\nroutes = [{{ respond = {{}} }}]")).run(&["run"]);
        assert!(finished.code == 1 && finished.stderr.contains(expected), "{}", finished.stderr);
        assert!(
            finished.stderr.contains("gateway.toml:") && !finished.stderr.contains("hunter2"),
            "{}",
            finished.stderr
        );
    }
}
