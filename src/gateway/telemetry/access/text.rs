//! Numbers, times and clients' text, written without the cost of `fmt`.

use std::cell::Cell;
use std::io::Write;

use jiff::Timestamp;

use crate::limit::{Nanos, SECOND};

/// A longer path is cut off here, and any other text of a client's sooner.
pub(super) const LONGEST_PATH: usize = 2048;
pub(super) const LONGEST_TEXT: usize = 512;

pub(super) fn cut(text: &[u8], most: usize) -> &[u8] {
    &text[..text.len().min(most)]
}

/// Whether the text can stand in double quotes as it is. Byte by byte, this was a quarter of the
/// cost of a line.
pub(super) fn is_plain(text: &[u8]) -> bool {
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().all(is_plain_word) && is_plain_word(last),
        None => text.iter().all(|byte| is_plain_byte(*byte)),
    }
}

/// Each term has a top bit set only if some byte is of the kind that it is named for.
fn is_plain_word(bytes: &[u8; 8]) -> bool {
    let (word, each) = (u64::from_ne_bytes(*bytes), |byte| u64::from_ne_bytes([byte; 8]));
    let (control, beyond) = (word.wrapping_sub(each(b' ')), word | word.wrapping_add(each(1)));
    let [quote, backslash] = [b'"', b'\\'].map(|byte| (word ^ each(byte)).wrapping_sub(each(1)));
    (control | beyond | quote | backslash) & each(0x80) == 0
}

pub(super) fn is_plain_byte(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) && byte != b'"' && byte != b'\\'
}

pub(super) fn number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(super) fn thousandths(out: &mut Vec<u8>, count: u64) {
    let digit = |unit: u64| b'0' + (count / unit % 10) as u8;
    out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
}

pub(super) fn milliseconds(out: &mut Vec<u8>, length: Nanos) {
    if length == 0 {
        return out.push(b'0');
    }
    number(out, length / 1_000_000);
    thousandths(out, length / 1000);
}

/// The text of one second, which is worked out once.
pub(super) struct Second<const N: usize>(Cell<(u64, [u8; N])>);

impl<const N: usize> Second<N> {
    pub(super) const fn new() -> Self {
        Self(Cell::new((u64::MAX, [0; N])))
    }

    /// `pattern` must give `N` bytes.
    pub(super) fn text(&self, time: Nanos, pattern: &str) -> [u8; N] {
        let (second, (known, mut text)) = (time / SECOND, self.0.get());
        if second != known {
            let time = Timestamp::from_second(second as i64).unwrap_or_default();
            write!(&mut text[..], "{}", time.strftime(pattern)).ok();
            self.0.set((second, text));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_at_any_place_is_judged_as_it_is_alone() {
        for (length, filler) in [(7, b'a'), (8, b' '), (11, b'~'), (16, b'#'), (19, b']')] {
            for (at, byte) in (0..length).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut text = vec![filler; length];
                text[at] = byte;
                assert_eq!(is_plain(&text), is_plain_byte(byte), "{text:?}");
            }
        }
    }
}
