//! Reads a model's response on its way to the client, for the tokens that it has used.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http_body::{Body, Frame};

use crate::gateway::upstream::{Failure, UpstreamBody};
use crate::http::Buffered;
use crate::http::response::Fields;
use crate::policy::llm::{Event, UsageReader};

/// An event that is longer than this is no statement of usage, and is not held back.
const MAX_HELD: usize = 16 * 1024;
/// A decoder's window, buffer and tables.
const DECODER_BYTES: usize = 80 * 1024;

pub(super) struct TokenReader {
    pub(super) usage: UsageReader,
    /// Sound and pictures state no usage, and are no text to estimate it by.
    is_media: bool,
    /// The client did not ask for the event that states the usage, and may not expect it.
    hides_usage: bool,
    /// The start of an event that may turn out to be that one.
    held: Vec<u8>,
    is_event_begun: bool,
    gzip: Option<Box<Gzip>>,
    /// What follows the data, while the last of that is given out.
    ending: Option<Option<Frame<Bytes>>>,
    pub(super) has_ended: bool,
    pub(super) is_broken: bool,
    buffered: Buffered,
}

/// The upstream is asked not to compress. If it does, the client gets what was read.
struct Gzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    input: Bytes,
    _buffered: Buffered,
}

impl TokenReader {
    pub(super) fn new(fields: &mut Fields, added_usage: bool, buffered: Buffered) -> Self {
        let media_type = fields.get("content-type").unwrap_or_default().to_ascii_lowercase();
        let is_media = ["audio/", "image/", "video/"].iter().any(|it| media_type.starts_with(it));
        let is_event_stream = media_type.starts_with("text/event-stream")
            || (added_usage && !media_type.contains("json"));
        let encoding = fields.get("content-encoding").unwrap_or("identity");
        let (is_gzip, is_plain) =
            (encoding.eq_ignore_ascii_case("gzip"), encoding.eq_ignore_ascii_case("identity"));
        let gzip = is_gzip.then(|| {
            fields.remove(&["content-encoding"]);
            let (decoder, _buffered) =
                (MultiGzDecoder::new(Vec::new()), buffered.another(DECODER_BYTES));
            Box::new(Gzip { decoder, input: Bytes::new(), _buffered })
        });
        let reader = Self {
            usage: UsageReader::new(is_event_stream),
            hides_usage: added_usage && is_event_stream && !is_media && (is_gzip || is_plain),
            held: Vec::new(),
            is_media,
            is_event_begun: false,
            gzip,
            ending: None,
            has_ended: false,
            is_broken: false,
            buffered,
        };
        if reader.changes_body() {
            fields.unstate_length();
        }
        reader
    }

    pub(super) fn is_over(&self) -> bool {
        self.has_ended || self.usage.is_over()
    }

    pub(super) fn changes_body(&self) -> bool {
        self.hides_usage || self.gzip.is_some()
    }

    pub(super) fn poll_frame(
        &mut self,
        body: &mut UpstreamBody,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        while self.ending.is_none() {
            let data = match ready!(self.poll_plain(body, context)) {
                Ok(Some(frame)) if frame.is_data() => {
                    self.read(frame.into_data().unwrap_or_default())
                }
                Ok(ending) => {
                    (self.ending, self.has_ended) = (Some(ending), true);
                    std::mem::take(&mut self.held).into()
                }
                Err(failure) => {
                    self.is_broken = !matches!(failure, Failure::RequestBody(_));
                    return Poll::Ready(Some(Err(failure)));
                }
            };
            // A body of a stated length is not polled again.
            self.has_ended |= body.is_end_stream() && !self.changes_body();
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(self.ending.take().flatten().map(Ok))
    }

    fn poll_plain(
        &mut self,
        body: &mut UpstreamBody,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        let mut poll_body = || Pin::new(&mut *body).poll_frame(context).map(Option::transpose);
        let Some(gzip) = &mut self.gzip else { return poll_body() };
        let malformed = |_| Failure::Broken("its gzip is malformed".into());
        if gzip.input.is_empty() {
            match ready!(poll_body())? {
                Some(frame) if frame.is_data() => {
                    gzip.input = frame.into_data().unwrap_or_default()
                }
                ending => {
                    return Poll::Ready(
                        gzip.decoder.try_finish().map(|()| ending).map_err(malformed),
                    );
                }
            }
        }
        Poll::Ready(gzip.next_piece().map(|piece| Some(Frame::data(piece))).map_err(malformed))
    }

    /// Returns what the client gets now.
    pub(super) fn read(&mut self, data: Bytes) -> Bytes {
        let (mut rest, mut out) = (&data[..], std::mem::take(&mut self.held));
        let mut event_start = 0;
        while !rest.is_empty() && !self.is_media {
            let (length, event) = self.usage.read(rest);
            let piece = rest.split_off(..length).unwrap_or_default();
            if !self.hides_usage {
                continue;
            }
            out.extend_from_slice(piece);
            if event == Event::OnlyUsage && !self.is_event_begun {
                out.truncate(event_start);
            }
            self.is_event_begun = event == Event::Unfinished
                && (self.is_event_begun || out.len() - event_start > MAX_HELD);
            if event != Event::Unfinished || self.is_event_begun {
                event_start = out.len();
            }
        }
        if !self.hides_usage {
            return data;
        }
        self.held = out.split_off(event_start);
        self.buffered.set(self.held.capacity());
        out.into()
    }
}

impl Gzip {
    /// One write fills the decoder's buffer at most, so no input unpacks to much at a time.
    fn next_piece(&mut self) -> io::Result<Bytes> {
        let taken = self.decoder.write(&self.input)?;
        if taken == 0 && !self.input.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.input.advance(taken);
        self.decoder.flush()?;
        Ok(std::mem::take(self.decoder.get_mut()).into())
    }
}
