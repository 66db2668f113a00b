//! One try at a certificate for one name, by each challenge in turn.

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, CertificateIdentifier, ChallengeStatus, ChallengeType, Error,
    Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use tokio::time::{sleep, timeout};
use tracing::info;

use super::account::sign_in;
use super::certificate::{Certificate, Pem};
use super::failure::{Failure, is_away_or_busy, kind_of};
use super::http::Http;
use super::names::Names;
use super::record::{self, Record};
use crate::gateway::tls::{Challenge, ChallengeKind};

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
/// In seconds, between polls that fail.
const PAUSES: [u64; 5] = [1, 2, 4, 8, 15];
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A gateway that has died counts as one of the fleet for a while, and never hears.
const WAIT_FOR_FLEET: Duration = Duration::from_secs(5);
const CHECK_IF_HEARD_EVERY: Duration = Duration::from_millis(20);

/// With the challenge that earned it, unless the CA remembered an earlier one.
pub(super) async fn obtain(
    names: &Names,
    http: &Http,
    record: &Record,
) -> Result<(Certificate, Option<ChallengeKind>), Failure> {
    let mut kinds = vec![ChallengeKind::TlsAlpn];
    kinds.extend(
        names.surroundings().setup.settings.has_plain_listener.then_some(ChallengeKind::Http),
    );
    kinds.sort_by_key(|kind| Some(*kind) != record.challenge);

    let mut causes = Vec::new();
    for kind in kinds {
        // A failed challenge ends its order.
        let error = match place(names, http, record).await {
            Err(error) => error,
            Ok(mut order) => match prove(names, http, &mut order, &record.name, kind).await {
                Ok(was_asked) => {
                    let certificate = collect(http, &mut order, record).await?;
                    return Ok((certificate, was_asked.then_some(kind)));
                }
                Err(error) => match reason_of_challenge(&mut order).await {
                    None if is_away_or_busy(&error) => error,
                    reason => {
                        let cause = Failure::from(reason.unwrap_or(error)).cause;
                        causes.push(format!("{}: {cause}", kind.name()));
                        continue;
                    }
                },
            },
        };
        // The other challenge would fare no better.
        if causes.is_empty() {
            return Err(error.into());
        }
        causes.push(Failure::from(error).cause);
        break;
    }
    Err(Failure { cause: causes.join("; "), is_refusal: true, wait: 0 })
}

async fn place(names: &Names, http: &Http, record: &Record) -> Result<Order, Error> {
    let account = sign_in(names, http, None).await?;
    match place_as(&account, http, record).await {
        Err(Error::Api(problem)) if is_disowned(&problem) => {
            info!("the CA no longer takes the account");
            place_as(&sign_in(names, http, Some(account.id())).await?, http, record).await
        }
        placed => placed,
    }
}

/// RFC 8555 has `unauthorized` for an account that was deactivated, but CAs use that for names too.
fn is_disowned(problem: &instant_acme::Problem) -> bool {
    let says = |word| problem.detail.as_ref().is_some_and(|text| text.contains(word));
    kind_of(problem) == "accountDoesNotExist"
        || kind_of(problem) == "unauthorized" && says("deactivated")
}

async fn place_as(account: &Account, http: &Http, record: &Record) -> Result<Order, Error> {
    let identifiers = [Identifier::Dns(record.name.clone())];
    // Naming the old certificate exempts a renewal from limits. The CA may know of a replacement
    // already, or not as this account's.
    if let Some(old) =
        record.certificate.as_ref().filter(|_| record.advised_ms.is_some()).and_then(identify)
    {
        match account.new_order(&NewOrder::new(&identifiers).replaces(old)).await {
            Err(_) if http.wait() == 0 => {}
            placed => return placed,
        }
    }
    account.new_order(&NewOrder::new(&identifiers)).await
}

pub(super) fn identify(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    Some(CertificateIdentifier::try_from(certificate.key.cert.first()?).ok()?.into_owned())
}

/// Says whether the CA asked for proof at all.
async fn prove(
    names: &Names,
    http: &Http,
    order: &mut Order,
    name: &str,
    kind: ChallengeKind,
) -> Result<bool, Error> {
    let failed = |why: &str| Error::Other(why.into());
    let mut authorizations = order.authorizations();
    let mut open = None;
    // An order for one name has at most one.
    if let Some(mut authorization) = authorizations.next().await.transpose()?
        && authorization.status == AuthorizationStatus::Pending
    {
        let offered = authorization.challenge(match kind {
            ChallengeKind::TlsAlpn => ChallengeType::TlsAlpn01,
            ChallengeKind::Http => ChallengeType::Http01,
        });
        let mut offered = offered.ok_or_else(|| failed("the CA does not offer it"))?;
        let key_authorization = offered.key_authorization().as_str().into();
        open =
            Some(Open::new(names, Challenge { kind, name: name.into(), key_authorization }).await);
        // An orderer that died may have begun it.
        if offered.status == ChallengeStatus::Pending {
            offered.set_ready().await?;
        }
    }
    match patiently(http, async || order.poll_ready(&POLLING).await).await? {
        OrderStatus::Ready => Ok(open.is_some()),
        _ => Err(failed("the CA did not accept it")),
    }
}

/// One lost answer should cost neither a challenge nor a certificate, since CAs limit both.
async fn patiently<T>(
    http: &Http,
    mut poll: impl AsyncFnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    for seconds in PAUSES {
        let outcome = poll().await;
        let pause = Duration::from_millis(http.wait().max(seconds * 1000));
        if pause > LONGEST_PAUSE || !outcome.as_ref().is_err_and(is_away_or_busy) {
            return outcome;
        }
        sleep(pause).await;
    }
    poll().await
}

/// An order that has failed seldom says why, and its challenge does.
async fn reason_of_challenge(order: &mut Order) -> Option<Error> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.clone()).map(Error::Api)
}

/// Any failure here counts as a refusal, since the CA may have issued.
async fn collect(http: &Http, order: &mut Order, record: &Record) -> Result<Certificate, Failure> {
    let failed = |error| Failure { is_refusal: true, ..Failure::from(error) };
    let key = order.finalize().await.map_err(failed)?;
    let chain = patiently(http, async || order.poll_certificate(&POLLING).await).await;
    let chain = chain.map_err(failed)?;
    let (now, (last_obtained, _)) = (record::now(), record.revision());
    let pem = Pem { chain, key, obtained_ms: now.max(last_obtained.saturating_add(1)) };
    match Certificate::try_from(pem).map_err(Failure::refusal)? {
        it if !it.is_for(&record.name) => Err(Failure::refusal("the CA issued for another name")),
        it if it.ends <= now => {
            Err(Failure::refusal("the new certificate has expired, so check the clock"))
        }
        it => Ok(it),
    }
}

/// A challenge that every gateway answers until this is dropped.
struct Open<'a>(&'a Names, Challenge);

impl<'a> Open<'a> {
    async fn new(names: &'a Names, challenge: Challenge) -> Self {
        names.own_challenges.borrow_mut().push(challenge.clone());
        let open = Self(names, challenge);
        names.publish_challenges();
        names.opened.update(|count| count + 1);
        names.has_news.notify_one();
        let number = names.opened.get();
        let hearing = async {
            while names.heard.get() < number {
                sleep(CHECK_IF_HEARD_EVERY).await;
            }
        };
        timeout(WAIT_FOR_FLEET, hearing).await.ok();
        open
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.own_challenges.borrow_mut().retain(|other| *other != self.1);
        self.0.publish_challenges();
    }
}
