//! What a limit counts.

use std::ops::{Index, IndexMut};

use super::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Unit {
    #[default]
    Requests,
    LlmTokens,
    Bytes,
    Messages,
}

impl Unit {
    /// Those that are found in bodies.
    pub(crate) const METERED: [Self; 3] = [Self::LlmTokens, Self::Bytes, Self::Messages];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::LlmTokens => "llm_tokens",
            Self::Bytes => "bytes",
            Self::Messages => "messages",
        }
    }

    /// Whether a body waits for such units as it flows. If not, its request is refused for them.
    pub(crate) fn is_paced_by(self, kind: Kind) -> bool {
        self == Self::Messages || (self == Self::Bytes && kind.is_bucket())
    }
}

/// So many of each unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Units([u64; 4]);

impl Index<Unit> for Units {
    type Output = u64;

    fn index(&self, unit: Unit) -> &u64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Units {
    fn index_mut(&mut self, unit: Unit) -> &mut u64 {
        &mut self.0[unit as usize]
    }
}
