//! A WebSocket echo server and its client, on tungstenite.

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{WebSocketStream, accept_async, client_async};

use super::Script;
use crate::support::*;

/// Returns the server's URL.
pub async fn serve() -> String {
    let Script { listener, url } = Script::start().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async {
                let mut socket = accept_async(stream).await.unwrap();
                while let Some(Ok(message)) = socket.next().await {
                    if message.is_text() {
                        socket.send(message).await.ok();
                    }
                }
            });
        }
    });
    url
}

pub struct Client<S>(pub WebSocketStream<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Client<S> {
    pub async fn over(stream: S) -> Self {
        Self(in_time(client_async("ws://gateway.test/socket", stream)).await.unwrap().0)
    }

    pub async fn echoes(&mut self, text: &str) -> bool {
        in_time(self.0.send(text.into())).await.unwrap();
        in_time(self.0.next()).await.unwrap().unwrap() == text.into()
    }
}
