//! The file of consumers, which a program writes from sign-ups.

use std::time::Duration;

use super::*;

const CONFIG: &str = "consumers.file = 'consumers.toml'
    limits.a = { rate = '1000000/s', key = 'consumer', on_missing_key = 'reject' }
    routes = [{ respond.body = '$${SECRET:-} $$ ${SECRET}', limits = 'a' }, { path = '/usage', usage = true }]";

fn entry(name: &str, key: &str) -> String {
    format!("[[consumers.list]]\nname = '{name}'\nplan = '{name}'\nkeys = '{key}'\n")
}

async fn start(consumers: &str, arguments: &[&str]) -> Gateway {
    let folder = Folder::with_config(CONFIG);
    folder.write("consumers.toml", consumers);
    let mut command = folder.command(arguments);
    command.env("SECRET", "hunter2");
    Gateway::spawn(&folder, command).await
}

#[tokio::test]
async fn a_name_in_the_file_is_data_and_any_string_can_escape_a_variable() {
    let names = ["${SECRET}", "Tom ${co} Ltd", "$${a", "${"];
    let entries = names.iter().zip(0..).map(|(name, key)| entry(name, &key.to_string()));
    let gateway =
        start(&(entries.collect::<String>() + &entry("own", "${SECRET}")), &["run"]).await;
    for (key, name) in names.into_iter().enumerate() {
        let usage = gateway.get("/usage").header("X-Api-Key", key).await.json();
        assert_eq!((&usage["consumer"], &usage["plan"]), (&name.into(), &name.into()));
    }
    let answer = gateway.get("/").header("X-Api-Key", "hunter2").await;
    assert_eq!(answer.body, "${SECRET:-} $$ hunter2");
}

#[tokio::test]
async fn a_removed_key_stops_working_while_the_file_keeps_changing() {
    let staying = entry("al", "a");
    let gateway = start(&(entry("bo", "b") + &staying), &["run", "--watch"]).await;
    let status = async |key| gateway.get("/").header("X-Api-Key", key).await.status;
    assert_eq!(status("b").await, 200);
    let (folder, (_alive, ended)) = (gateway.folder.clone(), std::sync::mpsc::channel::<()>());
    std::thread::spawn(move || {
        use std::sync::mpsc::RecvTimeoutError::Timeout;
        while ended.recv_timeout(Duration::from_millis(100)) == Err(Timeout) {
            folder.write("next.toml", &staying);
            std::fs::rename(folder.path("next.toml"), folder.path("consumers.toml")).unwrap();
        }
    });
    eventually("the key is gone", async || {
        assert_eq!(status("a").await, 200);
        status("b").await == 401
    })
    .await;
}

#[test]
fn check_warns_of_a_plan_that_one_limit_forgets() {
    let config = |plans: &str| {
        format!(
            "consumers.list = {{ name = 'acme', plan = 'pro', keys = 'k' }}
             limits.rate = {{ rate = '1/s', key = 'consumer', plans.pro.rate = '9/s' }}
             limits.hourly = {{ rate = '9/h', key = 'consumer'{plans} }}
             limits.per_ip.rate = '99/s'
             routes = {{ respond = {{}}, limits = ['rate', 'hourly', 'per_ip'] }}"
        )
    };
    let warnings = |plans| Folder::with_config(&config(plans)).run(&["check"]).stderr;
    let forgotten = warnings("");
    assert!(forgotten.contains("the plan `pro`, and `hourly` has none"), "{forgotten}");
    assert!(!forgotten.contains("`per_ip` has none"), "{forgotten}");
    assert!(!warnings(", plans.pro = {}").contains("warning:"));
}
