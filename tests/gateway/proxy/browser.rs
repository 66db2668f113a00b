//! What a page on another origin can see.

use http::Response;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::kit::*;
use crate::support::*;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync \
    --user-data-dir=profile --virtual-time-budget=20000 --dump-dom";

/// The header makes the browser ask first, which must not use up the limit.
const PAGE: &str = "<body><script>(async () => {
  const call = () => fetch('GATEWAY', { headers: { 'X-Api-Key': 'k' } });
  const [first, second] = [await call(), await call()];
  const agrees = (await second.json()).retry_after == second.headers.get('Retry-After');
  const left = second.headers.get('X-RateLimit-Remaining');
  document.body.textContent = ['saw', first.status, second.status, agrees, left].join(' ');
})().catch(error => document.body.textContent = error)</script>";

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_script_on_another_origin_reads_the_429_and_its_retry_after() {
    let (api, site) = (Api::start().await, Script::start().await);
    let origin = site.url.clone();
    let settings = format!("{ONCE}\nroute_defaults.cors.origins = ['{origin}']");
    let gateway = front(&api.url, &settings).await;
    let page = PAGE.replace("GATEWAY", &format!("http://{}/", gateway.address));
    let service = service_fn(move |_| {
        let response = Response::builder().header("content-type", "text/html");
        std::future::ready(response.body(page.clone()))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = site.listener.accept().await {
            tokio::spawn(Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });

    let mut arguments: Vec<_> = FLAGS.split_whitespace().chain([&*origin]).collect();
    if rustix::process::geteuid().is_root() {
        arguments.push("--no-sandbox");
    }
    let output = run(&gateway.folder, "chromium", &arguments).await;
    assert!(String::from_utf8_lossy(&output.stdout).contains("saw 200 429 true 0"), "{output:?}");
    assert_eq!(api.count(), 1);
}
