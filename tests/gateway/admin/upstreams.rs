//! An upstream's health.

use super::*;

async fn health(gateway: &Gateway, name: &str) -> Value {
    let mut all = gateway.ask("GET", "status").await["upstreams"].take();
    let named = all.as_array_mut().unwrap().iter_mut().find(|it| it["name"] == name);
    named.unwrap()["health"].take()
}

#[tokio::test]
async fn slow_uploads_are_not_held_against_an_upstream_and_only_failed_clients_make_it_stalled() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(&format!(
        "[upstreams]\nfiles.servers = ['{0}']\npolls.servers = ['{0}']
         [[routes]]\npath = '/poll'\nupstream = 'polls'\n[[routes]]\nupstream = 'files'",
        api.url
    )))
    .await;
    let becomes = async |name, state| {
        eventually(state, async || health(&gateway, name).await == state).await;
    };
    gateway.get("/").await;
    becomes("files", "up").await;

    let upload = Call::new(gateway.address, "POST", "/").header("Content-Length", 2);
    let mut uploads = Vec::new();
    for _ in 0..6 {
        uploads.push(upload.begin().await);
    }
    let poll = gateway.get("/poll").header("X-Hold", 1);
    let _patient = poll.begin().await;
    becomes("polls", "waiting").await;
    uploads.truncate(3);
    becomes("files", "idle").await;
    for upload in &mut uploads {
        upload.send("ok").await;
        assert_eq!(upload.answer().await.status, 200);
    }
    // Had the uploads' time counted, it would be slow and then idle.
    becomes("files", "up").await;

    assert_eq!(health(&gateway, "polls").await, "waiting");
    for _ in 0..3 {
        let (seen, _impatient) = (api.count(), poll.begin().await);
        api.wait_for(seen + 1).await;
    }
    becomes("polls", "stalled").await;
}
