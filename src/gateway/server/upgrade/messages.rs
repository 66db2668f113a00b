//! What the two processes of an upgrade say. They are of different releases, so a change to any
//! type within these needs a new [`VERSION`]. Tests hold their encoding still.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::ListenAddress;
use crate::gateway::admission::Leases;
use crate::gateway::store::bans::Ban;
use crate::limit::{Call, InProgress, Nanos};

/// Set for the new process, to the version that the old one speaks.
pub(super) const VARIABLE: &str = "SLUICEGATE_UPGRADE";
pub(super) const VERSION: &str = "1";

/// A descriptor follows for each listener, then one for each of these that there is: the admin
/// listener, the command socket and the state file's lock. The last is the line to the first process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) now: Nanos,
    pub(crate) listeners: Vec<OfferedListener>,
    /// As the file has it.
    pub(crate) admin: Option<SocketAddr>,
    pub(crate) has_command_socket: bool,
    pub(crate) state_file: Option<OfferedStateFile>,
    /// Each limit's identity and seed.
    pub(crate) seeds: Vec<(String, [u8; 16])>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OfferedListener {
    /// As the file has it.
    pub(crate) configured: ListenAddress,
    /// The device and inode of a socket's file that the gateway made.
    pub(crate) file: Option<(u64, u64)>,
    pub(crate) is_from_systemd: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OfferedStateFile {
    pub(crate) path: PathBuf,
    pub(crate) has_lock: bool,
}

/// From the new process.
#[derive(Serialize, Deserialize)]
pub(super) enum Progress {
    Failed(String),
    /// `limits` are the identities of those that it takes over. Their order numbers them.
    Ready {
        release: String,
        limits: Vec<String>,
    },
    Loaded,
}

/// It follows the bytes of a state file, and has what that lacks.
#[derive(Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) in_progress: Vec<InProgress>,
    pub(super) leases: Leases,
    pub(super) offenders: Vec<(String, Ban)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Commit {
    /// Those that the old process has put off.
    pub(super) requests: Vec<Request>,
}

/// What a signal asks for. The first process passes each on as this one byte.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Request {
    Reload = 0,
    Reopen = 1,
    Upgrade = 2,
    Stop = 3,
}

/// A limit's number, and a call on it.
pub(super) type LimitCall = (usize, Call);

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    /// `spelled` has the fields as version 1 lays them out.
    #[track_caller]
    fn assert_reads<T: Serialize + DeserializeOwned>(spelled: impl Serialize) -> T {
        let bytes = postcard::to_stdvec(&spelled).unwrap();
        let message: T = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(postcard::to_stdvec(&message).unwrap(), bytes);
        message
    }

    #[test]
    fn the_messages_of_version_1_read_the_same() {
        assert_eq!(VERSION, "1");
        let address = (0u8, [127u8, 0, 0, 1], 8080u16);
        let listeners =
            (2u8, (0u8, address, None::<()>, true), (1u8, "a", Some((3u64, 4u64)), false));
        let seeds = vec![("limit", [7u8; 16])];
        let offer: Offer =
            assert_reads((5u64, listeners, Some(address), true, Some(("state", false)), seeds));
        assert!(offer.has_command_socket && offer.listeners[0].is_from_systemd);
        assert_eq!(offer.listeners[1].configured.to_string(), "unix:a");

        assert!(matches!(assert_reads((0u8, "why")), Progress::Failed(_)));
        assert!(matches!(assert_reads((1u8, "0.1.0", vec!["limit"])), Progress::Ready { .. }));
        assert!(matches!(assert_reads(2u8), Progress::Loaded));
        let commit: Commit = assert_reads(vec![0u8, 1, 2, 3]);
        assert!(commit.requests.iter().map(|request| *request as u8).eq(0..4));

        let in_progress =
            (vec![(1u64, 2u32)], vec![(1u64, 2u64, 3u64)], vec![(1u64, [2u64, 3, 4])]);
        let lease = (1u64, [2u64, 3, 4, 5, 6, 7, 8]);
        let offender = ("limit~1", [1u64, 2, 3], Some("who"), Some(4u64));
        assert_reads::<Counts>((vec![in_progress], vec![lease], vec![offender]));
    }
}
