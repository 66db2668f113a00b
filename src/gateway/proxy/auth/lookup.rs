//! A request's way to its answer: from the cache, from an equal call, or from a call of its own.

use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::answer::Answer;
use super::cache::{Ages, Call, Found, Id};
use super::call::{self, Asker, Task};
use super::question::Question;
use super::service::{LookupResult, Service};
use super::throttle::Throttled;
use crate::gateway::clock;
use crate::gateway::proxy::context::Inputs;
use crate::gateway::proxy::reason::Reason;
use crate::gateway::proxy::refusal::Refusal;
use crate::gateway::store::revocations::Tag;
use crate::policy::{Approval, AuthService, Target};

/// A call's task, and the buffers of its connection.
const CALL_BYTES: usize = 12 * 1024;

/// Approves a request whose answer is in the cache, and says whether it has.
pub(in crate::gateway::proxy) fn recall(target: &Target, inputs: &Inputs) -> bool {
    let mut services = target.auth_services();
    let (Some(id), None) = (services.next(), services.next()) else { return false };
    let lookup = Lookup::new(id, target, inputs);
    let approval = lookup.settings.cache.and_then(|_| {
        let id = lookup.id_of_key(&target.request.api_key().ok()??);
        lookup.at_hand(lookup.service.cache.recall(id, lookup.ages(), clock::now())?).ok()
    });
    approval.map(|approval| target.request.approve(approval)).is_some()
}

/// Asks each of the request's services. The first says who it is.
pub(in crate::gateway::proxy) async fn check(
    target: &Target<'_, '_>,
    inputs: &Inputs,
) -> Result<(), Refusal> {
    let mut first = None;
    for id in target.auth_services() {
        first.get_or_insert(Lookup::new(id, target, inputs).run().await?);
    }
    first.into_iter().for_each(|approval| target.request.approve(approval));
    Ok(())
}

struct Lookup<'l, 'p, 'h> {
    id: usize,
    service: &'l Service,
    settings: &'l AuthService,
    target: &'l Target<'p, 'h>,
    inputs: &'l Inputs,
}

type Awaited = watch::Receiver<Option<Answer>>;

impl<'l, 'p, 'h> Lookup<'l, 'p, 'h> {
    fn new(id: usize, target: &'l Target<'p, 'h>, inputs: &'l Inputs) -> Self {
        let snapshot = &inputs.state.snapshot;
        Self {
            id,
            service: &snapshot.auth[id],
            settings: &snapshot.policy.auth[id],
            target,
            inputs,
        }
    }

    fn ages(&self) -> Ages {
        let AuthService { cache, stale, .. } = *self.settings;
        cache.map_or(Ages { fresh: 0, stale: 0 }, |fresh| Ages { fresh, stale })
    }

    /// The approval, or else the call to wait for.
    fn at_hand(&self, found: Found) -> Result<Arc<Approval>, Awaited> {
        let (approval, result) = match found {
            Found::Fresh(approval) => (approval, LookupResult::Cached),
            Found::Stale(approval) => (approval, LookupResult::Stale),
            Found::Call(awaited) => return Err(awaited),
        };
        self.service.count(result);
        Ok(approval)
    }

