//! The counts that a body is charged to. They own what they need, as an upload may outlive its
//! request.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use crate::gateway::admission::{Declined, Permit, WaitOptions, WaitingRoom};
use crate::gateway::clock;
use crate::gateway::proxy::{Snapshot, WorkerState};
use crate::gateway::telemetry::Label;
use crate::http::BodyError;
use crate::limit::{Claim, Claims, Denial, Key, MILLISECOND, Quota, Rule, Unit, Units};
use crate::policy::{LimitPolicy, RuleChoice, Target};

/// A body that waits moves on in steps of this much time's worth.
const STEP: u64 = 20 * MILLISECOND;

#[derive(Clone)]
pub(super) struct Counts {
    state: Rc<WorkerState>,
    all: Rc<[Rc<Count>]>,
    /// What the request has used since its record was last told.
    pub(super) used: Rc<Cell<Units>>,
}

struct Count {
    id: usize,
    key: Key,
    /// With the snapshot that it was last looked up in.
    rule: RefCell<(Rule, Weak<Snapshot>)>,
    choice: RuleChoice,
    is_aggregate: bool,
    label: Arc<Label>,
}

impl Counts {
    /// `body` is what the keys were read from.
    pub(super) fn of(
        permit: &Permit,
        target: &Target,
        body: &[u8],
        state: &Rc<WorkerState>,
    ) -> Self {
        let count = |claim: &Claim| Count {
            id: claim.id,
            key: claim.key,
            rule: (claim.rule, Arc::downgrade(&state.snapshot)).into(),
            choice: target.rule_choice(claim.id),
            is_aggregate: claim.is_aggregate,
            label: Arc::new(Label::of(target, claim, body)),
        };
        // What a dry run would have refused would have used nothing.
        let metered = permit.own_claims().filter(|claim| claim.is_metered && !claim.would_refuse);
        Self {
            state: state.clone(),
            all: metered.map(count).map(Rc::new).collect(),
            used: Rc::default(),
        }
    }

    pub(super) fn only(&self, is_wanted: impl Fn(&LimitPolicy) -> bool) -> Self {
        let wanted = self.all.iter().filter(|count| is_wanted(self.policy(count)));
        Self { all: wanted.cloned().collect(), ..self.clone() }
    }

    fn policy(&self, count: &Count) -> &LimitPolicy {
        &self.state.snapshot.policy.limits[count.id]
    }

    /// A body follows a reload, or it would fight newer ones over the rate of their one bucket.
    fn rule(&self, count: &Count) -> Rule {
        let ((rule, source), latest) = (&mut *count.rule.borrow_mut(), self.state.latest.borrow());
        if !source.ptr_eq(&latest) {
            let changed = latest
                .upgrade()
                .and_then(|it| it.policy.rule_for(self.policy(count), &count.choice));
            // Whether it is a dry run stays as it was, and so must whether it waits.
            (rule.quota, *source) = (changed.map_or(rule.quota, |it| it.quota), latest.clone());
        }
        *rule
    }

    fn claims(&self, units: u64) -> Claims<'_> {
        let claim = |count: &Rc<Count>| {
            let mut claim =
                Claim::new(&self.policy(count).limit, count.id, &self.rule(count), count.key, 0);
            (claim.cost, claim.is_aggregate) = (claim.fitting(units), count.is_aggregate);
            claim.ban_key = None;
            claim
        };
        self.all.iter().map(claim).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The least of what `amount` gives for these counts' quotas.
    fn least(&self, amount: impl Fn(&Quota) -> u64) -> u64 {
        self.all
            .iter()
            .map(|count| amount(&self.rule(count).quota))
            .fold(u32::MAX.into(), u64::min)
            .max(1)
    }

    pub(super) fn capacity(&self) -> u64 {
        self.least(|quota| quota.capacity)
    }

    /// How many units to wait for at a time.
    pub(super) fn step(&self) -> u64 {
        self.least(|quota| quota.units_in(STEP).min(quota.capacity))
    }

    /// Waits until all have room for these units, as a request would, and charges them. Returns
    /// the least that one has left.
    pub(super) async fn draw(self, units: u64) -> Result<u64, BodyError> {
        // A body that waits has its place among the connections already.
        let (room, max_waiting) = (&WaitingRoom::default(), usize::MAX);
        let options = WaitOptions {
            room,
            max_waiting,
            has_other_upstreams: false,
            pause: None,
            longest_pause: 0,
        };
        let mut permit = Permit::new(self.state.redis());
        let outcome = permit.admit(self.claims(units), options, pending).await;
        for claim in permit.own_claims() {
            // Only a dry run is asked for more than it ever holds.
            let would_wait = claim.would_refuse || units > claim.cost.into();
            self.state.snapshot.meters.note_draw(claim, would_wait);
        }
        outcome.map(|()| least_left(&permit)).map_err(|declined| match declined {
            Declined::OverLimit(denial) => self.refuse(denial),
            _ => BodyError::Undecided,
        })
    }

    /// Fails if a quota has nothing left.
    pub(super) async fn check(self) -> Result<(), BodyError> {
        let mut permit = Permit::new(self.state.redis());
        permit.survey(self.claims(1)).await.map_err(|_| BodyError::Undecided)?;
        let is_used_up = |claim: &&Claim| {
            !claim.limit.charging.dry_run && claim.standing.is_some_and(|it| it.remaining == 0)
        };
        let used_up = permit.claims().find(is_used_up);
        used_up.map_or(Ok(()), |claim| Err(self.refuse(Denial { id: claim.id, retry_after: 1 })))
    }

    fn refuse(&self, Denial { id, retry_after }: Denial) -> BodyError {
        if let Some(count) = self.all.iter().find(|count| count.id == id) {
            self.state.snapshot.meters.note_refused_body(id, count.key, &count.label, clock::now());
        }
        BodyError::OverLimit { limit: id, retry_after }
    }

    /// Charges units that have been used already. It is safe to call from `Drop`.
    pub(super) fn charge(&self, units: u64) {
        let permit = Permit::new(self.state.redis());
        self.claims(0).iter().for_each(|claim| permit.charge_more(claim, units));
    }

    /// Tells each limit's counters what it has charged.
    pub(super) fn note_charged(&self, units: u64) {
        for Count { id, key, label, .. } in self.all.iter().map(Rc::as_ref) {
            self.state.snapshot.meters.note_metered(*id, *key, label, units, clock::now());
        }
    }

    pub(super) fn note_used(&self, unit: Unit, amount: u64) {
        let mut used = self.used.get();
        used[unit] += amount;
        self.used.set(used);
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = usize> {
        self.all.iter().map(|count| count.id)
    }
}

fn least_left(permit: &Permit) -> u64 {
    let enforced = permit.claims().filter(|claim| !claim.limit.charging.dry_run);
    enforced.filter_map(|claim| Some(claim.standing?.remaining)).min().unwrap_or(u64::MAX)
}
