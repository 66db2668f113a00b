//! One call to an auth service.
//!
//! It runs in a task of its own, and goes on when its client leaves. Other requests may be waiting
//! for it, and hanging up would otherwise be a way past the count of refusals.

use std::net::IpAddr;
use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::answer::{Answer, without_cookies};
use super::cache::{Call, Entry, Id};
use super::question::Question;
use super::service::{CallResult, Service};
use super::throttle::{Ending, Rates};
use crate::gateway::clock;
use crate::gateway::proxy::WorkerState;
use crate::gateway::upstream::{Bindings, Owner};
use crate::http::response::Response;
use crate::http::{Buffered, RequestBody};
use crate::limit::Key;
use crate::policy::AuthService;

/// Of a refusal. A longer one is left out.
const LARGEST_BODY: usize = 64 * 1024;

/// Who is asked about.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    pub(super) client: IpAddr,
    /// The client as the shield counts it.
    pub(super) address: Key,
    /// Its key, or else whatever else it has that may be credentials.
    pub(super) credentials: Option<Id>,
    pub(super) has_key: bool,
    /// The service has admitted these credentials before.
    pub(super) is_known: bool,
}

pub(super) struct Task {
    pub(super) state: Rc<WorkerState>,
    pub(super) service: usize,
    pub(super) asker: Asker,
    pub(super) question: Question,
    pub(super) buffered: Buffered,
    pub(super) deadline: Instant,
    pub(super) answer: watch::Sender<Option<Answer>>,
    /// If other requests can find it.
    pub(super) shared: Option<Call>,
}

pub(super) fn rates(settings: &AuthService) -> Rates {
    Rates { in_all: settings.max_refusals, per_address: settings.max_refusals_per_ip }
}

impl Task {
    fn service(&self) -> (&Service, &AuthService) {
        let snapshot = &self.state.snapshot;
        (&snapshot.auth[self.service], &snapshot.policy.auth[self.service])
    }

    pub(super) async fn run(self) {
        let ((service, settings), asker) = (self.service(), self.asker);
        let known = asker.credentials.filter(|_| asker.is_known);
        let waiting = service.throttle.wait_for_turn(asker.address, known, rates(settings));
        let turn = tokio::select! {
            biased;
            () = self.answer.closed() => return,
            turn = timeout_at(self.deadline, waiting) => turn,
        };
        let answer = match turn {
            Ok(Ok(turn)) => {
                let answer = self.call().await;
                service.throttle.end(turn, asker.address, self.ending(&answer), rates(settings));
                answer
            }
            Ok(Err(throttled)) => Answer::Throttled(throttled),
            Err(_) => {
                service.log_failure("earlier ones kept it waiting for all of its `timeout`");
                Answer::Failed
            }
        };
        self.remember(&answer);
        self.answer.send_replace(Some(answer));
    }

    async fn call(&self) -> Answer {
        let ((service, _), began) = (self.service(), clock::now());
        let answer = self.exchange().await.unwrap_or_else(|cause| {
            service.log_failure(&cause);
            Answer::Failed
        });
        let result = match &answer {
            Answer::Approved(approval) => {
                let policy = &self.state.snapshot.policy;
                approval.plan.iter().for_each(|plan| service.note_plan(plan, policy));
                CallResult::Admitted
            }
            Answer::Refused(_) => CallResult::Refused,
            Answer::Failed | Answer::Throttled(_) => CallResult::Failed,
        };
        service.count_call(result, clock::now().saturating_sub(began));
        answer
    }

    /// No error shows the URL's path or query, as they may hold a secret.
    async fn exchange(&self) -> Result<Answer, String> {
        let (_, settings) = self.service();
        let client = &self.state.clients[settings.upstream.ok_or("it has no address")?];
        // A connection that these credentials sign in must carry nobody else's lookup.
        let (bindings, mut nothing) = (Bindings::default(), RequestBody::default());
        let mut request = self.question.outbound(settings);
        request.owner = Some(Owner { bindings: &bindings, client: self.asker.client });
        (request.client, request.buffered) = (Some(self.asker.address), self.buffered.another(0));

        let sent = timeout_at(self.deadline, client.send(&request, &mut nothing)).await;
        let response = sent.or(Err("it did not answer in time"))?;
        let Response { status, fields, body } = response.map_err(|failure| failure.to_string())?;
        // That of a 2xx is read only so that the connection can be used again.
        let body = timeout_at(self.deadline, Limited::new(body, LARGEST_BODY).collect()).await;
        let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes());
        Answer::read(Response { status, fields, body }, settings)
    }

    /// A service that lets the public in refuses a made-up key by naming nobody.
    fn ending(&self, answer: &Answer) -> Ending {
        match answer {
            Answer::Approved(approval) => {
                let is_named = approval.consumer.is_some();
                let names_others = self.service().0.names_consumers(is_named) && !is_named;
                let is_made_up = names_others && self.asker.has_key && !self.asker.is_known;
                if is_made_up { Ending::Refused } else { Ending::Admitted }
            }
            Answer::Refused(_) => Ending::Refused,
            Answer::Failed | Answer::Throttled(_) => Ending::Failed,
        }
    }

    fn remember(&self, answer: &Answer) {
        let ((Service { cache, .. }, settings), now) = (self.service(), clock::now());
        let Some(id) = self.asker.credentials else { return };
        let mut entry = None;
        match (answer, self.shared.as_ref().filter(|_| settings.cache.is_some())) {
            (Answer::Approved(approval), Some(call)) => {
                entry = Some(Entry::new(without_cookies(approval.clone()), Some(call.key), now));
            }
            (Answer::Approved(approval), None) => cache.mark(id, approval, now),
            // Such as a 403 for one path, which does not make the key a made-up one.
            (Answer::Refused(reply), _)
                if reply.status.is_client_error() && reply.status != 401 =>
            {
                cache.note_refusal(id)
            }
            (Answer::Refused(_), _) => cache.forget(id),
            (Answer::Failed, _) => cache.note_failure(id, now),
            (Answer::Throttled(_), _) => {}
        }
        self.shared.iter().for_each(|call| cache.end(call, entry.take()));
    }
}

/// However it ends, nobody may go on finding it.
impl Drop for Task {
    fn drop(&mut self) {
        self.shared.iter().for_each(|call| self.service().0.cache.end(call, None));
    }
}
