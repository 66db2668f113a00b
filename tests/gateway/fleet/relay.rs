//! A network between gateway and Redis that can be slow to connect, and can lose a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Redis;

pub struct Relay {
    /// The line of a gateway's file that names it.
    pub setting: String,
    loses_next: Arc<AtomicBool>,
}

impl Relay {
    pub async fn start(redis: &Redis, handshake: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let setting = format!("url = 'redis://{}'", listener.local_addr().unwrap());
        let loses_next = Arc::new(AtomicBool::new(false));
        let (port, loses) = (redis.port, loses_next.clone());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, port, handshake, loses.clone()));
            }
        });
        Self { setting, loses_next }
    }

    /// Redis runs the next script about the limit `a`, and the connection ends before its reply.
    pub fn lose_next_reply(&self) {
        self.loses_next.store(true, Relaxed);
    }

    pub fn has_lost_it(&self) -> bool {
        !self.loses_next.load(Relaxed)
    }
}

async fn carry(
    mut near: TcpStream,
    port: u16,
    handshake: Duration,
    loses: Arc<AtomicBool>,
) -> std::io::Result<()> {
    tokio::time::sleep(handshake).await;
    let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
    let is_doomed = AtomicBool::new(false);
    let calls = async {
        let mut call = Vec::with_capacity(65_536);
        while from_near.read_buf(&mut call).await? > 0 {
            let is_limits = call.windows(6).any(|word| word == b":v1:a:");
            is_doomed.fetch_or(is_limits && loses.swap(false, Relaxed), Relaxed);
            to_far.write_all(&call).await?;
            call.clear();
        }
        Ok(())
    };
    let replies = async {
        let mut reply = Vec::new();
        while from_far.read_buf(&mut reply).await? > 0 && !is_doomed.load(Relaxed) {
            to_near.write_all(&std::mem::take(&mut reply)).await?;
        }
        Ok(())
    };
    tokio::select! { ended = replies => ended, ended = calls => ended }
}
