//! Every way in which the gateway turns a client away.

use std::io;

use crate::gateway::shield::Action;

macro_rules! causes {
    ($($variant:ident = $name:literal, $why:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Cause {
            $($variant,)*
        }

        impl Cause {
            pub(crate) const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// As the API, the metrics and other gateways' reports have it.
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// It follows the word "refused".
            pub(crate) fn why(self) -> &'static str {
                match self {
                    $(Self::$variant => $why,)*
                }
            }
        }
    };
}

causes! {
    Limit = "limit", "by a limit";
    Banned = "banned", "for a banned address";
    Forbidden = "forbidden", "by `deny_ips`, `allow_ips` or a closed route";
    ClientCert = "client_cert", "for a missing or refused client certificate";
    MissingKey = "missing_key", "for a missing key";
    AuthRefused = "auth_refused", "by an auth service";
    BadKeys = "bad_keys", "for too many wrong keys";
    AuthBusy = "auth_busy", "to spare an auth service";
    AuthUnavailable = "auth_unavailable", "because an auth service fails";
    StoreUnavailable = "store_unavailable", "because Redis is away";
    Shed = "shed", "because an upstream is full";
    UpstreamPaused = "upstream_paused", "for a pause that an upstream asked for";
    UpstreamShare = "upstream_share", "because an upstream has its whole share in progress";
    MaxWaiting = "max_waiting", "at `max_waiting`";
    BufferShare = "buffer_share", "over a client's share of `max_buffered`";
    MaxConnections = "max_connections", "at `max_connections`";
    ConnectionsPerIp = "connections_per_ip", "over `connections_per_ip`";
    ConnectionRate = "connection_rate", "over `connection_rate`";
    HandshakePaced = "paced_handshake", "for abandoning TLS handshakes";
    BodyTooLarge = "body_too_large", "for too large a body";
    Invalid = "invalid", "as invalid";
    NoRoute = "no_route", "for lack of a route";
}

impl Cause {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|cause| cause.name() == name)
    }

    /// Whether it is a fault or a lack of room here, and not the client's doing.
    pub(crate) fn is_overload(self) -> bool {
        use Cause::*;
        matches!(
            self,
            AuthBusy
                | AuthUnavailable
                | StoreUnavailable
                | Shed
                | UpstreamPaused
                | UpstreamShare
                | MaxWaiting
                | MaxConnections
        )
    }

    pub(crate) fn of_action(action: Action) -> Option<Self> {
        Some(match action {
            Action::Banned => Self::Banned,
            Action::ConnectionsPerIp => Self::ConnectionsPerIp,
            Action::ConnectionRate => Self::ConnectionRate,
            Action::HandshakePaced => Self::HandshakePaced,
            Action::MaxConnections => Self::MaxConnections,
            Action::BufferShare => Self::BufferShare,
            Action::PacedRefusal | Action::Rested | Action::Evicted | Action::BufferEvicted => {
                return None;
            }
        })
    }

    /// Any other failure of a handshake is the client's or the network's.
    pub(crate) fn of_handshake(error: &io::Error) -> Option<Self> {
        use rustls::Error::{
            InvalidCertRevocationList, InvalidCertificate, NoCertificatesPresented,
        };
        let error = error.get_ref()?.downcast_ref()?;
        matches!(
            error,
            InvalidCertificate(_) | InvalidCertRevocationList(_) | NoCertificatesPresented
        )
        .then_some(Self::ClientCert)
    }
}
