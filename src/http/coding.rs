//! The content codings that the gateway can apply, and which one a client wants.

use std::io::{self, Write};

use bytes::Bytes;
use http::HeaderMap;
use http::header::ACCEPT_ENCODING;

use super::tokens;

/// 128 KiB. A longer window gains little on an API's responses, and each stream would hold one.
const WINDOW_BITS: u32 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

/// Each writes to a vector, at a level that is quick enough for every response.
pub(super) enum Encoder {
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(Box<zstd::Encoder<'static, Vec<u8>>>),
}

impl Coding {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
        }
    }

    /// The one that `Accept-Encoding` rates highest. Among equals zstd goes first, and gzip last.
    pub(crate) fn wanted_by(headers: &HeaderMap) -> Option<Self> {
        let offers = || {
            let lines = headers.get_all(ACCEPT_ENCODING).into_iter();
            lines.flat_map(|line| tokens(line.as_bytes())).filter_map(offer)
        };
        let listed = |name: &str| Some(offers().find(|it| it.0.eq_ignore_ascii_case(name))?.1);
        let rated = [Self::Gzip, Self::Brotli, Self::Zstd]
            .map(|coding| (listed(coding.name()).or_else(|| listed("*")).unwrap_or(0), coding));
        let (quality, best) = rated.into_iter().max_by_key(|(quality, _)| *quality)?;
        (quality > 0 && Some(quality) >= listed("identity")).then_some(best)
    }

    /// What an encoder holds, at most.
    pub(crate) fn memory(self) -> usize {
        match self {
            Self::Gzip => 512 * 1024,
            Self::Brotli => 2048 * 1024,
            Self::Zstd => 1536 * 1024,
        }
    }

    pub(crate) fn apply(self, body: &[u8]) -> io::Result<Bytes> {
        let mut encoder = self.encoder(Some(body.len() as u64))?;
        encoder.writer().write_all(body)?;
        encoder.finish()
    }

    /// With the body's length, zstd sets up less for a short one.
    pub(super) fn encoder(self, length: Option<u64>) -> io::Result<Encoder> {
        Ok(match self {
            Self::Gzip => {
                let level = flate2::Compression::new(4);
                Encoder::Gzip(flate2::write::GzEncoder::new(Vec::new(), level).into())
            }
            Self::Brotli => Encoder::Brotli(
                brotli::CompressorWriter::new(Vec::new(), 4096, 3, WINDOW_BITS).into(),
            ),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 2)?;
                encoder.window_log(WINDOW_BITS)?;
                encoder.set_pledged_src_size(length)?;
                Encoder::Zstd(encoder.into())
            }
        })
    }
}

/// A coding's name, and its quality in thousandths.
fn offer(token: &[u8]) -> Option<(&str, u16)> {
    let text = str::from_utf8(token).ok()?;
    let Some((name, parameter)) = text.split_once(';') else { return Some((text, 1000)) };
    let quality = parameter.split_once('=').and_then(|(_, it)| it.trim().parse::<f32>().ok());
    Some((name.trim(), (quality.unwrap_or(0.0) * 1000.0) as u16))
}

impl Encoder {
    pub(super) fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }

    /// What it has put out, and nobody has taken yet.
    pub(super) fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        }
    }

    pub(super) fn finish(self) -> io::Result<Bytes> {
        let rest = match self {
            Self::Gzip(encoder) => encoder.finish()?,
            Self::Brotli(encoder) => encoder.into_inner(),
            Self::Zstd(encoder) => encoder.finish()?,
        };
        Ok(rest.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_coding_that_the_client_takes_is_chosen() {
        for (line, wanted) in [
            ("gzip, deflate, br, zstd", Some(Coding::Zstd)),
            ("GZip,BR", Some(Coding::Brotli)),
            ("br;q=0.5, gzip ; Q=0.8", Some(Coding::Gzip)),
            ("*, zstd;q=0", Some(Coding::Brotli)),
            ("gzip;q=0.5, identity", None),
            ("gzip, identity", Some(Coding::Gzip)),
            ("gzip;q=0", None),
            ("gzip;q=NaN, br;, deflate", None),
            ("", None),
        ] {
            let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, line.parse().unwrap())]);
            assert_eq!(Coding::wanted_by(&headers), wanted, "{line}");
        }
    }
}
