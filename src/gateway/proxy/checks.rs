//! The steps of a decision for a request that is really being served.

use std::rc::Rc;
use std::sync::Arc;

use super::context::Inputs;
use super::reason::Reason;
use super::refusal::Refusal;
use super::{auth, fairness};
use crate::gateway::admission::{Permit, WaitOptions};
use crate::gateway::upstream::{Upstream, UpstreamLimiter};
use crate::http::RequestBody;
use crate::limit::Claims;
use crate::policy::{BodyNeed, Checks, Target};

pub(super) struct LiveChecks<'c, 'a> {
    pub(super) inputs: &'a Inputs,
    pub(super) target: &'c Target<'a, 'a>,
    pub(super) permit: &'c mut Permit<'a>,
    pub(super) body: &'c mut RequestBody,
}

impl<'a> Checks<'a> for LiveChecks<'_, 'a> {
    type Refusal = Refusal;

    fn cap_body(&mut self, most: u64) -> Result<(), Refusal> {
        Ok(self.body.limit_to(most)?)
    }

    /// A slow client should not hold a scarce slot while it sends what could be in hand already.
    fn body_wanted(&self) -> BodyNeed {
        let upstream = self.inputs.state.snapshot.upstream_of(self.target);
        let is_capped =
            || upstream.and_then(|it| it.limiter.as_ref()).is_some_and(|it| it.is_capped());
        if self.body.is_small() && is_capped() { BodyNeed::Start } else { BodyNeed::None }
    }

    async fn read_body(&mut self, most: u64) -> Result<(), Refusal> {
        if most > 0 && !self.body.is_empty() {
            Box::pin(self.body.read_ahead(most)).await?;
        }
        Ok(())
    }

    fn body(&self) -> &[u8] {
        self.body.kept()
    }

    fn recall_approval(&mut self) -> bool {
        auth::recall(self.target, self.inputs)
    }

    async fn identify(&mut self) -> Result<(), Refusal> {
        if self.target.has_auth() && self.target.request.approval().is_none() {
            Box::pin(auth::check(self.target, self.inputs)).await?;
        }
        // Credentials that contradict each other are left to the limit that needs them.
        if self.target.needs_identity() && self.target.request.approved_consumer().is_none() {
            self.target.request.identity().ok();
        }
        Ok(())
    }

    fn asks(&self, _: usize) -> bool {
        true
    }

    async fn acquire(&mut self, mut claims: Claims<'a>, is_last: bool) -> Result<(), Refusal> {
        let (Inputs { downstream, state, .. }, target) = (self.inputs, self.target);
        if claims.iter().any(|claim| target.mark_for(claim).is_some()) {
            Box::pin(self.spare_known_client(&mut claims)).await;
        }
        let (snapshot, departure) = (&state.snapshot, || downstream.departure());
        let (options, upstream) =
            (snapshot.wait_options(target, downstream.is_http2), snapshot.upstream_of(target));
        match upstream.and_then(|upstream| Some((upstream, upstream.limiter.as_ref()?))) {
            _ if !is_last => Box::pin(self.permit.hold(claims, options, departure)).await?,
            Some((upstream, limiter)) if limiter.is_capped() => {
                Box::pin(self.take_turn(claims, options, upstream, limiter)).await?;
            }
            uncapped => {
                self.permit.admit(claims, options, departure).await?;
                self.permit.upstream =
                    uncapped.zip(self.permit.now()).map(|((_, limiter), now)| {
                        let client = fairness::client(self.inputs);
                        Rc::new(limiter.enter(client, target.route.key, || target.traits(), now))
                    });
            }
        }
        Ok(())
    }
}

impl<'a> LiveChecks<'_, 'a> {
    async fn take_turn(
        &mut self,
        claims: Claims<'a>,
        options: WaitOptions<'_>,
        upstream: &Upstream,
        limiter: &Arc<UpstreamLimiter>,
    ) -> Result<(), Reason> {
        let downstream = &self.inputs.downstream;
        let turn = (limiter, fairness::arrival(self.target, self.inputs, upstream, limiter));
        let slot = self.permit.admit_through(claims, turn, options, || downstream.departure());
        self.permit.upstream = Some(downstream.track_slot(slot.await?));
        Ok(())
    }

    /// Moves each claim whose key this client has lately succeeded with to its own count.
    async fn spare_known_client(&mut self, claims: &mut Claims<'a>) {
        for claim in claims {
            let Some(mark) = self.target.mark_for(claim) else { continue };
            let mut probe = Permit::new(self.inputs.state.redis());
            // While Redis is away, nobody is known.
            probe.survey(vec![mark.clone()]).await.ok();
            if probe.own_claims().any(|it| it.standing.is_some_and(|it| it.remaining == 0)) {
                self.target.count_as_known(claim);
            }
            self.permit.marks.push(mark);
        }
    }
}
