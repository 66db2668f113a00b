//! When to order, to try again and to ask the CA for advice. Time is an argument.

use std::ops::Range;

use super::certificate::{Certificate, Millis};
use super::failure::Failure;
use super::record::Record;
use crate::gateway::tls::{CertificateState, ChallengeKind};

pub(super) const SECOND: Millis = 1000;
pub(super) const MINUTE: Millis = 60 * SECOND;
pub(super) const HOUR: Millis = 60 * MINUTE;
pub(super) const DAY: Millis = 24 * HOUR;

const SHORT_LIFE: Millis = 10 * DAY;
const LONGEST_WAIT: Millis = DAY;
const ASK_EVERY: Millis = 6 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Job {
    Order,
    /// For renewal information, as in RFC 9773.
    Ask,
}

impl Record {
    pub(super) fn due(&self, now: Millis) -> Option<Job> {
        // A time that is further off than any wait was set under a wrong clock.
        let has_come = |time: Millis| time <= now || time - now > 2 * LONGEST_WAIT;
        if self.renews_at().is_none_or(|time| time <= now) {
            return self.backoff.iter().all(|it| has_come(it.retry_ms)).then_some(Job::Order);
        }
        has_come(self.ask_ms).then_some(Job::Ask)
    }

    /// With a third of its life left, or half of a short one. The CA may advise another time, but
    /// neither too late to get over a failure, nor so early that orders would follow without end.
    pub(super) fn renews_at(&self) -> Option<Millis> {
        let certificate = self.certificate.as_ref()?;
        let (ends, life) = (certificate.ends, certificate.life());
        let usual = ends - life / if life < SHORT_LIFE { 2 } else { 3 };
        let earliest = certificate.starts.saturating_add((life / 10).min(HOUR));
        Some(self.advised_ms.map_or(usual, |time| time.max(earliest).min(ends - life / 4)))
    }

    pub(super) fn state(&self, now: Millis) -> CertificateState {
        match &self.certificate {
            None => CertificateState::Missing,
            Some(it) if now >= it.ends => CertificateState::Expired,
            Some(it) if now >= it.ends - it.life() / 6 => CertificateState::Expiring,
            Some(_) => CertificateState::Valid,
        }
    }

    pub(super) fn note_issued(&mut self, certificate: Certificate, by: Option<ChallengeKind>) {
        *self = Self {
            updated_ms: certificate.pem.obtained_ms,
            certificate: Some(certificate),
            challenge: by.or(self.challenge),
            ..Self::new(&self.name)
        };
    }

    /// Returns the time of the next try.
    pub(super) fn note_failure(&mut self, failure: Failure, now: Millis) -> Millis {
        let mut backoff = self.backoff.take().unwrap_or_default();
        backoff.failures = backoff.failures.saturating_add(1);
        backoff.refusals = backoff.refusals.saturating_add(failure.is_refusal.into());
        let doublings = backoff.failures.saturating_sub(backoff.refusals).clamp(1, 8) - 1;
        // A try may fail both challenges, and Let's Encrypt allows five such failures an hour.
        let wait = match backoff.refusals {
            _ if !failure.is_refusal => ((5 * SECOND) << doublings).min(10 * MINUTE),
            ..=1 => 2 * MINUTE,
            2 => 15 * MINUTE,
            3 => 30 * MINUTE,
            4..=24 => HOUR,
            _ => 6 * HOUR,
        };
        let wait = self.within_life(wait, now).max(failure.wait).min(LONGEST_WAIT);
        let retry_ms = now + wait;
        (backoff.retry_ms, backoff.cause) = (retry_ms, failure.cause);
        (self.backoff, self.updated_ms) = (Some(backoff), self.next_time(now));
        retry_ms
    }

    /// None unless it waits after a failure. The count stays, so the next wait is no shorter.
    pub(super) fn without_wait(&self, now: Millis) -> Option<Self> {
        let mut record = Self { updated_ms: self.next_time(now), ..self.clone() };
        record.backoff.as_mut().filter(|it| now < it.retry_ms)?.retry_ms = now;
        Some(record)
    }

    /// `advice` is the window in which to renew, and how long that holds. Without any, the last stays.
    pub(super) fn note_advice(&mut self, advice: Option<(Range<Millis>, Millis)>, now: Millis) {
        let mut wait = ASK_EVERY;
        if let Some(((window, holds_for), certificate)) =
            advice.filter(|(window, _)| !window.is_empty()).zip(self.certificate.as_ref())
        {
            self.advised_ms = Some(window.start + certificate.seed % (window.end - window.start));
            wait = holds_for.clamp(MINUTE, LONGEST_WAIT);
        }
        // Failures from when the clock was ahead would raise alerts until the true renewal.
        if self.renews_at().is_some_and(|time| now < time) {
            self.backoff = None;
        }
        self.ask_ms = now + self.within_life(wait, now);
        self.updated_ms = self.next_time(now);
    }

    /// Shortens a wait, so that a short-lived certificate too gets many tries before it ends.
    fn within_life(&self, wait: Millis, now: Millis) -> Millis {
        let in_use = self.certificate.as_ref().filter(|it| now < it.ends);
        in_use.map_or(wait, |it| wait.min(it.life() / 48).max(SECOND))
    }
}
