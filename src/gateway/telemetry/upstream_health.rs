//! How an upstream is doing, judged by what its clients get. Time is an argument.

use std::collections::VecDeque;

use crate::config::words::{length, plural, share};
use crate::limit::{MILLISECOND, Nanos, SECOND};

const WINDOW: Nanos = 10 * SECOND;
/// What is usual follows a lasting change in about this long.
const LEARNT_IN: Nanos = 600 * SECOND;
/// So many times what is usual is trouble, once it is also past the floor below.
const UNUSUAL: f64 = 4.0;
const SILENT_FROM: Nanos = 5 * SECOND;
/// Requests that end unanswered are evidence of a hang until none has for this long.
const UNANSWERED_FOR: Nanos = 60 * SECOND;
const SLOW_FROM: Nanos = 500 * MILLISECOND;
const PILE_FROM: u64 = 10;
/// Fewer failures than this are bad luck, unless they are half of all requests.
const FEW: u64 = 3;
const FAILING_FROM_PERCENT: u64 = 5;

/// An upstream's totals since the start, and how it stands now.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub(crate) at: Nanos,
    pub(crate) responses: u64,
    /// The time that those took, less that for their clients' uploads.
    pub(crate) seconds: f64,
    /// Responses with a 5xx status, and those that it cut short.
    pub(crate) bad_responses: u64,
    pub(crate) errors: u64,
    pub(crate) abandoned: u64,
    pub(crate) shed: u64,
    /// Requests that wait for it, and not for their own clients.
    pub(crate) in_flight: u64,
    pub(crate) servers: u64,
    pub(crate) servers_in_trouble: u64,
}

/// The worst first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum HealthState {
    Failing,
    Stalled,
    Full,
    PilingUp,
    Slow,
    Degraded,
    /// It is silent, but no client has been failed. Long polls look just like the start of a hang.
    Waiting,
    Up,
    /// No request has ended of late, so nothing is known.
    #[default]
    Idle,
}

impl HealthState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Stalled => "stalled",
            Self::Full => "full",
            Self::PilingUp => "piling_up",
            Self::Slow => "slow",
            Self::Degraded => "degraded",
            Self::Waiting => "waiting",
            Self::Up => "up",
            Self::Idle => "idle",
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Health {
    pub(crate) state: HealthState,
    /// What was seen, where that is trouble.
    pub(crate) detail: Option<String>,
}

#[derive(Default)]
pub(crate) struct HealthWatch {
    readings: VecDeque<Reading>,
    /// Since then requests have waited, and none has been answered.
    silent_since: Option<Nanos>,
    /// Requests that have failed or lost their clients since its last answer.
    unanswered: u64,
    last_unanswered_at: Nanos,
    usual_seconds: Usual,
    usual_in_flight: Usual,
    pub(crate) health: Health,
}

/// A mean of all so far, and later of about the last [`LEARNT_IN`].
#[derive(Default)]
struct Usual {
    mean: f64,
    learnt_for: Nanos,
}

impl Usual {
    fn learn(&mut self, value: f64, lasted: Nanos, is_trouble: bool) {
        if is_trouble && !self.is_known() {
            return;
        }
        self.learnt_for = (self.learnt_for + lasted).min(LEARNT_IN);
        // Or trouble soon after a start would be usual at once.
        let over = if is_trouble { LEARNT_IN } else { self.learnt_for };
        self.mean += (value - self.mean) * (lasted as f64 / over.max(1) as f64).min(1.0);
    }

    fn is_known(&self) -> bool {
        self.learnt_for > 0
    }

    fn is_exceeded_by(&self, value: f64) -> bool {
        self.is_known() && value > UNUSUAL * self.mean
    }
}

