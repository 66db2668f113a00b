//! A connection's wait in the slow line, for which its client must not time out.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// For the client to go on once it has been read again.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct SlowWait {
    is_on: Cell<bool>,
    ended: Cell<Option<Instant>>,
}

impl SlowWait {
    pub(crate) fn begin(&self) {
        self.is_on.set(true);
    }

    pub(crate) fn end(&self) {
        self.is_on.set(false);
        self.ended.set(Some(Instant::now()));
    }

    /// Puts off a deadline by which the client was to send something. Ask again when it has come.
    pub(crate) fn extend(&self, deadline: Instant) -> Instant {
        let unread_until = if self.is_on.get() { Some(Instant::now()) } else { self.ended.get() };
        unread_until.map_or(deadline, |until| deadline.max(until + GRACE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_deadline_comes_during_the_wait_or_just_after_it() {
        let (wait, deadline) = (SlowWait::default(), Instant::now());
        assert_eq!(wait.extend(deadline), deadline);
        wait.begin();
        tokio::time::advance(60 * GRACE).await;
        assert!(wait.extend(deadline) > Instant::now());
        wait.end();
        tokio::time::advance(60 * GRACE).await;
        assert_eq!(wait.extend(deadline), deadline + 61 * GRACE);
        assert_eq!(wait.extend(deadline + 99 * GRACE), deadline + 99 * GRACE);
    }
}
