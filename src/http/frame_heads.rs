//! Finds the heads of HTTP/2 frames in a connection's bytes, however those are split.

use bytes::Buf;

pub(crate) struct FrameHead {
    pub(crate) length: usize,
    pub(crate) kind: u8,
    pub(crate) flags: u8,
}

#[derive(Default)]
pub(crate) struct FrameHeads {
    head: [u8; 9],
    head_read: usize,
    payload_left: usize,
}

impl FrameHeads {
    /// For bytes that begin with a preface of this length.
    pub(crate) fn after(preface: usize) -> Self {
        Self { payload_left: preface, ..Self::default() }
    }

    pub(crate) fn is_within_payload(&self) -> bool {
        self.payload_left > 0
    }

    /// Passes over bytes up to the next end of a head or of a payload. Gives the head if one ended.
    pub(crate) fn step(&mut self, bytes: &mut &[u8]) -> Option<FrameHead> {
        if self.is_within_payload() {
            let count = self.payload_left.min(bytes.len());
            bytes.advance(count);
            self.payload_left -= count;
            return None;
        }
        let count = (self.head.len() - self.head_read).min(bytes.len());
        bytes.copy_to_slice(&mut self.head[self.head_read..][..count]);
        self.head_read += count;
        if self.head_read < self.head.len() {
            return None;
        }
        let [high, middle, low, kind, flags, ..] = self.head;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        (self.head_read, self.payload_left) = (0, length);
        Some(FrameHead { length, kind, flags })
    }
}
