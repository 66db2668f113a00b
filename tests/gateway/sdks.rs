//! The makers' own SDKs as clients, in front of a stand-in for their APIs.
//!
//! The cases are in `tests/applications/sdks`. Each SDK has one process, as it is slow to import.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::fleet::servers::Redis;
use crate::support::*;

/// The first two refill too slowly to hide a token while a case runs.
const LIMITS: &str = "
    [limits]
    in_memory = { unit = 'llm_tokens', rate = '1/h', burst = 50000, key = 'header:X-Customer', store = 'memory' }
    in_redis = { unit = 'llm_tokens', rate = '1/h', burst = 50000, key = 'header:X-Customer' }
    scarce = { unit = 'llm_tokens', rate = '400/s', key = 'header:X-Customer' }
    monthly = { unit = 'llm_tokens', rate = '1000/month', key = 'header:X-Customer' }
    single = { algorithm = 'concurrency', max = 1, key = 'header:X-Customer', store = 'memory' }
";

fn python(script: &str) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let program = root.join("target/tools/sdks/bin/python");
    assert!(program.exists(), "run scripts/install-tools");
    let mut command = Command::new(program);
    command.arg("-B").arg(root.join("tests/applications/sdks").join(script));
    // The SDKs would read a developer's own keys and addresses.
    command.env_clear().kill_on_drop(true);
    command
}

async fn cases_pass(script: &str) {
    let mut stand_in = python("stand_in.py").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(stand_in.stdout.take().unwrap()).lines();
    let port = in_time(lines.next_line()).await.unwrap().expect("the stand-in starts");
    let redis = Redis::start("").await;
    let gateway = Gateway::start(&format!(
        "redis = {{ url = '{}', timeout = '10s' }}
         route_defaults.upstream = 'http://127.0.0.1:{port}'
         routes = [
            {{ path = '/', limits = ['in_memory', 'in_redis'] }},
            {{ path = '/scarce', replace_prefix = '/', limits = ['scarce'] }},
            {{ path = '/monthly', replace_prefix = '/', limits = ['monthly'] }},
            {{ path = '/single', replace_prefix = '/', limits = ['in_memory', 'single'] }},
            {{ path = '/usage', usage = true, limits = ['in_memory', 'in_redis'] }},
         ]
         {LIMITS}",
        redis.url()
    ))
    .await;
    gateway.wait_for_log("limits are shared").await;

    let cases = python(script).env("GATEWAY", gateway.address.to_string()).output();
    let output = tokio::time::timeout(Duration::from_secs(600), cases).await;
    let output = output.expect("it took too long").unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !report.contains("Ran 0 tests"), "{report}");
}

#[tokio::test]
#[ignore = "needs the SDKs and redis-server"]
async fn openai() {
    cases_pass("with_openai.py").await;
}

#[tokio::test]
#[ignore = "needs the SDKs and redis-server"]
async fn anthropic() {
    cases_pass("with_anthropic.py").await;
}

#[tokio::test]
#[ignore = "needs the SDKs and redis-server"]
async fn gemini() {
    cases_pass("with_gemini.py").await;
}
