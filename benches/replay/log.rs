//! A busy site's log: 500 lines a second, up to a minute out of order, from 50,000 addresses.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;
use std::path::Path;

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;

use crate::Result;

const START_MS: i64 = 1_798_156_800_000;
const CLIENTS: f64 = 50_000.0;
const PATHS: [&str; 4] = ["/v1/items/", "/static/js/app-", "/Blog/2026/a-post-about-", "/search/"];
const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
                     Chrome/140.0.0.0 Safari/537.36";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Combined,
    /// Combined, gzipped.
    Gzip,
    Json,
}

pub(crate) fn write(path: &Path, format: Format, lines: u64) -> Result<()> {
    let file = File::create(path)?;
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match format {
        Format::Gzip => Box::new(GzEncoder::new(file, Compression::fast())),
        Format::Combined | Format::Json => Box::new(file),
    });
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..lines as i64 {
        let lag = if random.u8(0..10) == 0 { random.i64(0..60_000) } else { random.i64(0..500) };
        let time = Timestamp::from_millisecond(START_MS + 2 * number - lag)?;
        // A few addresses send much, and most send little.
        let client = Ipv4Addr::from(0x0a00_0000 + (CLIENTS * random.f64().powi(3)) as u32);
        let (path, item) = (PATHS[random.usize(..PATHS.len())], random.u32(..100_000));
        if format == Format::Json {
            writeln!(
                out,
                r#"{{"time":"{time:.3}","client":"{client}","method":"GET","scheme":"https","host":"api.example.com","path":"{path}{item}","protocol":"HTTP/1.1","status":200,"bytes":{item},"duration_ms":1.2,"route":"/","decision":"allowed","limit":null,"wait_ms":0,"user_agent":"{AGENT}"}}"#
            )?;
        } else {
            let time = time.strftime("%d/%b/%Y:%T %z");
            writeln!(
                out,
                r#"{client} - - [{time}] "GET {path}{item} HTTP/1.1" 200 {item} "-" "{AGENT}""#
            )?;
        }
    }
    Ok(out.flush()?)
}
