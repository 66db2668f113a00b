//! Limits how much a connection reads before the others get a turn.
//!
//! One that has more to read joins a line. Only one leaves the line between two looks at the
//! sockets, so an ordinary request waits for one heavy connection and not for all of them.
//! Connections that flood have a slower line, which bounds the CPU that they take together.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_local, yield_now};
use tokio::time::{Instant, sleep_until};

use crate::gateway::proxy::Downstream;
use crate::gateway::shield::Standing;
use crate::limit::Key;

/// Work is measured in bytes of a head.
pub(super) const TURN: usize = 16 * 1024;
/// So many bytes of a body cost as much as one of a head.
pub(super) const BODY_PER_WORK: usize = 16;
/// Between two turns of the slow line.
const SLOW_PAUSE: Duration = Duration::from_millis(10);
const LANES: usize = 256;

thread_local! {
    static USUAL_LINE: Rc<Line> = Line::new(Duration::ZERO);
    static SLOW_LINE: Rc<Line> = Line::new(SLOW_PAUSE);
}

struct Line {
    /// A connection first waits in its address's lane. So addresses take turns, however many
    /// connections each has.
    lanes: [Mutex<()>; LANES],
    /// When the next turn may begin.
    front: Mutex<Instant>,
    pause: Cell<Duration>,
}

#[derive(Default)]
pub(super) struct Turn {
    pub(super) work_done: usize,
    in_line: Option<JoinHandle<()>>,
    downstream: Weak<Downstream>,
}

impl Turn {
    pub(super) fn new(downstream: &Rc<Downstream>) -> Self {
        Self { work_done: 0, in_line: None, downstream: Rc::downgrade(downstream) }
    }

    /// To be called while the connection has no request. A turn that was not used up starts afresh.
    pub(super) fn begin(&mut self) {
        if !self.is_over() {
            self.work_done = 0;
        }
    }

    /// The next read waits in line.
    pub(super) fn forfeit(&mut self) {
        self.work_done = TURN;
    }

    /// The next read waits in the slow line, if the connection's requests are futile.
    pub(super) fn forfeit_if_futile(&mut self) {
        let is_futile =
            |it: Rc<Downstream>| it.standing() == Standing::Poor && it.is_flooding(false);
        if self.downstream.upgrade().is_some_and(is_futile) {
            self.forfeit();
        }
    }

    /// If so, poll it only with something to read. Or each wake-up would take a turn of the line.
    pub(super) fn is_over(&self) -> bool {
        self.work_done >= TURN
    }

    /// Ready while there is some of the turn left. `head_bytes` are those of an unfinished head.
    pub(super) fn poll(&mut self, context: &mut Context<'_>, head_bytes: usize) -> Poll<()> {
        if self.is_over() {
            let join = || join_line(self.downstream.upgrade(), head_bytes >= TURN);
            let in_line = self.in_line.get_or_insert_with(join);
            ready!(Pin::new(in_line).poll(context)).ok();
            (self.work_done, self.in_line) = (0, None);
        }
        Poll::Ready(())
    }
}

/// In a task of its own, so that nothing but the runtime's look at the sockets ends the yield.
fn join_line(downstream: Option<Rc<Downstream>>, is_in_large_head: bool) -> JoinHandle<()> {
    let client = downstream.as_ref().and_then(|it| it.account.client());
    let is_flooding =
        |it: &Rc<Downstream>| it.permit.frames.is_exceeded() || it.is_flooding(is_in_large_head);
    let Some(downstream) = downstream.filter(is_flooding) else {
        return spawn_local(USUAL_LINE.with(Rc::clone).wait(client));
    };
    downstream.permit.slow_wait.begin();
    // A connection that ends meanwhile closes its socket at once.
    let downstream = Rc::downgrade(&downstream);
    spawn_local(async move {
        SLOW_LINE.with(Rc::clone).wait(client).await;
        downstream.upgrade().inspect(|it| it.permit.slow_wait.end());
    })
}

/// For a drain, whose time is too short to wait in it. It then moves as fast as the usual line.
pub(crate) fn speed_up_slow_line() {
    SLOW_LINE.with(|line| line.pause.set(Duration::ZERO));
}

impl Line {
    fn new(pause: Duration) -> Rc<Self> {
        let lanes = std::array::from_fn(|_| Mutex::default());
        Rc::new(Self { lanes, front: Instant::now().into(), pause: pause.into() })
    }

    async fn wait(self: Rc<Self>, client: Option<Key>) {
        let _lane = self.lanes[client.map_or(0, Key::to_bits) as usize % LANES].lock().await;
        let mut next_turn = self.front.lock().await;
        if Instant::now() < *next_turn {
            sleep_until(*next_turn).await;
        }
        yield_now().await;
        *next_turn = Instant::now() + self.pause.get();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.in_line.iter().for_each(JoinHandle::abort);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[test]
    fn a_light_task_waits_for_one_heavy_connection_at_a_time() {
        let runtime = tokio::runtime::LocalRuntime::new().unwrap();
        let turns = Rc::new(Cell::new(0));
        for turns in std::iter::repeat_n(turns.clone(), 20) {
            runtime.spawn_local(async move {
                let mut turn = Turn::default();
                loop {
                    turn.work_done = TURN;
                    poll_fn(|context| turn.poll(context, 0)).await;
                    turns.update(|turns| turns + 1);
                }
            });
        }
        let light = runtime.spawn_local(async move {
            for _ in 0..100 {
                yield_now().await;
            }
            turns.get()
        });
        let turns = runtime.block_on(light).unwrap();
        assert!((90..=100).contains(&turns), "{turns}");
    }

    #[test]
    fn addresses_take_turns_in_a_slow_line_at_its_pace() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let (line, began) = (Line::new(SLOW_PAUSE), Instant::now());
            let wait = async |client| {
                line.clone().wait(Some(Key::from_bits(client))).await;
                began.elapsed()
            };
            let waits = futures_util::future::join_all([1, 1, 1, 1, 2].map(wait)).await;
            assert_eq!(waits, [0, 2, 3, 4, 1].map(|turns| turns * SLOW_PAUSE));
        });
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_speeds_up_those_who_wait_in_the_slow_line_already() {
        let began = Instant::now();
        let waits = (0..100).map(|_| SLOW_LINE.with(Rc::clone).wait(None));
        let drain = async {
            sleep_until(began + SLOW_PAUSE * 3 / 2).await;
            speed_up_slow_line();
        };
        tokio::join!(futures_util::future::join_all(waits), drain);
        assert!((2 * SLOW_PAUSE..3 * SLOW_PAUSE).contains(&began.elapsed()));
    }
}