impl HealthWatch {
    /// To be called every second or two.
    pub(crate) fn follow(&mut self, now: Reading) {
        if self.readings.is_empty() {
            self.readings.push_back(Reading { at: now.at, ..Reading::default() });
        }
        while self.readings.get(1).is_some_and(|second| second.at + WINDOW <= now.at) {
            self.readings.pop_front();
        }
        let (first, last) = (self.readings[0], self.readings[self.readings.len() - 1]);
        let (step, window) = (now.since(&last), now.since(&first));
        self.readings.push_back(now);

        let is_awaited = now.in_flight > 0 || window.abandoned > 0;
        self.silent_since =
            (step.responses == 0 && is_awaited).then(|| self.silent_since.unwrap_or(now.at));
        if step.responses > 0 || now.at > self.last_unanswered_at + UNANSWERED_FOR {
            self.unanswered = 0;
        }
        if step.responses == 0 && step.abandoned + step.errors > 0 {
            self.unanswered += step.abandoned + step.errors;
            self.last_unanswered_at = now.at;
        }
        let (state, detail) = self.judge((&window, &step), last.in_flight, now.at);
        self.health = Health { state, detail };

        if step.responses > 0 {
            let is_trouble = state != HealthState::Up;
            // Long polls are usual too, before any of them has been answered.
            let in_flight = step.mean_in_flight().max(now.in_flight as f64);
            self.usual_in_flight.learn(in_flight, step.at, is_trouble);
            // Errors come fast, and would make the recovery look slow.
            if state != HealthState::Failing {
                self.usual_seconds.learn(step.mean_seconds(), step.at, state == HealthState::Slow);
            }
        }
    }

    fn judge(
        &self,
        (it, step): (&Reading, &Reading),
        in_flight_before: u64,
        now: Nanos,
    ) -> (HealthState, Option<String>) {
        use HealthState::*;
        let ended = it.responses + it.errors;
        let failed = (it.errors + it.bad_responses).min(ended);
        let is_frequent = failed >= FEW && 100 * failed >= FAILING_FROM_PERCENT * ended;
        if is_frequent || (failed > 0 && 2 * failed >= ended) {
            return (Failing, Some(format!("{} of its requests fail", share(failed, ended))));
        }
        let silence = self.silent_since.map_or(0, |since| now - since);
        let is_silent =
            silence >= SILENT_FROM && seconds(silence) > UNUSUAL * self.usual_seconds.mean;
        let silent_for =
            || format!("it has answered no request for {}", length(silence / SECOND * SECOND));
        if is_silent && self.unanswered >= FEW {
            let lost = self.unanswered;
            return (
                Stalled,
                Some(format!("{}, and {lost} have ended without an answer", silent_for())),
            );
        }
        if it.shed > 0 {
            return (Full, Some("requests are being shed with 503".into()));
        }
        // The window's mean lags behind a rise in traffic.
        let explained =
            self.usual_in_flight.mean.max(it.mean_in_flight().max(step.mean_in_flight()) / 2.0);
        let pile = it.in_flight.min(in_flight_before);
        if self.usual_in_flight.is_known() && pile >= PILE_FROM && pile as f64 > UNUSUAL * explained
        {
            return (PilingUp, Some(format!("{} wait for it", plural(it.in_flight, "request"))));
        }
        let mean = it.mean_seconds();
        if it.responses >= FEW
            && mean >= seconds(SLOW_FROM)
            && self.usual_seconds.is_exceeded_by(mean)
        {
            let (mean, usual) = (in_words(mean), in_words(self.usual_seconds.mean));
            return (Slow, Some(format!("it takes {mean} to answer, where {usual} is usual")));
        }
        if it.abandoned >= FEW && it.abandoned >= it.responses {
            let gone = share(it.abandoned, it.abandoned + ended);
            return (Slow, Some(format!("{gone} of its clients leave before it answers")));
        }
        match it.servers_in_trouble {
            0 if is_silent && it.in_flight > 0 => {
                let usual = in_words(self.usual_seconds.mean);
                let detail = format!("{}, where {usual} is usual", silent_for());
                (Waiting, self.usual_seconds.is_known().then_some(detail))
            }
            0 => (if it.responses > 0 { Up } else { Idle }, None),
            ill => {
                let state = if ill == it.servers && it.responses == 0 { Failing } else { Degraded };
                (state, Some(format!("{ill} of {} in trouble", plural(it.servers, "server"))))
            }
        }
    }
}

impl Reading {
    /// The time and the totals become differences. A reload can start `shed` again.
    fn since(&self, earlier: &Self) -> Self {
        Self {
            at: self.at - earlier.at,
            responses: self.responses - earlier.responses,
            seconds: self.seconds - earlier.seconds,
            bad_responses: self.bad_responses - earlier.bad_responses,
            errors: self.errors - earlier.errors,
            abandoned: self.abandoned - earlier.abandoned,
            shed: self.shed.saturating_sub(earlier.shed),
            ..*self
        }
    }

