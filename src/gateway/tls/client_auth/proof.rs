//! What a handshake proved, and whether that still holds. A connection can outlive its certificate,
//! and the rules that it was opened under.

use std::cell::Cell;
use std::io;

use rustls::pki_types::{CertificateDer, UnixTime};

use super::ClientTrust;
use crate::policy::ClientCert;

/// In seconds. A connection is wound up this long ahead, so that no request has to be refused.
const NOTICE: u64 = 60;

pub(crate) enum Proof {
    NotAsked,
    NoneSent,
    Verified(Box<Verified>),
}

pub(crate) struct Verified {
    chain: Vec<CertificateDer<'static>>,
    /// None once it has failed.
    latest: Cell<Option<Check>>,
}

#[derive(Clone, Copy)]
struct Check {
    trust: [u8; 32],
    /// Both in Unix seconds.
    notice_at: u64,
    until: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Validity {
    Holds,
    /// The request is served, but the next should come on a new connection.
    Ending,
    Void,
}

impl Check {
    fn new(trust: &ClientTrust, now: UnixTime, until: u64) -> Self {
        // A connection that is opened within the notice is kept, or each would carry one request.
        let notice_at = Some(until.saturating_sub(NOTICE)).filter(|at| *at > now.as_secs());
        Self { trust: trust.digest, notice_at: notice_at.unwrap_or(until), until }
    }
}

impl Proof {
    /// Verifies what a handshake ended with, since rustls does not do so for a resumed session.
    pub(in crate::gateway::tls) fn new(
        trust: Option<&ClientTrust>,
        chain: Option<&[CertificateDer<'static>]>,
    ) -> io::Result<(Self, Option<Box<ClientCert>>)> {
        let Some(trust) = trust else { return Ok((Self::NotAsked, None)) };
        let Some(chain) = chain else { return Ok((Self::NoneSent, None)) };
        let (chain, now) =
            (&chain[..chain.len().min(1 + usize::from(trust.settings.depth))], UnixTime::now());
        let (cert, until) = trust.identify(chain, now).ok_or(io::ErrorKind::PermissionDenied)?;
        let latest = Cell::new(Some(Check::new(trust, now, until)));
        Ok((Self::Verified(Box::new(Verified { chain: chain.into(), latest })), Some(cert.into())))
    }

    /// Under the listener's rules of now. `cert` is what the handshake gave the connection.
    pub(in crate::gateway::tls) fn validity(
        &self,
        trust: Option<&ClientTrust>,
        cert: Option<&ClientCert>,
    ) -> Validity {
        match (self, trust) {
            (Self::Verified(verified), Some(trust)) => verified.validity(trust, cert),
            (Self::Verified(_), None) => Validity::Void,
            (_, Some(trust)) if trust.settings.is_required => Validity::Void,
            (Self::NotAsked, Some(_)) => Validity::Ending,
            (Self::NoneSent, _) | (Self::NotAsked, None) => Validity::Holds,
        }
    }
}

impl Verified {
    fn validity(&self, trust: &ClientTrust, cert: Option<&ClientCert>) -> Validity {
        let (now, Some(latest)) = (UnixTime::now(), self.latest.get()) else {
            return Validity::Void;
        };
        if latest.trust == trust.digest && now.as_secs() < latest.until {
            return if now.as_secs() < latest.notice_at {
                Validity::Holds
            } else {
                Validity::Ending
            };
        }
        let found = trust.identify(&self.chain, now).zip(cert);
        // Its requests go on with the old facts, so none of those may have ceased to be true.
        let found = found.filter(|((new, _), old)| {
            let is_kept = |file| new.authorities.iter().flatten().any(|it| it == file);
            new.name == old.name && old.authorities.iter().flatten().all(is_kept)
        });
        self.latest.set(found.as_ref().map(|((_, until), _)| Check::new(trust, now, *until)));
        match found {
            Some(((new, _), old)) if new == *old => Validity::Holds,
            Some(_) => Validity::Ending,
            None => Validity::Void,
        }
    }
}
