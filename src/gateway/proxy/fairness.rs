//! Who a request is to an upstream's fair queue.

use crate::config;
use crate::gateway::upstream::{Upstream, UpstreamLimiter};
use crate::limit::Applicant;
use crate::policy::Target;

pub(super) fn applicant(
    target: &Target,
    upstream: &Upstream,
    limiter: &UpstreamLimiter,
    server: &config::Server,
) -> Applicant {
    let (request, settings) = (&target.request, &upstream.settings);
    let client = request.consumer().ok_or_else(|| server.shield.network_of(request.client));
    let listed = settings.plan_weights.iter().find(|(plan, _)| plan.value == request.plan());
    Applicant {
        client: limiter.key_of(client),
        weight: listed.map_or(1, |(_, weight)| *weight),
        is_consumer: client.is_ok(),
        max_wait: settings.max_wait,
    }
}
