//! The pipeline on paused time.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::once;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until};

use super::reason::Reason;
use super::{Downstream, RequestGuard, ResponseBody, Snapshot, WorkerState, pacing, serve};
use crate::gateway::clock;
use crate::gateway::shield::Shield;
use crate::gateway::telemetry::Meters;
use crate::gateway::tls::{Opening, Proof};
use crate::http::Incoming;
use crate::http::response::Response;
use crate::limit::tests::key;
use crate::policy::{ConnectionInfo, Scheme, TlsInfo};
use crate::tools::fuzz::load;

const LOGIN: &str = "limits.a = { rate = '2/h' }\nlimits.b = { rate = '1/h', key = 'form:user' }";

/// One client, and a gateway whose only route answers by itself, behind the limits `a` and `b`.
struct Rig(Rc<WorkerState>, Rc<Downstream>, #[expect(dead_code, reason = "kept open")] TcpListener);

impl Rig {
    async fn new(settings: &str) -> Self {
        Self::answering("", settings).await
    }

    async fn answering(body: &str, settings: &str) -> Self {
        let route = format!("routes = [{{ respond.body = '{body}', limits = ['a', 'b'] }}]");
        let config = load(&format!("listeners.address = '127.0.0.1:0'\n{route}\n{settings}"));
        let snapshot = Snapshot {
            tracer: None,
            meters: Meters::new(&config.policy, std::iter::empty::<&String>(), None, None, None),
            listener_rules: Default::default(),
            managed: Arc::default(),
            server: config.server,
            policy: config.policy,
            header_styles: config.header_styles,
            upstreams: Vec::new(),
            fleet: None,
            waiting_room: Arc::default(),
            decision_cache: Arc::default(),
            bans: Arc::default(),
            auth: Vec::new(),
            revocations: Arc::default(),
        };
        // The clock's origin may be later than the moment at which this runtime was paused.
        sleep_until(clock::instant_of(clock::now())).await;
        Self::connect(WorkerState::new(snapshot.into(), None).into(), &Arc::default(), None).await
    }

    async fn connect(state: Rc<WorkerState>, shield: &Arc<Shield>, tls: Option<TlsInfo>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut peer = ConnectionInfo::new([192, 0, 2, 1].into(), Scheme::Http, 80);
        peer.tls = tls.map(Box::new);
        let permit = shield.admit(Some(key(1)), 1000, false).ok().unwrap();
        let (socket, task) = (Rc::new(RefCell::new(socket)), Waker::noop().clone());
        let opening = Opening { listener: key(0), proof: Proof::NotAsked };
        Self(state, Downstream::new(peer, opening, socket, permit, false, task).into(), listener)
    }

    /// Posts a form that takes `seconds` to arrive.
    async fn post(&self, form: &'static str, seconds: u64) -> Response<ResponseBody> {
        let request = http::Request::post("/").header("host", "a");
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let body: Incoming = Box::pin(StreamBody::new(once(async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok(Frame::data(Bytes::from(form)))
        })));
        let head = request.body(()).unwrap().into_parts().0;
        let guard = RequestGuard::begin(&self.1, &head);
        serve(head, Some(body), guard, None, self.0.clone()).await
    }

    /// The status, and after how many whole seconds it came.
    async fn timed(&self, form: &'static str, seconds: u64) -> (u16, u64) {
        let start = Instant::now();
        (self.post(form, seconds).await.status.as_u16(), start.elapsed().as_secs())
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_over_its_limit_is_refused_before_its_body_is_read() {
    let rig = Rig::new(LOGIN).await;
    assert_eq!(rig.timed("user=ann", 3).await, (200, 3));
    assert_eq!(rig.timed("user=bob", 3).await, (200, 3));
    assert_eq!(rig.timed("user=cy", 3).await, (429, 0));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_later_step_refuses_costs_its_address_nothing() {
    let rig = Rig::new(&format!("{LOGIN}\nserver.body_timeout = '20s'")).await;
    assert_eq!(rig.timed("user=ann", 0).await, (200, 0));
    assert_eq!(rig.timed("user=ann", 0).await, (429, 0));
    assert_eq!(rig.timed("user=bob", 60).await, (408, 20));
    assert_eq!(rig.timed("user=bob", 0).await, (200, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_held_until_the_responses_body_ends() {
    let slot = "limits.b = { algorithm = 'concurrency', max = 1, queue = 1 }";
    let rig = Rig::new(&format!("limits.a = {{ rate = '9/s' }}\n{slot}")).await;
    let first = rig.post("", 0).await.body;
    let send_slowly = async {
        sleep(Duration::from_secs(4)).await;
        drop(first);
    };
    assert_eq!(tokio::join!(rig.timed("", 0), send_slowly).0, (200, 4));
}

#[tokio::test(start_paused = true)]
async fn a_paced_refusal_tells_the_wait_that_is_left() {
    let rig = Rig::new("limits.a = { rate = '1/h' }\nlimits.b = { rate = '9/s' }").await;
    let start = Instant::now();
    assert_eq!(rig.timed("", 0).await, (200, 0));
    for _ in 0..1000 {
        let refusal = rig.post("", 0).await;
        if start.elapsed().as_secs() > 0 {
            assert_eq!(start.elapsed().as_secs(), 1);
            return assert_eq!(refusal.fields.get("retry-after"), Some("3599"));
        }
        assert_eq!(refusal.fields.get("retry-after"), Some("3600"));
    }
    panic!("no refusal was paced");
}

fn tls() -> Option<TlsInfo> {
    Some(TlsInfo { version: "TLSv1.3", server_name: None, fingerprint: None })
}

/// The longest wait, in whole seconds, of a paced address's refusals on 120 new TLS connections.
async fn longest_turn(settings: &str, budget: usize, drains_after: u64) -> u64 {
    let limits = "limits.a = { rate = '1/h' }\nlimits.b = { rate = '9/s' }";
    let (state, shield) =
        (Rig::new(&format!("{limits}\n{settings}")).await.0, Arc::<Shield>::default());
    shield.budget.resize(budget);
    let (pacer, mut rigs) = (Rig::connect(state.clone(), &shield, None).await, Vec::new());
    for _ in 0..120 {
        rigs.push(Rig::connect(state.clone(), &shield, tls()).await);
    }
    let start = Instant::now();
    for _ in 0..=100 {
        assert_eq!(pacer.timed("", 0).await.1, 0);
    }
    let waits = rigs.iter().map(async |rig| {
        let (refusal, waited) = (rig.post("", 0).await, start.elapsed().as_secs());
        assert_eq!(refusal.fields.get("retry-after"), Some(&*(3600 - waited).to_string()));
        waited
    });
    let drain = async {
        sleep(Duration::from_secs(drains_after)).await;
        shield.draining.set(()).unwrap();
    };
    tokio::join!(join_all(waits), drain).0.into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn refusals_take_turns_only_until_a_drain_and_while_the_address_has_room_to_spare() {
    assert_eq!(longest_turn("", 256 << 20, 60).await, 3);
    assert_eq!(longest_turn("", 256 << 20, 2).await, 2);
    assert_eq!(longest_turn("shield.connections_per_ip = 200", 256 << 20, 60).await, 1);
    assert_eq!(longest_turn("shield.connections_per_ip = 999", 10 << 20, 60).await, 2);
}

#[tokio::test(start_paused = true)]
async fn of_a_connections_streams_only_the_first_takes_a_turn_and_not_if_it_was_admitted() {
    let head = http::Request::new(()).into_parts().0;
    for (was_admitted, expected) in [(false, [5, 1]), (true, [1, 1])] {
        let rig = Rig::connect(Rig::new(LOGIN).await.0, &Arc::default(), tls()).await;
        let (snapshot, start) = (&rig.0.snapshot, Instant::now());
        (0..200).for_each(|_| _ = rig.1.permit.take_turn(clock::now(), &snapshot.server));
        let waits = [(); 2].map(|()| RequestGuard::begin(&rig.1, &head)).map(async |guard| {
            let mut refusal = Reason::Overloaded { retry_after: 1 };
            pacing::hold(&mut refusal, &guard, snapshot, was_admitted).await;
            start.elapsed().as_secs()
        });
        assert_eq!(join_all(waits).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn downloads_share_a_speed_that_is_within_two_percent_of_the_rate() {
    const CLIENTS: u64 = 4;
    for rate in [10_000, 3_333_333, 700_000_000, 1_000_000_000u64] {
        let (length, limit) =
            ((rate / 2).min(2_000_000), format!("unit = 'bytes', rate = '{rate}/s'"));
        let settings = format!("limits = {{ a = {{ {limit} }}, b.rate = '99999/s' }}");
        let rig = Rig::answering(&"x".repeat(length as usize), &settings).await;
        let (start, rounds) = (Instant::now(), (3 * rate).div_ceil(length * CLIENTS));
        let download = async || {
            for _ in 0..rounds {
                let mut body = rig.post("", 0).await.body;
                while body.frame().await.is_some() {}
            }
            start.elapsed().as_secs_f64()
        };
        let due = (rounds * length * CLIENTS) as f64 / rate as f64;
        let times = join_all((0..CLIENTS).map(|_| download())).await;
        let (first, last) =
            (times.iter().fold(due, |a, b| b.min(a)), start.elapsed().as_secs_f64());
        assert!(
            (last / due - 1.0).abs() < 0.02 && first > 0.9 * due,
            "{rate}: {times:?} for {due}"
        );
    }
}
