//! An HTTP/1.1 client that sends exactly the bytes it is given.

use std::net::SocketAddr;
use std::pin::Pin;

use http::HeaderMap;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::in_time;

/// Awaiting it sends it, on a connection of its own.
#[derive(Clone)]
pub struct Call {
    address: SocketAddr,
    line: String,
    headers: Vec<(String, String)>,
    body: Option<Vec<u8>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Call {
    pub fn new(address: SocketAddr, method: &str, target: &str) -> Self {
        Self {
            address,
            line: format!("{method} {target} HTTP/1.1"),
            headers: Vec::new(),
            body: None,
        }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// As a trusted proxy would send it for this client.
    pub fn from(self, client: &str) -> Self {
        self.header("X-Forwarded-For", client)
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: Some(body.as_ref().into()), ..self }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into()
    }

    fn bytes(&self) -> Vec<u8> {
        let mut text = format!("{}\r\n", self.line);
        if !self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("host")) {
            text += "Host: gateway.test\r\n";
        }
        text.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        match &self.body {
            Some(body) => {
                [format!("{text}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
            }
            None => (text + "\r\n").into(),
        }
    }

    /// Sends it, and leaves the answer unread.
    pub async fn begin(&self) -> Wire {
        let mut wire = Wire::connect(self.address).await;
        wire.send(self.bytes()).await;
        wire
    }

    pub async fn status(&self) -> u16 {
        self.clone().await.status
    }

    /// The statuses of so many sendings, one after another.
    pub async fn statuses(&self, times: usize) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..times {
            statuses.push(self.status().await);
        }
        statuses
    }

    /// How many of so many sendings, all at once, get a 200.
    pub async fn passes_at_once(&self, times: usize) -> usize {
        let statuses = futures_util::future::join_all((0..times).map(|_| self.status())).await;
        statuses.into_iter().filter(|status| *status == 200).count()
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = Pin<Box<dyn Future<Output = Answer> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut wire = self.begin().await;
            if self.line.starts_with("HEAD") { wire.head().await } else { wire.answer().await }
        })
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).to_str().unwrap()
    }

    pub fn number(&self, name: &str) -> u64 {
        self.header(name).parse().unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }
}

/// One plain connection.
pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// A response's head alone.
    pub async fn head(&mut self) -> Answer {
        let first = line(&mut self.0).await;
        let status = first.get(9..12).unwrap_or_else(|| panic!("no status in {first:?}"));
        let mut headers = HeaderMap::new();
        while let Some((name, value)) = line(&mut self.0).await.split_once(':') {
            headers
                .append(name.parse::<http::HeaderName>().unwrap(), value.trim().parse().unwrap());
        }
        Answer { status: status.parse().unwrap(), headers, body: String::new() }
    }

    pub async fn answer(&mut self) -> Answer {
        let mut answer = self.head().await;
        if answer.headers.contains_key("transfer-encoding") {
            while let size @ 1.. = usize::from_str_radix(&line(&mut self.0).await, 16).unwrap() {
                answer.body += &self.exactly(size).await;
                line(&mut self.0).await;
            }
            while !line(&mut self.0).await.is_empty() {}
        } else if answer.headers.contains_key("content-length") {
            answer.body = self.exactly(answer.number("content-length") as usize).await;
        }
        answer
    }

    async fn exactly(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        in_time(self.0.read_exact(&mut bytes)).await.unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    /// All that comes until the connection is closed or reset.
    pub async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        in_time(self.0.read_to_end(&mut bytes)).await.ok();
        String::from_utf8_lossy(&bytes).into()
    }
}

async fn line(reader: &mut (impl AsyncBufRead + Unpin)) -> String {
    let mut line = String::new();
    in_time(reader.read_line(&mut line)).await.unwrap();
    line.trim_end().into()
}
