//! Users, passwords and TLS.

use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_user_with_the_least_rights_works_and_a_wrong_password_is_named_but_not_shown() {
    let rights =
        "~sluicegate:* +evalsha +script|load +time +hmget +hget +hgetall +hset +hdel +del +pexpire";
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
    for login in ["gate:hunter2@", ""] {
        let gateway = Gateway::start(&config(&api, &with_url(login), "rate = '9/day'", "")).await;
        gateway.wait_for_log("password is wrong or missing").await;
        assert!(!gateway.log().contains("hunter2"));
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
    for (ca, expected) in [("own.pem", "limits are shared"), ("other.pem", "certificate")] {
        let setting = format!(
            "url = 'rediss://localhost:{port}'\nca = '{ca}'\ncert = 'own.pem'\nkey = 'own.key'"
        );
        redis.folder.write_config(&config(&api, &setting, "rate = '9/day'", ""));
        let gateway = Gateway::start_in(&redis.folder).await;
        gateway.wait_for_log(expected).await;
        assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 8);
    }
    assert_eq!(redis.keys("a").len(), 1);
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
