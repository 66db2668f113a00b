//! Consumers, plans and usage.

use serde_json::json;

use super::*;

const CONSUMERS: &str = "
    [consumers]
    file = 'more.toml'
    from = 'header:Authorization'
    list = [{ name = 'acme', plan = 'pro', keys = ['one', '${SLUICEGATE_UNSET:-two}'] }]";
/// The hashed key is `test`.
const MORE: &str = "
    [[consumers.list]]
    name = 'hobby'
    keys = ['sha256:9F86D081884C7D659A2FEAA0C55AD015A3BF4F1B2B0B822CD15D6C15B0F00A08']
    [[consumers.list]]
    name = 'us'
    plan = 'internal'
    keys = ['ours']";
const LIMIT: &str = "rate = '2/h'\nburst = 1\nkey = 'consumer'
    plans = { pro = { rate = '3/h' }, internal = 'unlimited' }
    [[routes]]\npath = '/usage'\nusage = true";

async fn start() -> (Gateway, Api) {
    let (api, folder) = (Api::start().await, Folder::new());
    folder.write("more.toml", MORE.replace('\n', "\r\n"));
    folder.write_config(&config(&api, CONSUMERS, LIMIT));
    (Gateway::start_in(&folder).await, api)
}

fn with_key(gateway: &Gateway, target: &str, key: &str) -> Call {
    gateway.get(target).header("Authorization", format!("Bearer {key}"))
}

#[tokio::test]
async fn each_consumer_gets_its_plan_whichever_key_it_uses() {
    let (gateway, _api) = start().await;
    let send =
        async |keys: &[&str]| statuses(keys.iter().map(|key| with_key(&gateway, "/", key))).await;
    assert_eq!(send(&["one", "two", "one", "two"]).await, [200, 200, 200, 429]);
    assert_eq!(send(&["test", "test"]).await, [200, 429]);
    assert_eq!(send(&["ours"; 5]).await, [200; 5]);
    assert_eq!(send(&["made-up", "made-up-too", "acme"]).await, [200, 429, 429]);
}

#[tokio::test]
async fn usage_is_reported_and_charges_nothing() {
    let (gateway, api) = start().await;
    with_key(&gateway, "/", "one").await;
    for _ in 0..3 {
        let mut usage = with_key(&gateway, "/usage", "two").await.json();
        assert!(usage["limits"][0]["reset"].take().as_u64().unwrap() > unix_now());
        let limit = json!({ "name": "a", "algorithm": "token_bucket", "limit": 3, "used": 1,
                            "remaining": 2, "rate": 3, "period": 3600, "reset": null });
        assert_eq!(usage, json!({ "consumer": "acme", "plan": "pro", "limits": [limit] }));
    }
    assert_eq!(gateway.get("/usage").await.json()["plan"], "anonymous");
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn a_new_plan_applies_on_reload_and_keeps_the_count() {
    let (gateway, api) = start().await;
    assert_eq!(with_key(&gateway, "/", "test").statuses(2).await, [200, 429]);
    gateway.folder.write("more.toml", MORE.replace("'hobby'", "'hobby'\nplan = 'pro'"));
    assert!(gateway.reload(&config(&api, CONSUMERS, LIMIT)).await);
    assert_eq!(with_key(&gateway, "/", "test").statuses(3).await, [200, 200, 429]);
}

#[test]
fn a_mistake_in_the_consumers_file_names_that_file() {
    let folder = Folder::with_config(&format!("routes = [{{ respond = {{}} }}]\n{CONSUMERS}"));
    folder.write("more.toml", "[[consumers.list]]\nname = 'twin'\nkeys = ['one']");
    let finished = folder.run(&["check"]);
    assert!(
        finished.stderr.contains("more.toml:3:9") && finished.stderr.contains("belongs to `acme`")
    );
}
