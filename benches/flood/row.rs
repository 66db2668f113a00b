//! The floods, and their sizes.

use std::time::Duration;

/// What every gateway allows an address.
pub(crate) const LIMIT_A_SECOND: u32 = 10;
pub(crate) const BURST: u32 = 20;

pub(crate) const KEPT_CONNECTIONS: u32 = 512;
pub(crate) const HANDSHAKES_A_SECOND: u32 = 3000;

pub(crate) const CROWD: u32 = 10_000;
/// Against the crowd, the upstream works on so many requests at once, each for so long.
pub(crate) const CAP: usize = 16;
pub(crate) const WORK: Duration = Duration::from_millis(50);
pub(crate) const CROWD_A_SECOND: u32 = 10 * CAP as u32 * 1000 / WORK.as_millis() as u32;

/// Every gateway's `max_connections` against the slow connections.
pub(crate) const SEATS: usize = 2000;
pub(crate) const SLOW_CONNECTIONS: u32 = 2200;
pub(crate) const SLOW_ADDRESSES: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Row {
    Refusals,
    Reconnects,
    Handshakes,
    Crowd,
    Slow,
}

impl Row {
    /// The name that chooses every row.
    pub(crate) const GROUP: &str = "rivals";
    pub(crate) const ALL: [Self; 5] =
        [Self::Refusals, Self::Reconnects, Self::Handshakes, Self::Crowd, Self::Slow];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Refusals => "refusals",
            Self::Reconnects => "reconnects",
            Self::Handshakes => "handshakes",
            Self::Crowd => "crowd",
            Self::Slow => "slow",
        }
    }

    pub(crate) fn title(self) -> String {
        match self {
            Self::Refusals => format!("One address, {KEPT_CONNECTIONS} kept-alive TLS connections"),
            Self::Reconnects => {
                format!(
                    "One address, {KEPT_CONNECTIONS} clients that connect over TLS for each request"
                )
            }
            Self::Handshakes => {
                format!("One address, {HANDSHAKES_A_SECOND} abandoned handshakes a second")
            }
            Self::Crowd => format!(
                "{CROWD} addresses, {CROWD_A_SECOND} plain requests a second, an upstream that \
                 takes {CAP} at once for {WORK:?} each"
            ),
            Self::Slow => format!(
                "{SLOW_CONNECTIONS} slow TLS connections from {SLOW_ADDRESSES} addresses, room for \
                 {SEATS}, and a new polite client for each request"
            ),
        }
    }

    /// The crowd's handshakes would fill the core, and hide what becomes of the upstream.
    pub(crate) fn uses_tls(self) -> bool {
        self != Self::Crowd
    }
}
