//! Who a request is to an upstream's fair queue.

use super::context::Inputs;
use crate::gateway::admission::Arrival;
use crate::gateway::upstream::{Upstream, UpstreamLimiter};
use crate::limit::{Applicant, Key, Traits};
use crate::policy::Target;

/// Its address, as the shield counts it.
pub(super) fn client(inputs: &Inputs) -> Key {
    inputs.account.client().unwrap_or(Key::from_bits(0))
}

pub(super) fn arrival<'t>(
    target: &'t Target,
    inputs: &Inputs,
    upstream: &Upstream,
    limiter: &UpstreamLimiter,
) -> Arrival<impl FnOnce() -> Traits<'t>> {
    let (request, settings) = (&target.request, &upstream.settings);
    let consumer = request.consumer().map(|name| limiter.key_of(name));
    let listed = settings.plan_weights.iter().find(|(plan, _)| plan.value == request.plan());
    let who = Applicant {
        client: consumer.unwrap_or_else(|| client(inputs)),
        weight: listed.map_or(1, |(_, weight)| *weight),
        is_consumer: consumer.is_some(),
        max_wait: settings.max_wait,
    };
    Arrival { who, route: target.route.key, traits: || target.traits() }
}
