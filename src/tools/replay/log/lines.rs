//! Splits a log, plain or gzipped, into lines of a bounded length.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// The rest of a longer line is dropped. All that matters comes before the headers.
const LONGEST_LINE: usize = 65_535;
const BUFFER: usize = 64 * 1024;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub(crate) struct Lines {
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    /// The last line ended in CR, so an LF now is part of that ending.
    after_return: bool,
}

impl Lines {
    pub(crate) fn new(mut source: impl Read + Send + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        source.by_ref().take(GZIP.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP;
        let whole = Cursor::new(start).chain(source);
        let text: Box<dyn Read + Send> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Self {
            reader: BufReader::with_capacity(BUFFER, text),
            line: Vec::new(),
            after_return: false,
        })
    }

    /// The next line, without the space at its end.
    pub(crate) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok((!self.line.is_empty()).then(|| self.line.trim_ascii_end()));
            }
            if std::mem::take(&mut self.after_return) && buffer.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            let mut part = &buffer[..end.unwrap_or(buffer.len())];
            let used = part.len() + usize::from(end.is_some());
            if self.line.is_empty() {
                // Truncating a log under its writer leaves a hole of NULs before the next line.
                part = &part[part.iter().take_while(|byte| **byte == 0).count()..];
            }
            self.line.extend_from_slice(&part[..part.len().min(LONGEST_LINE - self.line.len())]);
            self.reader.consume(used);
            if end.is_some() {
                return Ok(Some(self.line.trim_ascii_end()));
            }
        }
    }
}
