//! What a CA's validators connect to. It passes each connection on, holds it or closes it.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone)]
enum Mode {
    Hold,
    /// To each in turn. With none, connections are closed.
    Pass(Vec<SocketAddr>),
}

pub struct Balancer {
    pub port: u16,
    mode: watch::Sender<Mode>,
    /// The first bytes of each connection.
    seen: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Balancer {
    /// It holds connections until it is told where they go, and closes any that name `broken.test`.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (mode, seen) = (watch::Sender::new(Mode::Hold), Arc::<Mutex<Vec<String>>>::default());
        let (modes, noted, mut task) = (mode.clone(), seen.clone(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            for number in 0.. {
                let (client, _) = listener.accept().await.unwrap();
                connections.spawn(pass(client, number, modes.subscribe(), noted.clone()));
            }
        });
        Self { port, mode, seen, _task: task }
    }

    pub fn pass_to(&self, targets: &[SocketAddr]) {
        self.mode.send_replace(Mode::Pass(targets.into()));
    }

    pub fn hold(&self) {
        self.mode.send_replace(Mode::Hold);
    }

    pub fn seen(&self) -> Vec<String> {
        self.seen.lock().clone()
    }
}

async fn pass(
    mut client: TcpStream,
    number: usize,
    mut mode: watch::Receiver<Mode>,
    seen: Arc<Mutex<Vec<String>>>,
) -> Option<()> {
    let mut first = Vec::with_capacity(8192);
    client.read_buf(&mut first).await.ok()?;
    let text = String::from_utf8_lossy(&first).into_owned();
    seen.lock().push(text.clone());
    let mode = mode.wait_for(|mode| !matches!(mode, Mode::Hold)).await.ok()?.clone();
    let Mode::Pass(targets) = mode else { return None };
    let target =
        targets[number.checked_rem(targets.len()).filter(|_| !text.contains("broken.test"))?];
    let mut server = TcpStream::connect(target).await.ok()?;
    server.write_all(&first).await.ok()?;
    copy_bidirectional(&mut client, &mut server).await.ok().map(drop)
}
