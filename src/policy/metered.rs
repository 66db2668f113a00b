//! What a request's limits of tokens, bytes and messages ask of it.

use super::llm::{Api, Prompt};
use super::path::Reading;
use super::{Action, LimitPolicy, Policy, Rejection, Target, fields};
use crate::limit::{Claim, Key, Rule, Unit};

/// What chose the rule of a body's limit, in terms that outlast a reload.
pub(crate) struct RuleChoice {
    route: Key,
    consumer: Option<String>,
    plan: String,
    /// The plan is whatever the list gives the consumer.
    is_listed_plan: bool,
}

impl Policy {
    /// The rule that it gives a body which began under an earlier policy's `limit`, if it has one.
    pub(crate) fn rule_for(&self, limit: &LimitPolicy, choice: &RuleChoice) -> Option<Rule> {
        let route = self.routes.iter().find(|route| route.key == choice.route)?;
        let usage = route.limits.iter().find(|it| self.limits[it.id].identity == limit.identity)?;
        let listed = choice.consumer.as_ref().and_then(|name| self.consumers.as_ref()?.named(name));
        let plan = listed.filter(|_| choice.is_listed_plan).map_or(&choice.plan, |it| &it.plan);
        usage.rules.pick(|| self.position_of(listed?), || plan).1
    }
}

impl<'p> Target<'p, '_> {
    fn limits_named(&self, unit: Unit) -> impl Iterator<Item = &'p LimitPolicy> {
        let policy = self.policy;
        let routes = self.routes().take_while(|_| policy.has_units);
        let uses =
            routes.filter(|it| !matches!(it.action, Action::Usage)).flat_map(|it| &it.limits);
        let limits = uses.filter(|usage| usage.cost > 0).map(|usage| &policy.limits[usage.id]);
        limits.filter(move |limit| limit.limit.counts(unit))
    }

    /// The limits of this unit that apply, even where the request's plan is unlimited.
    pub(crate) fn limits_of(&self, unit: Unit) -> impl Iterator<Item = &'p LimitPolicy> {
        self.limits_named(unit).filter(|limit| self.is_subject_to(limit))
    }

    #[inline]
    pub(crate) fn is_metered(&self) -> bool {
        self.policy.has_units && Unit::METERED.iter().any(|it| self.limits_of(*it).next().is_some())
    }

    /// The API that the client speaks, on a route with a limit of tokens.
    #[inline]
    pub(crate) fn api(&self) -> Option<Api> {
        self.limits_named(Unit::LlmTokens).next()?;
        Some(Api::of(&self.request.head.headers, self.request.path.as_read(Reading::Plain)))
    }

    pub(crate) fn rule_choice(&self, id: usize) -> RuleChoice {
        let limit = &self.policy.limits[id];
        // A token is not verified only for this.
        let request = Some(&self.request).filter(|_| limit.needs_identity());
        let listed = request.and_then(|request| request.listed_consumer());
        let plan = request.map_or("", |request| request.plan());
        RuleChoice {
            route: self.route_with(id).key,
            consumer: listed.map(|consumer| consumer.name.clone()),
            plan: plan.into(),
            is_listed_plan: !limit.counts_plans_apart() && listed.is_some_and(|it| it.plan == plan),
        }
    }

    pub(crate) fn prompt(&self) -> Option<&Prompt> {
        self.request.prompt.get().map(Box::as_ref)
    }

    /// `forwarded` is the path and query that the upstream gets.
    pub(super) fn read_prompt(&self, body: &[u8], forwarded: &str) -> Result<(), Rejection> {
        if body.is_empty() || self.limits_of(Unit::LlmTokens).next().is_none() {
            return Ok(());
        }
        if self.limits_of(Unit::LlmTokens).any(|limit| !limit.limit.charging.dry_run) {
            fields::check_uncompressed(self.request.head)?;
        }
        let path = super::path::lenient(forwarded.split('?').next().unwrap_or_default());
        let asks_for_usage =
            self.limits_of(Unit::LlmTokens).all(|limit| limit.metering.includes_usage);
        self.request.prompt.get_or_init(|| Box::new(Prompt::read(body, &path, asks_for_usage)));
        Ok(())
    }

    /// Gives a claim the cost that lets the request in. What it uses is found out later.
    pub(super) fn meter(&self, claim: &mut Claim) {
        let max_output = self.policy.limits[claim.id].metering.max_output;
        (claim.is_metered, claim.cost) = match (claim.limit.charging.unit, self.prompt()) {
            (Unit::LlmTokens, Some(prompt)) => (true, claim.fitting(prompt.most(max_output))),
            (Unit::LlmTokens, None) => (false, 0),
            _ => (true, (!claim.limit.paces()).into()),
        };
    }
}
