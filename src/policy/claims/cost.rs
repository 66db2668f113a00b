//! What a request costs its consumer, whatever their plan allows.

use http::{HeaderName, StatusCode};

use crate::limit::Kind;
use crate::policy::{Policy, Target};

impl Policy {
    /// For each limit, whether it puts a price on requests: some may cost it more than one.
    pub(crate) fn priced_limits(&self) -> Vec<bool> {
        let mut priced: Vec<_> = self.limits.iter().map(|it| it.cost_header.is_some()).collect();
        for usage in self.routes.iter().flat_map(|route| &route.limits) {
            priced[usage.id] |= usage.cost > 1;
        }
        for (is_priced, limit) in priced.iter_mut().zip(self.limits.iter().map(|it| &it.limit)) {
            *is_priced &= limit.kind != Kind::Concurrency && !limit.charging.dry_run;
        }
        priced
    }
}

impl Target<'_, '_> {
    /// The most that any of its `priced` limits asks. `stated` finds a cost in the response.
    pub(crate) fn cost(
        &self,
        priced: &[bool],
        status: Option<StatusCode>,
        stated: impl Fn(&HeaderName) -> Option<u64>,
    ) -> u64 {
        let uses = self.routes().flat_map(|route| &route.limits).filter(|usage| priced[usage.id]);
        let costs = uses.filter_map(|usage| {
            let limit = &self.policy.limits[usage.id];
            let is_charged =
                status.is_none_or(|status| limit.limit.charges_status(status.as_u16()));
            (usage.cost > 0 && is_charged && self.is_subject_to(limit))
                .then(|| limit.cost_header.as_ref().and_then(&stated).unwrap_or(usage.cost.into()))
        });
        costs.max().unwrap_or(0)
    }
}