    async fn run(&self) -> Result<Arc<Approval>, Refusal> {
        let key = self.target.request.api_key()?;
        let (asker, deadline) =
            (self.asker(key.as_deref()), Instant::now() + self.settings.timeout);
        let rates = call::rates(self.settings);
        if !asker.is_known
            && let Err(throttled) = self.service.throttle.check(asker.address, rates)
        {
            return self.conclude(Answer::Throttled(throttled), LookupResult::Throttled, asker);
        }
        // So that a service that hangs leaves enough of the gateway to the other routes.
        let Inputs { state, downstream, .. } = self.inputs;
        let shares = self.settings.upstream.map(|at| &state.snapshot.upstreams[at].shares);
        let share = shares.map(|it| it.occupy(Some(asker.address), downstream.is_http2));
        let Some(Ok(_share)) = share else {
            return self.conclude(Answer::Failed, LookupResult::Asked, asker);
        };

        let is_cached = key.is_some() && self.settings.cache.is_some();
        let question =
            Question::new(self.target, self.settings, is_cached, self.inputs.trace.as_ref());
        let buffered = self.inputs.account.buffer(question.bytes() + CALL_BYTES);
        let (answer, own) = watch::channel(None);
        let mut shared = key.as_deref().and_then(|key| {
            let id = self.call_id(asker, &question)?;
            Some(Call { id, key: Tag::of_key(key), answer: answer.clone() })
        });
        let cache = &self.service.cache;
        let found =
            shared.as_ref().and_then(|it| cache.find_or_begin(it, self.ages(), clock::now()));
        if let Some(found) = found {
            let awaited = match self.at_hand(found) {
                Ok(approval) => return Ok(approval),
                Err(awaited) => awaited,
            };
            let theirs = timeout_at(deadline, answer_to(awaited)).await;
            if let Some(theirs) =
                theirs.unwrap_or(Some(Answer::Failed)).and_then(Answer::for_another)
            {
                return self.conclude(theirs, LookupResult::Shared, asker);
            }
            shared = None;
        }
        // That other call may have been refused, and then these credentials are no longer known.
        let asker = Asker { is_known: self.is_known(asker.credentials), ..asker };
        let (state, service) = (state.clone(), self.id);
        let task = Task { state, service, asker, question, buffered, deadline, answer, shared };
        tokio::task::spawn_local(task.run());
        self.conclude(answer_to(own).await.unwrap_or(Answer::Failed), LookupResult::Asked, asker)
    }

    fn certificate(&self) -> Option<&[u8]> {
        let sent = self.target.request.peer.client_cert.as_ref()?;
        self.settings.sees_certificate().then_some(&sent.der)
    }

    fn id_of_key(&self, key: &[u8]) -> Id {
        let cache = &self.service.cache;
        self.certificate()
            .map_or_else(|| cache.id_of_key(key), |der| cache.id_of(("key", key, der)))
    }

    /// Without a key, a session is told from a stranger by its headers. That gives it no answer.
    fn asker(&self, key: Option<&[u8]>) -> Asker {
        let (request, cache) = (&self.target.request, &self.service.cache);
        let credentials = key.map(|key| self.id_of_key(key)).or_else(|| {
            let lines = [AUTHORIZATION, COOKIE].map(|name| request.head.headers.get_all(name));
            let lines: Vec<_> = lines.iter().flatten().collect();
            let certificate = self.certificate();
            (!lines.is_empty() || certificate.is_some())
                .then(|| cache.id_of(("lines", lines, certificate)))
        });
        let Inputs { downstream, state, .. } = self.inputs;
        Asker {
            client: request.client,
            address: downstream.permit.shield().source(request.client, &state.snapshot.server),
            credentials,
            has_key: key.is_some(),
            is_known: self.is_known(credentials),
        }
    }

    fn is_known(&self, credentials: Option<Id>) -> bool {
        credentials.is_some_and(|id| self.service.cache.is_known(id))
    }

    /// What equal lookups have in common. Without a cache the service may judge all that it gets,
    /// and may take a key for one change only.
    fn call_id(&self, asker: Asker, question: &Question) -> Option<Id> {
        match self.settings.cache {
            Some(_) => asker.credentials,
            None => self.inputs.head.method.is_safe().then(|| self.service.cache.id_of(question)),
        }
    }

    fn conclude(
        &self,
        answer: Answer,
        source: LookupResult,
        asker: Asker,
    ) -> Result<Arc<Approval>, Refusal> {
        let stale = || self.service.cache.stale(asker.credentials?, self.ages(), clock::now());
        let (outcome, result) = match answer {
            Answer::Approved(approval) => (Ok(approval), source),
            Answer::Refused(reply) => {
                (Err(Refusal::with(Reason::AuthRefused(reply.status), reply.response())), source)
            }
            Answer::Failed => match stale() {
                Some(approval) => (Ok(approval), LookupResult::Stale),
                None => (Err(Reason::AuthUnavailable.into()), source),
            },
            Answer::Throttled(Throttled::Address { retry_after }) => {
                (Err(Reason::TooManyBadKeys { retry_after }.into()), LookupResult::Throttled)
            }
            Answer::Throttled(Throttled::Busy { retry_after }) => {
                (Err(Reason::AuthBusy { retry_after }.into()), LookupResult::Throttled)
            }
        };
        self.service.count(result);
        outcome
    }
}

/// `None` if the call was given up, because nobody was waiting for it just then.
async fn answer_to(mut call: Awaited) -> Option<Answer> {
    call.wait_for(Option::is_some).await.ok()?.clone()
}
