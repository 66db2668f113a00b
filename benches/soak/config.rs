//! The gateway's file.

use crate::bounds;
use crate::limits::{Limit, NODES};
use crate::loads::{self, PROXY};
use crate::peers::IDENTITY;
use crate::rig::Ports;

pub(crate) const ACCESS_LOG: &str = "access.json";
pub(crate) const STATE_FILE: &str = "gateway.state";
/// Seconds.
pub(crate) const RESPONSE_TIMEOUT: f64 = 2.0;

/// Each edition has a limit that the last did not, so that a reload makes and frees one.
pub(crate) fn gateway(ports: &Ports, edition: u32) -> String {
    let Ports { plain, tls, admin, redis, upstreams: [first, second], for_loads } = ports;
    let proxy = PROXY.address();
    let pool = format!(
        r#"response_timeout = "{RESPONSE_TIMEOUT}s"
eject_for = "1s"
health_check = {{ path = "/healthz", interval = "1s", timeout = "1s" }}"#
    );
    let mut config = format!(
        r#"
[server]
workers = 2
trusted_proxies = ["{proxy}"]
state_file = "{STATE_FILE}"

[[listeners]]
address = "127.0.0.1:{plain}"

[[listeners]]
address = "127.0.0.1:{tls}"
tls = [{{ cert = "{IDENTITY}" }}]

[admin]
address = "127.0.0.1:{admin}"

[log]
access = "{ACCESS_LOG}"
main_format = "json"

[usage]
file = "usage.db"

[tracing]
endpoint = "http://127.0.0.1:{first}"
sample = 0.1

[consumers]
from = "header:X-Key"

[auth.application]
upstream = "api"
cache = "2s"
cache_size = "1MiB"

[redis]
url = "redis://127.0.0.1:{redis}"
timeout = "500ms"
nodes = {NODES}

[upstreams.api]
servers = ["http://127.0.0.1:{first}", "http://127.0.0.1:{second}"]
{pool}

[upstreams.multiplexed]
servers = ["h2c://127.0.0.1:{first}", "h2c://127.0.0.1:{second}"]
max_in_flight = 2
{pool}

[limits.edition_{edition}]
rate = "10000/s"
store = "memory"

[limits.rotating]
rate = "1/h"
key = "header:X-Key"
max_keys = 256
store = "memory"

[limits.flooded]
rate = "1/s"

[limits.traffic]
unit = "bytes"
rate = "10MB/s"

[limits.tokens]
unit = "llm_tokens"
rate = "1000000/s"

[route_defaults]
upstream = "api"
limits = ["edition_{edition}"]

[[routes]]
path = "/open"

[[routes]]
path = "/multiplexed"
upstream = "multiplexed"

[[routes]]
path = "/rotating"
limits = ["rotating"]

[[routes]]
path = "/flooded"
limits = ["flooded"]

[[routes]]
path = "/customers"
auth = "application"

[[routes]]
path = "/metered"
limits = ["traffic"]
compress = true

[[routes]]
path = "/v1/chat/completions"
limits = ["tokens"]
"#
    );
    for limit in Limit::all() {
        let (name, settings) = (limit.name(), limit.settings());
        config += &format!(
            r#"
[limits.{name}]
key = "header:X-Key"
{settings}

[[routes]]
path = "/{name}"
limits = ["{name}"]
"#
        );
    }
    config + &loads::config(bounds::loads().map(|(_, load)| load.route()), for_loads)
}
