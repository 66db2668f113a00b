//! The order of a request's checks. Serving, `explain`, `replay` and `drill` all go through it.

use std::borrow::Cow;

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::{BodyNeed, Rejection, Target};
use crate::http::MAX_KEPT;
use crate::limit::Claims;

/// How much of a body a limit reads, on a route with no `max_body`.
const MAX_READ: u64 = 16 * 1024 * 1024;

/// The steps of a decision that may wait: for the client, a queue, Redis or another service.
pub(crate) trait Checks<'p> {
    type Refusal: From<Rejection>;

    fn cap_body(&mut self, most: u64) -> Result<(), Self::Refusal>;
    /// How much of the body is to be read first, whatever the limits need.
    fn body_wanted(&self) -> BodyNeed;
    /// Reads the body until it ends or `most` bytes are in.
    async fn read_body(&mut self, most: u64) -> Result<(), Self::Refusal>;
    /// What has been read of it.
    fn body(&self) -> &[u8];
    /// Settles its route's `auth` if that needs no call, and says whether it has.
    fn recall_approval(&mut self) -> bool;
    /// Finds out who the request is.
    async fn identify(&mut self) -> Result<(), Self::Refusal>;
    /// Whether the limit with this id is asked at all.
    fn asks(&self, limit: usize) -> bool;
    /// Holds room in these limits. After the last call, the request is charged in all or in none.
    async fn acquire(&mut self, claims: Claims<'p>, is_last: bool) -> Result<(), Self::Refusal>;
}

pub(crate) enum Verdict<'t> {
    /// A browser's question about a later request. It costs nothing.
    Preflight,
    /// With the path and query that an upstream would get.
    Admitted(Cow<'t, str>),
}

impl<'p> Target<'p, '_> {
    pub(crate) async fn decide<C: Checks<'p>>(
        &self,
        checks: &mut C,
    ) -> Result<Verdict<'_>, C::Refusal> {
        self.check_address()?;
        if self.is_preflight {
            return Ok(Verdict::Preflight);
        }
        // After the preflight, which browsers send without a certificate.
        self.routes().try_for_each(|route| route.check_client_cert(self.request.peer))?;
        checks.cap_body(self.route.max_body.unwrap_or(u64::MAX))?;
        let awaits_auth = self.has_auth() && !checks.recall_approval();
        let mut path = self.upstream_target()?;

        let mut held = SmallVec::<[_; 2]>::new();
        if awaits_auth
            || self.has_late_limits()
            || checks.body_wanted() > BodyNeed::None
            || self.may_name_method()
        {
            // Before anything that costs: tokens, lookups, bodies.
            let claims = self.claims(&[], |id| checks.asks(id) && self.is_early(id))?;
            held.extend(claims.iter().map(|claim| (claim.id, claim.key, claim.cost)));
            checks.acquire(claims, false).await?;
            checks.identify().await?;
            if awaits_auth {
                // A rewrite may name the consumer.
                path = self.upstream_target()?;
            }
            let most = self.bytes_to_read(checks)?;
            checks.read_body(most).await?;
            self.read_prompt(checks.body(), &path)?;
        }
        let mut claims = self.claims(checks.body(), |id| checks.asks(id))?;
        // A method named in the body can raise a cost, and then only the rest is added.
        claims.retain_mut(|claim| {
            let same = held.iter().find(|(id, key, _)| (*id, *key) == (claim.id, claim.key));
            claim.cost = claim.cost.saturating_sub(same.map_or(0, |(.., cost)| *cost));
            same.is_none() || claim.cost > 0
        });
        checks.acquire(claims, true).await?;
        Ok(Verdict::Admitted(path))
    }

    fn bytes_to_read<C: Checks<'p>>(&self, checks: &mut C) -> Result<u64, C::Refusal> {
        let cap = self.route.max_body.unwrap_or(MAX_READ);
        Ok(match self.body_need().max(checks.body_wanted()) {
            BodyNeed::None => 0,
            BodyNeed::Start => MAX_KEPT as u64,
            BodyNeed::UpToCap => cap.min(MAX_READ),
            BodyNeed::Whole => checks.cap_body(cap).map(|()| u64::MAX)?,
        })
    }

    /// A slow client must not hold room in a limit that it shares with the others.
    /// And a cost that the response states must replace one claim, which a form may yet raise.
    fn is_early(&self, id: usize) -> bool {
        let limit = &self.policy.limits[id];
        let may_split = limit.cost_header.is_some() && self.may_name_method();
        let awaits_auth = self.has_auth() && limit.needs_identity();
        !self.policy.is_late[id] && !awaits_auth && !limit.key.is_aggregate() && !may_split
    }

    /// Decides on a request whose body is at hand, short of asking its limits for room.
    pub(crate) fn decide_offline(
        &self,
        body: &[u8],
        asks: impl Fn(usize) -> bool,
    ) -> Result<(Verdict<'_>, Claims<'p>), Rejection> {
        let mut offline = Offline { sent: body, read: &[], asks, claims: Claims::new() };
        // None of its steps waits.
        let verdict = self.decide(&mut offline).now_or_never().ok_or(Rejection::NoRoute)??;
        Ok((verdict, offline.claims))
    }

    /// What such a request would be charged.
    pub(crate) fn all_claims(&self, body: &[u8]) -> Result<Claims<'p>, Rejection> {
        Ok(self.decide_offline(body, |_| true)?.1)
    }
}

struct Offline<'b, 'p, A> {
    sent: &'b [u8],
    read: &'b [u8],
    asks: A,
    claims: Claims<'p>,
}

impl<'p, A: Fn(usize) -> bool> Checks<'p> for Offline<'_, 'p, A> {
    type Refusal = Rejection;

    fn cap_body(&mut self, most: u64) -> Result<(), Rejection> {
        if self.sent.len() as u64 > most { Err(Rejection::BodyTooLarge) } else { Ok(()) }
    }

    fn body_wanted(&self) -> BodyNeed {
        BodyNeed::None
    }

    async fn read_body(&mut self, most: u64) -> Result<(), Rejection> {
        self.read = &self.sent[..most.min(self.sent.len() as u64) as usize];
        Ok(())
    }

    fn body(&self) -> &[u8] {
        self.read
    }

    /// No service is asked, and each is taken to admit the request.
    fn recall_approval(&mut self) -> bool {
        true
    }

    async fn identify(&mut self) -> Result<(), Rejection> {
        Ok(())
    }

    fn asks(&self, limit: usize) -> bool {
        (self.asks)(limit)
    }

    async fn acquire(&mut self, claims: Claims<'p>, _: bool) -> Result<(), Rejection> {
        self.claims.extend(claims);
        Ok(())
    }
}
