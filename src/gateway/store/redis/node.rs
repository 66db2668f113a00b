//! One Redis server: how to reach it, and whether it is worth asking.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use redis::aio::MultiplexedConnection;
use redis::{Client, Cmd, ErrorKind, RedisError, RedisResult, ServerErrorKind, Value};
use tracing::{error, info};

use super::Op;
use super::dial::{CONNECT_TIMEOUT, dial, is_for_another_name};
use crate::limit::{Nanos, SECOND};

/// Redis has no `require`, so the module is put in its place.
pub(super) static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let module = concat!("(function()\n", include_str!("algorithms.lua"), "end)()");
    include_str!("script.lua").replace("require('algorithms')", module)
});
/// Redis names a script by its SHA-1.
static SCRIPT_NAME: LazyLock<String> =
    LazyLock::new(|| hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, SCRIPT.as_bytes())));

pub(super) struct Node {
    pub(super) client: Client,
    /// What its certificate may be for, where `None` is its own host, and which it was last time.
    tls_names: Vec<Option<String>>,
    verified_as: AtomicUsize,
    /// How long the last connection took to make, in nanoseconds.
    handshake: AtomicU64,
    /// The breaker. Any worker opens it, and only a probe that has written closes it again.
    is_up: AtomicBool,
    is_reported_down: AtomicBool,
    /// Counts its returns, so that connections from before one are not used after it.
    pub(super) epoch: AtomicU64,
    /// The bytes that it last said it uses, or zero.
    pub(super) memory: AtomicU64,
}

impl Node {
    /// `names` are those in the file, for a server that a sentinel or a cluster has named.
    pub(super) fn new(client: Client, names: Vec<String>) -> Self {
        let (is_up, is_reported_down) = (AtomicBool::new(false), AtomicBool::new(false));
        Self {
            client,
            tls_names: names.into_iter().map(Some).chain([None]).collect(),
            verified_as: AtomicUsize::new(0),
            handshake: AtomicU64::new(0),
            is_up,
            is_reported_down,
            epoch: AtomicU64::new(0),
            memory: AtomicU64::new(0),
        }
    }

    pub(super) async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let (first, count) = (self.verified_as.load(Relaxed), self.tls_names.len());
        let mut outcome = Err(timed_out());
        for position in (first..count).chain(0..first) {
            // Stored first, so that a try which runs out of time is not begun all over again.
            self.verified_as.store(position, Relaxed);
            let began = Instant::now();
            outcome = dial(&self.client, self.tls_names[position].as_deref()).await;
            match &outcome {
                Ok(_) => self.handshake.store(began.elapsed().as_nanos() as u64, Relaxed),
                Err(error) if is_for_another_name(error) => continue,
                Err(_) => {}
            }
            break;
        }
        outcome
    }

    pub(super) fn handshake(&self) -> Duration {
        Duration::from_nanos(self.handshake.load(Relaxed))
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
        self.note_down_for(&explain(cause));
    }

    pub(super) fn note_down_for(&self, cause: &str) {
        self.is_up.store(false, Relaxed);
        if !self.is_reported_down.swap(true, Relaxed) {
            error!("Redis at {} is down, and `on_failure` applies: {cause}", self.name());
        }
    }
}

pub(super) fn is_unwelcome(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
}

/// It never holds a password.
pub(super) fn explain(error: &RedisError) -> String {
    if is_unwelcome(error) {
        return "the user or password is wrong or missing".into();
    }
    if error.code() == Some("CLUSTERDOWN") {
        return "the cluster serves no keys; unless its nodes have `cluster-require-full-coverage \
                no`, one lost primary stops them all"
            .into();
    }
    let mut text = error.to_string();
    // Redis repeats the arguments of a command that it does not know.
    text.truncate(text.find(", with args").unwrap_or(text.len()));
    text
}

pub(super) fn timed_out() -> RedisError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, "it did not answer in time").into()
}

/// For work that no request waits for.
pub(super) async fn in_time<T>(work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    tokio::time::timeout(CONNECT_TIMEOUT, work).await.unwrap_or_else(|_| Err(timed_out()))
}

/// On Redis's clock.
pub(super) async fn time(connection: &mut MultiplexedConnection) -> RedisResult<Nanos> {
    let (seconds, micros): (u64, u64) = redis::cmd("TIME").query_async(connection).await?;
    Ok(seconds.saturating_mul(SECOND).saturating_add(micros.saturating_mul(1000)))
}

/// The script's reply ends with the time at which it ran.
pub(super) fn time_in(reply: &[u8]) -> Option<Nanos> {
    Some((f64::from_le_bytes(*reply.last_chunk()?) as u64).saturating_mul(1000))
}

/// One call of the script, for these groups of operations. After `deadline`, on Redis's clock,
/// it charges nothing.
pub(super) fn script_call<'a>(
    groups: impl Iterator<Item = &'a [Op]> + Clone,
    deadline: Option<Nanos>,
) -> Cmd {
    let count: usize = groups.clone().map(<[Op]>::len).sum();
    let mut call = Cmd::with_capacity(count + 5, count * 100 + 64);
    call.arg("EVALSHA").arg(&*SCRIPT_NAME).arg(count);
    let (mut name, mut packed) = (Vec::new(), Vec::with_capacity(count * 51));
    for group in groups {
        for (position, op) in group.iter().enumerate() {
            op.write_name(&mut name);
            call.arg(&name[..]);
            op.encode(position + 1 == group.len(), &mut packed);
        }
    }
    call.arg(packed).arg(deadline.unwrap_or(Nanos::MAX) / 1000);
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
