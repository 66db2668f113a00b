//! A Redis server on the load's core, and what it says of itself.

use std::cell::RefCell;
use std::time::Duration;

use redis::{Client, Cmd, Connection, FromRedisValue, InfoDict, cmd};

use crate::Result;
use crate::process::{self, Server};
use crate::track::Track;

const TIME_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Store {
    connection: RefCell<Connection>,
    server: Server,
}

impl Store {
    pub(super) fn start(track: &Track) -> Result<Self> {
        let port = process::free_port()?;
        let config = format!("bind 127.0.0.1\nport {port}\nsave \"\"\nappendonly no\n");
        let mut command = process::pinned(track.load_core, process::find("redis-server")?);
        let server = Server::start(&mut command, &track.file("redis.conf"), &config, port)?;
        let client = Client::open(("127.0.0.1", port))?;
        let connection = client.get_connection_with_timeout(TIME_LIMIT)?;
        connection.set_read_timeout(Some(TIME_LIMIT))?;
        Ok(Self { connection: connection.into(), server })
    }

    pub(super) fn id(&self) -> u32 {
        self.server.id()
    }

    pub(super) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.server.port)
    }

    pub(super) fn clear(&self) -> Result<()> {
        self.ask(cmd("FLUSHALL").arg("SYNC"))
    }

    pub(super) fn version(&self) -> Result<String> {
        let info = self.info("server")?;
        let named = |name, field| Some(format!("{name} {}", info.get::<String>(field)?));
        let version = named("Valkey", "valkey_version").or_else(|| named("Redis", "redis_version"));
        Ok(version.ok_or("INFO has no version")?)
    }

    pub(super) fn script_calls(&self) -> Result<u64> {
        // A command that was never called is not listed.
        let Some(line) = self.info("commandstats")?.get::<String>("cmdstat_evalsha") else {
            return Ok(0);
        };
        let calls = line.split(',').find_map(|field| field.strip_prefix("calls="));
        Ok(calls.ok_or("INFO has no count of calls")?.parse()?)
    }

    pub(super) fn bytes_used(&self) -> Result<u64> {
        Ok(self.info("memory")?.get("used_memory").ok_or("INFO has no used_memory")?)
    }

    pub(super) fn count_keys(&self, pattern: &str) -> Result<usize> {
        Ok(self.ask::<Vec<String>>(cmd("KEYS").arg(pattern))?.len())
    }

    fn info(&self, section: &str) -> Result<InfoDict> {
        self.ask(cmd("INFO").arg(section))
    }

    fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(command.query(&mut *self.connection.borrow_mut())?)
    }
}
