//! The `traceparent` header of W3C Trace Context.

use std::ops::Range;

use http::{HeaderMap, HeaderName};

pub(super) static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub(super) static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

const SAMPLED: u8 = 1;
/// The only other flag that has a meaning: the trace's id is random.
const RANDOM: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TraceParent {
    pub(super) trace_id: [u8; 16],
    pub(super) span_id: [u8; 8],
    pub(super) flags: u8,
}

impl TraceParent {
    pub(super) const LENGTH: usize = 55;
    pub(super) const TRACE_ID: Range<usize> = 3..35;
    const SPAN_ID: Range<usize> = 36..52;
    const FLAGS: Range<usize> = 53..55;

    /// None unless there is exactly one, and it is valid.
    pub(super) fn of(headers: &HeaderMap) -> Option<Self> {
        let mut lines = headers.get_all(&TRACEPARENT).into_iter();
        Self::parse(lines.next().filter(|_| lines.next().is_none())?.as_bytes())
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let (known, rest) = text.split_at_checked(Self::LENGTH)?;
        let (mut version, mut flags, mut trace_id, mut span_id) = ([0], [0], [0; 16], [0; 8]);
        let mut parts = known.split(|byte| *byte == b'-');
        for field in [&mut version[..], &mut trace_id, &mut span_id, &mut flags] {
            let part = parts.next().filter(|part| !part.iter().any(u8::is_ascii_uppercase))?;
            hex::decode_to_slice(part, field).ok()?;
        }
        // A later version may add fields.
        let ends_well = rest.is_empty() || (version != [0] && rest.starts_with(b"-"));
        let is_valid = ends_well && version != [0xff] && trace_id != [0; 16] && span_id != [0; 8];
        is_valid.then_some(Self { trace_id, span_id, flags: flags[0] & (SAMPLED | RANDOM) })
    }

    pub(super) fn root() -> Self {
        Self { trace_id: fastrand::u128(..).max(1).to_le_bytes(), span_id: [0; 8], flags: 0 }
            .child()
    }

    pub(super) fn child(self) -> Self {
        Self { span_id: fastrand::u64(..).max(1).to_le_bytes(), ..self }
    }

    pub(super) fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    pub(super) fn sampled(self, is_sampled: bool) -> Self {
        Self { flags: self.flags & !SAMPLED | u8::from(is_sampled), ..self }
    }

    pub(super) fn header(self) -> [u8; Self::LENGTH] {
        let mut text = [b'-'; Self::LENGTH];
        text[..2].copy_from_slice(b"00");
        hex::encode_to_slice(self.trace_id, &mut text[Self::TRACE_ID]).ok();
        hex::encode_to_slice(self.span_id, &mut text[Self::SPAN_ID]).ok();
        hex::encode_to_slice([self.flags], &mut text[Self::FLAGS]).ok();
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a1-01";

    #[test]
    fn a_header_is_read_as_the_specification_says() {
        let written =
            |text: &str| TraceParent::parse(text.as_bytes()).map(|it| it.header().to_vec());
        let later = format!("07{}f1-more", &VALID[2..53]);
        assert_eq!([written(VALID), written(&later)], [Some(VALID.into()), Some(VALID.into())]);
        for invalid in [
            VALID[1..].into(),
            format!("{VALID}-more"),
            later.replace("-more", "more"),
            VALID.to_uppercase(),
            VALID.replacen("00", "ff", 1),
            VALID.replace("a1", "00"),
            VALID.replace("0123456789abcdef", "0000000000000000"),
            VALID.replace("f-0", "-f0"),
        ] {
            assert_eq!(written(&invalid), None, "{invalid}");
        }
    }
}
