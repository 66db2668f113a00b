//! One Redis server: how to reach it, and whether it is worth asking.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisError, RedisResult, ServerErrorKind, Value,
};
use tracing::{error, info};

use super::Op;

/// Redis has no `require`, so the module is put in its place.
pub(super) static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let module = concat!("(function()\n", include_str!("algorithms.lua"), "end)()");
    include_str!("script.lua").replace("require('algorithms')", module)
});
/// Redis names a script by its SHA-1.
static SCRIPT_NAME: LazyLock<String> =
    LazyLock::new(|| hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, SCRIPT.as_bytes())));

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Node {
    pub(super) client: Client,
    /// The breaker. Any worker opens it, and only a probe that has written closes it again.
    is_up: AtomicBool,
    is_reported_down: AtomicBool,
    /// Counts its returns, so that connections from before one are not used after it.
    pub(super) epoch: AtomicU64,
    /// The bytes that it last said it uses, or zero.
    pub(super) memory: AtomicU64,
}

impl Node {
    pub(super) fn new(client: Client) -> Self {
        let (is_up, is_reported_down) = (AtomicBool::new(false), AtomicBool::new(false));
        Self {
            client,
            is_up,
            is_reported_down,
            epoch: AtomicU64::new(0),
            memory: AtomicU64::new(0),
        }
    }

    /// The host and port alone, which hold no password.
    pub(super) fn name(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub(super) fn is_reported_down(&self) -> bool {
        self.is_reported_down.load(Relaxed)
    }

    pub(super) fn note_up(&self) {
        self.epoch.fetch_add(1, Relaxed);
        self.is_reported_down.store(false, Relaxed);
        self.is_up.store(true, Relaxed);
        info!("Redis at {} is up, and limits are shared", self.name());
    }

    pub(super) fn note_down(&self, cause: &RedisError) {
        self.is_up.store(false, Relaxed);
        if !self.is_reported_down.swap(true, Relaxed) {
            error!(
                "Redis at {} is down, and `on_failure` applies: {}",
                self.name(),
                explain(cause)
            );
        }
    }
}

pub(super) fn explain(error: &RedisError) -> String {
    let is_unwelcome = error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
    if is_unwelcome { "the user or password is wrong or missing".into() } else { error.to_string() }
}

pub(super) fn timed_out() -> RedisError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, "it did not answer in time").into()
}

pub(super) async fn connect(client: Client) -> RedisResult<MultiplexedConnection> {
    // The crate's own response timeout leaves out some waits, so callers set one deadline instead.
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// One call of the script, for these groups of operations.
pub(super) fn script_call<'a>(groups: impl Iterator<Item = &'a [Op]> + Clone) -> Cmd {
    let count: usize = groups.clone().map(<[Op]>::len).sum();
    let mut call = Cmd::with_capacity(count + 4, count * 100 + 64);
    call.arg("EVALSHA").arg(&*SCRIPT_NAME).arg(count);
    let (mut name, mut packed) = (Vec::new(), Vec::with_capacity(count * 51));
    for group in groups {
        for (position, op) in group.iter().enumerate() {
            op.write_name(&mut name);
            call.arg(&name[..]);
            op.encode(position + 1 == group.len(), &mut packed);
        }
    }
    call.arg(packed);
    call
}

/// Runs the calls in one round trip. Only one that Redis says it did not run is ever sent again.
pub(super) async fn run(
    connection: &mut MultiplexedConnection,
    calls: Vec<Cmd>,
) -> RedisResult<Vec<RedisResult<Vec<u8>>>> {
    let mut pipeline = redis::Pipeline::with_capacity(calls.len());
    let count = calls.len();
    calls.into_iter().for_each(|call| _ = pipeline.add_command(call));
    let values = connection.send_packed_commands(&pipeline, 0, count).await?;
    let mut replies = Vec::with_capacity(count);
    for (value, call) in values.into_iter().zip(pipeline.cmd_iter()) {
        let mut reply = bytes_of(value);
        let is_unknown =
            |error: &RedisError| error.kind() == ErrorKind::Server(ServerErrorKind::NoScript);
        if reply.as_ref().is_err_and(is_unknown) {
            let mut again = redis::pipe();
            again.cmd("SCRIPT").arg("LOAD").arg(&*SCRIPT).add_command(call.clone());
            let values = connection.send_packed_commands(&again, 0, 2).await?;
            reply = values.into_iter().try_fold(Vec::new(), |_, value| bytes_of(value));
        }
        replies.push(reply);
    }
    Ok(replies)
}

fn bytes_of(value: Value) -> RedisResult<Vec<u8>> {
    match value.extract_error()? {
        Value::BulkString(bytes) => Ok(bytes),
        _ => Err((ErrorKind::UnexpectedReturnType, "its reply is not the script's").into()),
    }
}
