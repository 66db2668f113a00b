//! A consumer's `limits`: its own terms, which are laid over those of its plan.

use std::sync::Arc;

use indexmap::IndexMap;

use super::allowance::{Allowance, Allowances, BurstAndQueue};
use super::reader::Value;
use super::report::{Located, Place, Report};
use crate::limit::{Nanos, Period, Rate, Rule};
use crate::policy::{OwnTerms, Rules};

/// What a plan or a consumer says in place of a limit's numbers.
#[derive(Clone, Copy)]
pub(super) enum Term {
    Unlimited,
    Numbers(Option<Rate>, BurstAndQueue),
}

/// Equal for terms that are the same.
type Likeness = Option<(Option<(u64, Option<u32>)>, Option<u64>, Option<u32>, Option<Nanos>)>;

impl Term {
    /// A `rate` replaces the rate and the burst together. The queue stays unless it is given.
    pub(super) fn over(self, base: Allowance) -> Option<Allowance> {
        let Self::Numbers(rate, burst_queue) = self else { return None };
        let burst = base.burst_queue.burst.filter(|_| rate.is_none());
        let burst_queue = burst_queue.or(BurstAndQueue { burst, ..base.burst_queue });
        Some(Allowance { rate: rate.unwrap_or(base.rate), burst_queue, ..base })
    }

    fn likeness(self) -> Likeness {
        let Self::Numbers(rate, BurstAndQueue { burst, queue, max_wait }) = self else {
            return None;
        };
        let rate = rate.map(|Rate { count, period }| match period {
            Period::Seconds(seconds) => (count, Some(seconds)),
            Period::Month => (count, None),
        });
        Some((rate, burst, queue, max_wait))
    }
}

/// All consumers' terms for one limit. Many have the same, which are kept once.
#[derive(Clone, Default)]
pub(super) struct Terms {
    /// Positions in the list of consumers, in order, each with a position in `distinct`.
    holders: Vec<(usize, usize)>,
    /// Each with the place where it first stands.
    distinct: IndexMap<Likeness, (Term, Place)>,
}

impl Terms {
    /// Consumers are added in the order of the list.
    pub(super) fn add(&mut self, consumer: usize, term: Term, written: Value, limit: &Allowances) {
        let entry = self.distinct.entry(term.likeness());
        self.holders.push((consumer, entry.index()));
        entry.or_insert_with(|| {
            if limit.all().filter_map(|base| term.over(*base)).any(|it| it.refills_too_slowly()) {
                written.mistake(TOO_SLOW, "lower its `burst`");
            }
            (term, written.place())
        });
    }

    /// Every allowance that they can come to on a route, with the place of its term.
    fn allowances(
        &self,
        limit: &Allowances,
        overrides: BurstAndQueue,
    ) -> impl Iterator<Item = (Allowance, Place)> {
        self.distinct.values().flat_map(move |(term, place)| {
            let laid_over = limit.all().filter_map(|base| term.over(*base));
            laid_over.map(move |it| (overridden(it, overrides), *place))
        })
    }

    /// Names the first term that a route's own choices would make impossible.
    pub(super) fn check_on_route(
        &self,
        limit: &Allowances,
        overrides: BurstAndQueue,
        cost: Option<&Located<u32>>,
        report: &Report,
    ) {
        let cost = cost.map_or(1, |cost| u64::from(cost.value));
        if cost <= 1 && overrides.burst.is_none() {
            return;
        }
        let mut all = self.allowances(limit, overrides);
        match all.find(|(it, _)| it.capacity() < cost || it.refills_too_slowly()) {
            Some((it, place)) if it.capacity() < cost => {
                let cause = format!("a route costs {cost}, and these terms hold {}", it.capacity());
                report.mistake(place, cause, "raise them, or lower that route's `cost`");
            }
            Some((_, place)) => report.mistake(place, TOO_SLOW, "lower the `burst` on its routes"),
            None => {}
        }
    }

    /// The limit's rules on a route, with these terms among them.
    pub(super) fn rules(
        self: &Arc<Self>,
        limit: &Allowances,
        overrides: BurstAndQueue,
        cost: u32,
    ) -> Rules {
        let on_route = || {
            let limit = limit.with_overrides(BurstAndQueue::default());
            Arc::new(OnRoute { terms: self.clone(), limit, overrides, cost }) as _
        };
        let terms = (!self.holders.is_empty()).then(on_route);
        Rules { terms, ..limit.with_overrides(overrides).rules(cost) }
    }
}

const TOO_SLOW: &str = "this bucket would take over 100 years to refill";

fn overridden(allowance: Allowance, overrides: BurstAndQueue) -> Allowance {
    Allowance { burst_queue: overrides.or(allowance.burst_queue), ..allowance }
}

struct OnRoute {
    terms: Arc<Terms>,
    limit: Allowances,
    overrides: BurstAndQueue,
    cost: u32,
}

impl OwnTerms for OnRoute {
    fn rule(&self, consumer: usize, plan: &str) -> Option<Option<Rule>> {
        let Terms { holders, distinct } = &*self.terms;
        let found = holders.binary_search_by_key(&consumer, |(holder, _)| *holder).ok()?;
        let (term, _) = distinct[holders[found].1];
        let base = match (self.limit.plans.iter().find(|(name, _)| name == plan), term) {
            (Some((_, Some(of_plan))), _) => Some(*of_plan),
            // Without a rate of its own, the consumer has that of its unlimited plan.
            (Some((_, None)), Term::Numbers(None, _)) => None,
            _ => Some(self.limit.own),
        };
        let allowance = base.and_then(|base| term.over(base));
        Some(allowance.map(|it| overridden(it, self.overrides).rule(self.cost)))
    }

    fn all(&self) -> Box<dyn Iterator<Item = Rule> + '_> {
        let all = self.terms.allowances(&self.limit, self.overrides);
        Box::new(all.map(|(allowance, _)| allowance.rule(self.cost)))
    }

    fn count(&self) -> usize {
        self.terms.holders.len()
    }
}
