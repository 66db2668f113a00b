//! The floods that can be rehearsed.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scenario {
    /// One address sends requests over many connections
    #[value(alias = "noisy")]
    NoisyAddress,
    /// Many addresses send one request each
    Botnet,
    /// One address makes up a new API key for each request
    #[value(alias = "keys")]
    RotatingKeys,
    /// One address guesses at many accounts, and many addresses at one
    #[value(alias = "login")]
    LoginGuessing,
    /// A few addresses take every connection and never finish a request
    #[value(alias = "slow")]
    SlowConnections,
    /// One address starts TLS handshakes and drops them
    #[value(alias = "handshakes")]
    AbandonedHandshakes,
}

impl Scenario {
    pub(super) const ALL: [Self; 6] = [
        Self::NoisyAddress,
        Self::Botnet,
        Self::RotatingKeys,
        Self::LoginGuessing,
        Self::SlowConnections,
        Self::AbandonedHandshakes,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NoisyAddress => "noisy-address",
            Self::Botnet => "botnet",
            Self::RotatingKeys => "rotating-keys",
            Self::LoginGuessing => "login-guessing",
            Self::SlowConnections => "slow-connections",
            Self::AbandonedHandshakes => "abandoned-handshakes",
        }
    }

    /// The others attack the gateway itself, and never get as far as a request.
    pub(super) fn sends_requests(self) -> bool {
        !matches!(self, Self::SlowConnections | Self::AbandonedHandshakes)
    }
}
