//! Finds where a client's WebSocket and gRPC messages begin, without keeping any.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    WebSocket,
    /// Also that of gRPC-Web and of Connect's streams.
    Grpc,
    /// gRPC-Web in base64, which allows a client one message.
    Single,
}

impl Framing {
    /// Of a request's body.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let is = |start: &str| {
            let mut starts = headers
                .get_all(CONTENT_TYPE)
                .iter()
                .filter_map(|it| it.as_bytes().get(..start.len()));
            starts.any(|own| own.eq_ignore_ascii_case(start.as_bytes()))
        };
        if is("application/grpc-web-text") && headers.get_all(CONTENT_TYPE).iter().count() == 1 {
            Some(Self::Single)
        } else {
            (is("application/grpc") || is("application/connect+")).then_some(Self::Grpc)
        }
    }
}

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const CONTINUATION: u8 = 0;
const LONGEST_CONTROL: u64 = 125;

pub(crate) struct Messages {
    framing: Framing,
    header: [u8; 14],
    header_length: usize,
    payload_left: u64,
    /// A WebSocket message has more fragments to come.
    is_fragmented: bool,
    /// The payload that comes next is too long for the control frame that it claims to be.
    is_disguised: bool,
}

impl Messages {
    pub(crate) fn new(framing: Framing) -> Self {
        let (header, header_length, payload_left, is_fragmented, is_disguised) = Default::default();
        Self { framing, header, header_length, payload_left, is_fragmented, is_disguised }
    }

    /// Takes the start of `data`, and returns its length and the messages that begin in it: `most`
    /// or fewer. What comes before the first is taken by itself, so that it need not wait.
    pub(crate) fn take(&mut self, data: &[u8], most: u64) -> (usize, u64) {
        let (mut at, mut begun) = (0, 0);
        while let Some(&byte) = data.get(at) {
            if self.begins_message(byte) {
                if at > 0 && (begun == 0 || begun >= most) {
                    break;
                }
                (begun, self.is_disguised) = (begun + 1, false);
            }
            if self.payload_left > 0 {
                let length = self.payload_left.min((data.len() - at) as u64);
                self.payload_left -= length;
                at += length as usize;
            } else {
                self.add_to_header(byte);
                at += 1;
            }
        }
        (at, begun)
    }

    /// A frame that breaks the protocol counts too, so that it is never free.
    fn begins_message(&self, byte: u8) -> bool {
        if self.payload_left > 0 || self.header_length > 0 {
            return self.is_disguised;
        }
        let continues = opcode(byte) == CONTINUATION && self.is_fragmented;
        self.framing != Framing::WebSocket || !(is_control(byte) || continues)
    }

    fn add_to_header(&mut self, byte: u8) {
        self.header[self.header_length] = byte;
        self.header_length += 1;
        let Some(length) = payload_length(self.framing, &self.header[..self.header_length]) else {
            return;
        };
        (self.header_length, self.payload_left) = (0, length);
        match self.header[0] {
            _ if self.framing != Framing::WebSocket => {}
            first if is_control(first) => self.is_disguised = length > LONGEST_CONTROL,
            first => self.is_fragmented = first & FINAL == 0,
        }
    }
}

fn opcode(first: u8) -> u8 {
    first & 0x0f
}

/// Close, ping or pong.
fn is_control(first: u8) -> bool {
    (8..=10).contains(&opcode(first))
}

/// None until the header is whole.
fn payload_length(framing: Framing, header: &[u8]) -> Option<u64> {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    match framing {
        Framing::Single => Some(u64::MAX),
        Framing::Grpc => header.get(1..5).map(number),
        Framing::WebSocket => {
            let second = *header.get(1)?;
            let (short, mask_length) = (second & !MASKED, if second & MASKED == 0 { 0 } else { 4 });
            let long_length = match short {
                126 => 2,
                127 => 8,
                _ => 0,
            };
            let long = &header.get(2..2 + long_length + mask_length)?[..long_length];
            Some(if long.is_empty() { short.into() } else { number(long) })
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tools::testing::seeded;

    fn frame(first: u8, length: usize) -> Vec<u8> {
        let stated = match length {
            0..=125 => vec![MASKED | length as u8],
            126..=0xffff => [&[MASKED | 126][..], &(length as u16).to_be_bytes()].concat(),
            _ => [&[MASKED | 127][..], &(length as u64).to_be_bytes()].concat(),
        };
        // The payload looks like the starts of frames.
        [&[first][..], &stated, &[1, 2, 3, 4], &vec![0x81; length]].concat()
    }

    fn count(framing: Framing, data: &[u8], piece_length: usize, most: u64) -> u64 {
        let (mut messages, mut total) = (Messages::new(framing), 0);
        for mut piece in data.chunks(piece_length) {
            while !piece.is_empty() {
                let (length, begun) = messages.take(piece, most);
                assert!(length > 0 && begun <= most);
                (piece, total) = (&piece[length..], total + begun);
            }
        }
        total
    }

    #[test]
    fn fragments_are_one_message_and_control_frames_are_free() {
        for (frames, expected) in [
            (&[(0x81, 0), (0x82, 125), (0x81, 126), (0xc2, 70_000)][..], 4),
            (&[(0x01, 5), (0x89, 125), (0x00, 300), (0x8a, 0), (0x80, 0), (0x88, 2)], 1),
            // A stray continuation, a reserved opcode, and a ping that is too long for one.
            (&[(0x81, 1), (0x80, 1), (0x8b, 1), (0x89, 126)], 4),
        ] {
            let data: Vec<_> =
                frames.iter().flat_map(|(first, length)| frame(*first, *length)).collect();
            for (piece_length, most) in [(1, 1), (7, 2), (usize::MAX, 1), (usize::MAX, 9)] {
                assert_eq!(count(Framing::WebSocket, &data, piece_length, most), expected);
            }
        }
    }

    #[test]
    fn the_end_of_a_message_does_not_wait_with_the_next() {
        let data = [&[0, 0, 0, 0, 3, 7, 7, 7][..], &[0; 5], &[1, 0, 0, 0, 1, 7]].concat();
        let mut messages = Messages::new(Framing::Grpc);
        assert_eq!(messages.take(&data[..6], 9), (6, 1));
        assert_eq!(messages.take(&data[6..], 9), (2, 0));
        assert_eq!(messages.take(&data[8..], 9), (11, 2));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_bytes_count_the_same_however_they_are_split(data: Vec<u8>, piece_length in 1..9usize) {
            for framing in [Framing::WebSocket, Framing::Grpc, Framing::Single] {
                prop_assert_eq!(count(framing, &data, piece_length, 1), count(framing, &data, usize::MAX, 99));
            }
        }
    }
}
