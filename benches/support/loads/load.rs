//! The loads, and their sizes.

use serde::{Deserialize, Serialize};

use super::routes::Route;

/// What a gateway with default settings must stay under, whatever the load.
pub(crate) const MOST_MEGABYTES: f64 = 400.0;
pub(crate) const HUNG_A_SECOND: u32 = 5000;
pub(super) const STREAMS: usize = 256;
pub(super) const FIELD_CONNECTIONS: u32 = 40;
pub(super) const BODY_CONNECTIONS: u32 = 300;
pub(super) const HEAD_CONNECTIONS: u32 = 7500;
pub(super) const UNREAD_STREAMS: u32 = 11;
pub(super) const FEW_STREAMS: u32 = 3;
pub(super) const CANCELS: u32 = 21;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Load {
    /// Makes lines due in the main log.
    Failures,
    /// Makes lines due in the access log.
    Requests,
    Fields(usize),
    Bodies {
        route: Route,
        is_proxied: bool,
    },
    Heads,
    Sigmas,
    Tokens,
    Chunks,
    HungHttp1,
    HungHttp2(Route),
    SmallFrames,
    Cancels,
}

impl Load {
    pub(crate) const ALL: [(&str, Self); 17] = [
        ("full-stderr", Self::Failures),
        ("full-log", Self::Requests),
        ("fields-1900", Self::Fields(1900)),
        ("fields-250", Self::Fields(250)),
        ("bodies-json", Self::Bodies { route: Route::Json, is_proxied: false }),
        ("bodies-queue", Self::Bodies { route: Route::Queue, is_proxied: false }),
        ("proxied-json", Self::Bodies { route: Route::Json, is_proxied: true }),
        ("proxied-queue", Self::Bodies { route: Route::Queue, is_proxied: true }),
        ("heads", Self::Heads),
        ("sigmas", Self::Sigmas),
        ("tokens", Self::Tokens),
        ("chunks", Self::Chunks),
        ("hung-http1", Self::HungHttp1),
        ("hung-http2", Self::HungHttp2(Route::Hung)),
        ("hung-h2c", Self::HungHttp2(Route::HungH2c)),
        ("small-frames", Self::SmallFrames),
        ("cancels", Self::Cancels),
    ];

    pub(crate) fn route(self) -> Route {
        match self {
            Self::Requests | Self::Fields(_) | Self::Heads | Self::Tokens | Self::Cancels => {
                Route::Plain
            }
            Self::Bodies { route, .. } | Self::HungHttp2(route) => route,
            Self::Failures => Route::Down,
            Self::Sigmas => Route::Login,
            Self::Chunks => Route::Upload,
            Self::HungHttp1 => Route::Hung,
            Self::SmallFrames => Route::Trickle,
        }
    }

    /// The second byte of its addresses, so that no two loads share a client.
    pub(super) fn group(self) -> u8 {
        110 + Self::ALL.iter().take_while(|(_, load)| *load != self).count() as u8
    }
}
