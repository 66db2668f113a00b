//! The kinds of traffic, and the ways to count each.

use std::fmt;

pub(super) const LEASE: u32 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pattern {
    HotKey,
    ManyKeys,
    /// On one key, whose allowance is gone.
    Flood,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Memory,
    Exact,
    Leased,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) pattern: Pattern,
    mode: Mode,
}

/// Each pattern starts with the row in memory that its others are compared with.
pub(super) const ROWS: [Row; 7] = [
    Row { pattern: Pattern::HotKey, mode: Mode::Memory },
    Row { pattern: Pattern::HotKey, mode: Mode::Exact },
    Row { pattern: Pattern::HotKey, mode: Mode::Leased },
    Row { pattern: Pattern::ManyKeys, mode: Mode::Memory },
    Row { pattern: Pattern::ManyKeys, mode: Mode::Exact },
    Row { pattern: Pattern::Flood, mode: Mode::Memory },
    Row { pattern: Pattern::Flood, mode: Mode::Exact },
];

impl Row {
    pub(super) fn is_shared(self) -> bool {
        self.mode != Mode::Memory
    }

    /// The limit and the route.
    pub(super) fn rules(self, upstream_port: u16) -> String {
        let rate = if self.pattern == Pattern::Flood { "1/day" } else { "1000000/s" };
        let lease = match self.mode {
            Mode::Leased => format!("lease = {LEASE}"),
            Mode::Memory | Mode::Exact => String::new(),
        };
        format!(
            r#"
[limits.per_key]
rate = "{rate}"
key = "query:k"
{lease}

[[routes]]
path = "/"
upstream = "http://127.0.0.1:{upstream_port}"
limits = ["per_key"]
"#
        )
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self.pattern {
            Pattern::HotKey => "One hot key",
            Pattern::ManyKeys => "Many keys",
            Pattern::Flood => "Refused flood",
        })?;
        match self.mode {
            Mode::Memory => write!(formatter, ", in memory"),
            Mode::Exact => write!(formatter, ", Redis, exact"),
            Mode::Leased => write!(formatter, ", Redis, `lease = {LEASE}`"),
        }
    }
}
