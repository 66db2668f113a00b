//! What earlier versions have stored. The fixtures' counts are from 2100, so that they are kept.

use super::*;

const FILE: &[u8] = include_bytes!("../../fixtures/v1-usage.db");
const RESERVE: &[u8] = include_bytes!("../../fixtures/v1-usage.reserve");
/// Each line is a key, a field, and its value in hex.
const KEYS: &str = include_str!("../../fixtures/v1-usage.redis");

async fn csv(gateway: &Gateway, query: &str) -> String {
    gateway.whole_usage("").await;
    let answer = gateway.api("GET", &format!("usage?format=csv&{query}")).await;
    answer.body.split_once('\n').unwrap().1.into()
}

#[tokio::test]
async fn a_file_of_version_1_opens_with_its_journal_and_its_reserve() {
    let api = Api::start().await;
    let folder = Folder::with_config(&config(&api, ""));
    folder.write("usage.db", FILE);
    folder.write("usage.db-reserve", RESERVE);
    folder.write("usage.db-00000000000000a1.lock", "");
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(csv(&gateway, ALWAYS).await, "acme,75,3,40,9000,512,6\nbo,7,1,0,0,0,0\n");
    assert_eq!(
        csv(&gateway, "from=2100-01-01&by=hour,plan,route&consumer=acme").await,
        "acme,2100-01-01T00:00:00Z,pro,api,70,3,40,9000,512,6\n\
         acme,2100-01-02T00:00:00Z,pro,api,5,0,0,0,0,0\n"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_keys_of_version_1_are_read_plain_and_encrypted() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    for line in KEYS.lines() {
        let [key, field, value] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        let value = hex::decode(value).unwrap();
        redis::cmd("HSET").arg(key).arg(field).arg(value).exec(&mut connection).unwrap();
    }
    for settings in ["", "prefix = 'secret'\nkey_secret = 'sesame'"] {
        let gateway =
            Gateway::start(&in_fleet(&api, &format!("{}\n{settings}", redis.setting()))).await;
        assert_eq!(csv(&gateway, ALWAYS).await, "acme,70,3,40,9000,512,6\n");
    }
}
