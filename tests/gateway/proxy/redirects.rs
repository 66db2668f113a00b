//! URLs by which an upstream names itself.

use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::kit::*;
use crate::support::*;

/// The API is on every route, beside a server that is never reached.
async fn start(api: &Api) -> Gateway {
    let own = format!("http://localhost:{}", api.address.port());
    Gateway::start(&format!(
        "server.trusted_proxies = ['127.0.0.1']
         upstreams.own = {{ servers = ['{own}', 'unix:none', 'http://127.0.0.1:1'], preserve_host = false }}
         upstreams.kept.servers = ['{}']
         routes = [
           {{ path = '/', upstream = 'own' }},
           {{ path = '/api', upstream = 'own', replace_prefix = '/v2' }},
           {{ path = '/app', upstream = 'kept', replace_prefix = '/' }},
           {{ path = '/set', upstream = 'kept', request_headers.set.Host = 'inner.test' }},
           {{ path_exact = '/one', upstream = 'own', replace_prefix = '/v2/one' }},
           {{ path = '/', hosts = ['root.test'], upstream = 'own', replace_prefix = '/v2/' }},
         ]",
        api.url
    ))
    .await
}

async fn reply(call: Call, name: &str, value: &str) -> String {
    call.header(&format!("X-Reply-{name}"), value).await.header(name).into()
}

#[tokio::test]
async fn an_upstreams_own_url_gets_the_public_name_and_prefix() {
    let api = Api::start().await;
    let gateway = start(&api).await;
    for (path, sent, public) in [
        ("/docs", "http://localhost:PORT/docs/?a=/b#c", "http://gateway.test/docs/?a=/b#c"),
        ("/", "HTTP://LocalHost:PORT", "http://gateway.test/"),
        ("/", "//127.0.0.1:PORT?a", "http://gateway.test/?a"),
        ("/", "http://127.0.0.1:1/other", "http://gateway.test/other"),
        ("/api/a", "http://localhost:PORT/v2/b", "http://gateway.test/api/b"),
        ("/api/a", "/v2/b?c", "/api/b?c"),
        ("/api/a", "/v2", "/api"),
        ("//api/a", "/v2/b", "/api/b"),
        ("/app/a", "/login", "/app/login"),
        ("/app/a", "http://gateway.test/a/", "http://gateway.test/app/a/"),
        ("/app/a", "https://gateway.test/a", "https://gateway.test/app/a"),
        ("/app/a", "http://gateway.test:PORT/a/", "http://gateway.test/app/a/"),
        ("/set", "http://INNER.test:80/set/", "http://gateway.test/set/"),
        ("/one", "/v2/one?a", "/one?a"),
    ] {
        let sent = sent.replace("PORT", &api.address.port().to_string());
        for name in ["Location", "Content-Location"] {
            assert_eq!(reply(gateway.get(path), name, &sent).await, public, "{path} {sent}");
        }
        for form in ["5; url=URL!", "0;URL = 'URL!'", "1,URL!"] {
            let refresh = reply(gateway.get(path), "Refresh", &form.replace("URL!", &sent)).await;
            assert_eq!(refresh, form.replace("URL!", public));
        }
    }
    for scheme in ["http", "https"] {
        let call =
            gateway.get("/set").header("Host", "a.test:8443").header("X-Forwarded-Proto", "https");
        let location = reply(call, "Location", &format!("{scheme}://inner.test/b")).await;
        assert_eq!(location, "https://a.test:8443/b");
    }
}

#[tokio::test]
async fn any_other_url_stays_as_it_is() {
    let api = Api::start().await;
    let gateway = start(&api).await;
    for (path, sent) in [
        ("/api/a", "https://other.test/v2/b"),
        ("/api/a", "//other.test/v2/b"),
        ("/app/a", "/\\other.test/"),
        ("/", "http://localhost:PORT@other.test/"),
        ("/", "http://localhost.other.test:PORT/"),
        ("/", "http://localhost:2/"),
        ("/", "http://other.test/?next=http://localhost:PORT/"),
        ("/set", "https://inner.test/"),
        ("/api/a", "/v2x"),
        ("/api/a", "v2/b"),
        ("/api/a", "http://gateway.test/v2/b"),
        ("/app/a", "/app/login"),
        ("/", "app://localhost:PORT/"),
    ] {
        let sent = sent.replace("PORT", &api.address.port().to_string());
        assert_eq!(reply(gateway.get(path), "Location", &sent).await, sent);
    }
}

#[tokio::test]
async fn no_path_becomes_another_site() {
    let api = Api::start().await;
    let gateway = start(&api).await;
    for sent in ["/v2//other.test", "/v2/\\other.test", "/v2/\t/other.test"] {
        let call = gateway.get("/").header("Host", "root.test");
        assert_eq!(call.header("X-Reply-Location", sent).await.header("location"), "/other.test");
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_gives_the_same() {
    let (api, folder) = (Api::start().await, Folder::new());
    let (gateway, socket, url) = (start(&api).await, folder.path("http.sock"), &api.url);
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let text = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}
         server {{ listen unix:{}; location / {{ proxy_pass {url}; }}
         location /api/ {{ proxy_pass {url}/v2/; }} location /app/ {{ proxy_pass {url}/; }} }} }}",
        socket.display()
    );
    folder.write("nginx.conf", text);
    let mut command = tokio::process::Command::new(program("nginx"));
    command.args(["-e", "error.log", "-c", "nginx.conf", "-p"]).arg(folder.path(""));
    let _nginx = command.stdin(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually("nginx starts", async || UnixStream::connect(&socket).await.is_ok()).await;

    let own =
        ["/", "/v2/", "/v2/docs/?a=b", "/v2x", "/elsewhere"].map(|path| format!("{url}{path}"));
    for path in ["/docs", "/api/docs", "/app/docs"] {
        for sent in own.iter().map(String::as_str).chain(["https://other.test/v2/a", "a/b"]) {
            let call = gateway.get(path).header("X-Status", 302).header("Connection", "close");
            let call = call.header("X-Reply-Location", sent);
            let (mut nginx, mut theirs) =
                (UnixStream::connect(&socket).await.unwrap(), String::new());
            nginx.write_all(call.text().as_bytes()).await.unwrap();
            in_time(nginx.read_to_string(&mut theirs)).await.unwrap();
            let ours = format!("location: {}\r\n", call.await.header("location"));
            assert!(theirs.to_lowercase().contains(&ours), "{path}: {ours} against {theirs}");
        }
    }
}
