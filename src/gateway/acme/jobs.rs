//! Does what is due for one name, and notes how it went.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use instant_acme::SuggestedWindow;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::account::sign_in;
use super::certificate::Millis;
use super::failure::Failure;
use super::http::Http;
use super::names::Names;
use super::order::{identify, obtain};
use super::record::{Record, now, show};
use super::schedule::Job;

const LONGEST_ORDER: Duration = Duration::from_secs(600);

pub(super) async fn run(names: Rc<Names>, name: String) {
    catch_up(&names, &name).await;
    let Some(record) = names.record(&name) else { return };
    let http = Http::new(names.surroundings().setup.connector.clone());
    match record.due(now()) {
        Some(Job::Order) => order(&names, &http, record).await,
        Some(Job::Ask) => ask(&names, &http, record).await,
        None => {}
    }
}

/// Another gateway with the same folder may have done the job.
async fn catch_up(names: &Names, name: &str) {
    let (storage, name) = (names.surroundings().storage.clone(), name.to_owned());
    let reading = spawn_blocking(move || (storage.record(&name), storage.account()));
    if let Ok((record, account)) = reading.await {
        record.into_iter().flatten().for_each(|record| _ = names.adopt(record));
        account.into_iter().flatten().for_each(|account| names.adopt_account(account));
    }
}

async fn order(names: &Names, http: &Http, mut record: Record) {
    let name = record.name.clone();
    info!(
        "ordering a certificate for {name} from {}",
        names.surroundings().setup.settings.authority()
    );
    let outcome = timeout(LONGEST_ORDER, obtain(names, http, &record)).await;
    match outcome.unwrap_or_else(|_| Err(Failure::refusal("the CA did not finish in time"))) {
        Ok((certificate, challenge)) => {
            let (ends, now) = (certificate.ends, now());
            record.note_issued(certificate, challenge);
            let by = challenge.map(|kind| format!(" by {}", kind.name())).unwrap_or_default();
            info!("got a certificate for {name}{by}, which ends at {}", show(ends));
            // Or orders would follow without pause.
            if record.due(now) == Some(Job::Order) {
                let cause = "the new certificate is due for renewal already, so check the clock";
                warn!("for {name}, {cause}");
                let wait = ends.saturating_sub(now) / 2;
                record.note_failure(Failure { wait, ..Failure::refusal(cause) }, now);
            }
            names.adopt(record);
        }
        Err(failure) => {
            let cause = failure.cause.clone();
            let retry = show(record.note_failure(Failure { wait: http.wait(), ..failure }, now()));
            let in_use = record.certificate.as_ref().map(|it| it.ends).filter(|ends| now() < *ends);
            names.adopt(record);
            match in_use.map(show) {
                Some(ends) => warn!(
                    "cannot renew the certificate for {name}, which ends at {ends}; \
                     the next try is at {retry}: {cause}"
                ),
                None => error!(
                    "cannot get a certificate for {name}; the next try is at {retry}: {cause}"
                ),
            }
        }
    }
}

/// Many CAs give no advice, so a failure is no news.
async fn ask(names: &Names, http: &Http, mut record: Record) {
    let before = record.renews_at();
    let advice = advice(names, http, &record).await;
    record.note_advice(advice, now());
    if let Some(time) = record.renews_at().filter(|time| Some(*time) != before) {
        info!(
            "as the CA advises, the certificate for {} is renewed at {}",
            record.name,
            show(time)
        );
    }
    names.adopt(record);
}

async fn advice(names: &Names, http: &Http, record: &Record) -> Option<(Range<Millis>, Millis)> {
    let id = identify(record.certificate.as_ref()?)?;
    let account = sign_in(names, http, None).await.ok()?;
    let (advice, holds_for) = account.renewal_info(&id).await.ok()?;
    let SuggestedWindow { start, end } = advice.suggested_window;
    let [start, end] = [start, end].map(|time| time.unix_timestamp().max(0) as Millis * 1000);
    Some((start..end, holds_for.as_millis() as Millis))
}