    /// By Little's law, what the requests that were answered account for.
    fn mean_in_flight(&self) -> f64 {
        self.seconds / seconds(self.at).max(1.0)
    }

    fn mean_seconds(&self) -> f64 {
        self.seconds / self.responses.max(1) as f64
    }
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

fn in_words(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.0}ms", (seconds * 1e3).ceil())
    } else {
        format!("{seconds:.1}s")
    }
}

#[cfg(test)]
mod tests {
    use super::HealthState::*;
    use super::*;

    type Change<'a> = &'a dyn Fn(&mut Reading);

    #[derive(Default)]
    struct Run(HealthWatch, Reading);

    impl Run {
        /// The state after so many steps of two seconds, each with this change.
        fn after(&mut self, steps: u32, change: impl Fn(&mut Reading)) -> HealthState {
            for _ in 0..steps {
                self.1.at += 2 * SECOND;
                change(&mut self.1);
                self.0.follow(self.1);
            }
            self.0.health.state
        }
    }

    fn answers(count: u64, each: f64) -> impl Fn(&mut Reading) {
        move |it| {
            it.responses += count;
            it.seconds += count as f64 * each;
            it.in_flight = (count as f64 * each / 2.0) as u64;
        }
    }

    fn calm() -> Run {
        let mut run = Run::default();
        assert_eq!((run.after(9, |_| ()), run.after(30, answers(100, 0.02))), (Idle, Up));
        run
    }

    #[test]
    fn each_kind_of_trouble_shows_within_the_window_and_ends_with_its_cause() {
        let served = || answers(100, 0.02);
        let troubles: [(HealthState, Change); 9] = [
            (Failing, &|it| it.errors += 1),
            (Failing, &|it| (served()(it), it.bad_responses += 10).0),
            (Waiting, &|it| it.in_flight = 1),
            (Stalled, &|it| (it.in_flight, it.abandoned) = (0, it.abandoned + 1)),
            (Full, &|it| (served()(it), it.shed += 1).0),
            (PilingUp, &|it| (served()(it), it.in_flight = 40).0),
            (Slow, &answers(10, 2.0)),
            (Slow, &|it| (served()(it), it.abandoned += 200).0),
            (Degraded, &|it| (served()(it), (it.servers, it.servers_in_trouble) = (3, 1)).0),
        ];
        for (state, trouble) in troubles {
            let mut run = calm();
            assert_eq!([5, 30].map(|steps| run.after(steps, trouble)), [state; 2]);
            run.1.servers_in_trouble = 0;
            assert_eq!(run.after(6, served()), Up, "{state:?}");
        }
    }

    #[test]
    fn first_long_polls_are_no_trouble_alone_or_among_other_requests() {
        let mut run = Run::default();
        assert_eq!(run.after(100, |it| it.in_flight = 50), Waiting);
        // Now and then a client closes its page.
        for _ in 0..9 {
            run.1.abandoned += 1;
            assert!((0..40).all(|_| run.after(1, |_| ()) == Waiting));
        }
        assert_eq!(run.0.health.detail, None);

        let (mut run, served) = (Run::default(), answers(100, 0.02));
        assert!((0..30).all(|_| run.after(1, |it| (served(it), it.in_flight = 50).0) == Up));
    }

    #[test]
    fn a_quiet_upstream_that_hangs_stays_stalled_while_its_clients_give_up() {
        let mut run = calm();
        assert_eq!(run.after(9, |it| it.in_flight = 1), Waiting);
        let states = [(); 5].map(|()| {
            run.1.abandoned += 1;
            run.after(15, |_| ())
        });
        assert_eq!(states, [Waiting, Waiting, Stalled, Stalled, Stalled]);
    }

    #[test]
    fn long_polls_a_stray_error_and_more_traffic_are_no_trouble() {
        let mut run = Run::default();
        assert_eq!(run.after(30, answers(20, 30.0)), Up);
        assert_eq!(run.after(10, |_| ()), Idle);

        let mut run = calm();
        run.1.errors += 2;
        assert_eq!(run.after(1, answers(100, 0.02)), Up);
        assert!((0..20).all(|_| run.after(1, answers(10_000, 0.02)) == Up));
    }
}
