//! Connects to a server whose certificate may be for another name than the one it goes by.

use std::net::SocketAddr;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, RedisError, RedisFuture, RedisResult};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// With a `name`, the server is reached at its own address and verified against that name.
pub(super) async fn dial(
    client: &Client,
    name: Option<&str>,
) -> RedisResult<MultiplexedConnection> {
    // The crate's own response timeout leaves out some waits, so callers set one deadline instead.
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(None);
    let info = client.get_connection_info();
    let mut address = info.addr().clone();
    let (Some(name), ConnectionAddr::TcpTls { host, .. }) = (name, &mut address) else {
        return client.get_multiplexed_async_connection_with_config(&config).await;
    };
    let config = config.set_dns_resolver(Always(std::mem::replace(host, name.into())));
    let renamed = Client::open(info.clone().set_addr(address))?;
    renamed.get_multiplexed_async_connection_with_config(&config).await
}

pub(super) fn is_for_another_name(error: &RedisError) -> bool {
    let text = error.to_string();
    text.contains("not valid for name") || text.contains("NotValidForName")
}

/// Looks up this host, whichever is asked for.
struct Always(String);

impl AsyncDNSResolver for Always {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((&*self.0, port)).await?) as _) })
    }
}
