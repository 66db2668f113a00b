//! One end of a connection, with the least of HTTP/1.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::Result;

/// It only keeps a broken run from hanging.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Wire(pub(crate) BufReader<TcpStream>);

impl Wire {
    pub(crate) fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(crate) fn send(&mut self, text: &str) -> Result<()> {
        Ok(self.0.get_mut().write_all(text.as_bytes())?)
    }

    /// All that comes, up to and with `ending`, which ends a line.
    pub(crate) fn read_to(&mut self, ending: &str) -> Result<String> {
        let mut text = String::new();
        while !text.ends_with(ending) {
            if let Ok(0) | Err(_) = self.0.read_line(&mut text) {
                return Err(format!("{ending:?} did not come after {text:?}").into());
            }
        }
        Ok(text)
    }

    /// In lower case. It must begin with `start`.
    pub(crate) fn head(&mut self, start: &str) -> Result<String> {
        match self.read_to("\r\n\r\n")? {
            head if head.starts_with(start) => Ok(head.to_ascii_lowercase()),
            head => Err(format!("expected `{start}`, and got:\n{head}").into()),
        }
    }

    /// The body of a request or a response that states its length, or has none.
    pub(crate) fn message(&mut self, start: &str) -> Result<Vec<u8>> {
        let head = self.head(start)?;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap_or("0").parse()?];
        self.0.read_exact(&mut body)?;
        Ok(body)
    }
}
