//! A network between gateway and Redis that can be slow to connect, and can lose a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Redis;

/// What the call holds whose reply is to be lost.
type Mark = Arc<Mutex<Option<&'static [u8]>>>;

pub struct Relay {
    /// The line of a gateway's file that names it.
    pub setting: String,
    loses_next: Mark,
}

impl Relay {
    pub async fn start(redis: &Redis, handshake: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let setting = format!("url = 'redis://{}'", listener.local_addr().unwrap());
        let loses_next = Mark::default();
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
        self.lose_next_reply_to(b":v1:a:");
    }

    /// The same, for the next call that holds these bytes.
    pub fn lose_next_reply_to(&self, mark: &'static [u8]) {
        *self.loses_next.lock() = Some(mark);
    }

    pub fn has_lost_it(&self) -> bool {
        self.loses_next.lock().is_none()
    }
}

async fn carry(
    mut near: TcpStream,
    port: u16,
    handshake: Duration,
    loses: Mark,
) -> std::io::Result<()> {
    tokio::time::sleep(handshake).await;
    let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
    let is_doomed = AtomicBool::new(false);
    let calls = async {
        let mut call = Vec::with_capacity(65_536);
        while from_near.read_buf(&mut call).await? > 0 {
            let is_marked = |mark: &mut &[u8]| call.windows(mark.len()).any(|word| word == *mark);
            is_doomed.fetch_or(loses.lock().take_if(is_marked).is_some(), Relaxed);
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
