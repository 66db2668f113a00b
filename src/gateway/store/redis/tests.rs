//! The script against the Rust core, on one virtual clock and in a real Redis.

use std::process::{Child, Command, Stdio};
use std::task::Waker;

use fastrand::Rng;
use redis::Client;
use tempfile::TempDir;

use super::node::SCRIPT;
use super::*;
use crate::limit::{
    Claim, Claims, DAY, MILLISECOND, Nanos, Reservation, SECOND, Step, whole_seconds,
};
use crate::policy::{ConnectionInfo, Policy, Scheme};
use crate::tools::fuzz::{NOW as START, load};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

struct Server {
    process: Child,
    connection: redis::Connection,
    script: String,
    _folder: TempDir,
}

impl Server {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("socket");
        let mut command = Command::new("redis-server");
        command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket);
        let process = command.current_dir(folder.path()).stdout(Stdio::null()).spawn().unwrap();
        let client = Client::open(format!("unix://{}", socket.display())).unwrap();
        let connect = |_| {
            client
                .get_connection()
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
                .ok()
        };
        let mut connection = (0..3000).find_map(connect).unwrap();
        // Keys expire in real time, which must not overtake the virtual clock.
        let script = SCRIPT
            .replace("redis.call('TIME')", "{ ARGV[3], ARGV[4] }")
            .replace("SLACK = SECOND", "SLACK = DAY");
        let script = redis::cmd("SCRIPT").arg("LOAD").arg(script).query(&mut connection).unwrap();
        Self { process, connection, script, _folder: folder }
    }

    fn run(&mut self, ops: &[Op], now: Nanos) -> Vec<Answer> {
        let real = node::script_call(std::iter::once(ops), None);
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.script);
        for argument in real.args_iter().skip(2) {
            if let redis::Arg::Simple(bytes) = argument {
                call.arg(bytes);
            }
        }
        let reply: Vec<u8> =
            call.arg(now / SECOND).arg(now % SECOND / 1000).query(&mut self.connection).unwrap();
        let mut reply = &reply[..];
        ops.iter().map(|_| Answer::take(&mut reply)).collect()
    }

    /// A whole request with this response. Each limit's `remaining`, or else the `retry_after`.
    fn request(
        &mut self,
        claims: &[Claim],
        status: u16,
        reported: u64,
        now: Nanos,
    ) -> Result<Vec<u64>, u64> {
        let op = |claim: &Claim, verb| {
            let mut op = Op::new(verb, claim);
            op.extra = u64::from(verb != Verb::Spend);
            op
        };
        let first =
            |claim| op(claim, if claim.is_spent_on_admission() { Verb::Spend } else { Verb::Hold });
        let mut answers = self.run(&claims.iter().map(first).collect::<Vec<_>>(), now);
        if let Some(refuser) = answers.iter().position(Answer::refuses) {
            if answers.iter().all(|answer| answer.status != Status::Banned) {
                let charged = claims.iter().filter(|claim| claim.limit.charging.refused_too);
                let mut ops: Vec<_> = charged.map(|claim| op(claim, Verb::Refuse)).collect();
                ops.extend(Op::on_ban(Verb::Strike, &claims[refuser]));
                self.run(&ops, now);
            }
            let peeks: Vec<_> = claims.iter().map(|claim| op(claim, Verb::Peek)).collect();
            let waits = self.run(&peeks, now).into_iter().map(|answer| answer.retry_in);
            return Err(waits.map(whole_seconds).fold(1, u64::max));
        }
        for (claim, answer) in
            claims.iter().zip(&mut answers).filter(|(c, _)| !c.is_spent_on_admission())
        {
            let mut settle = op(claim, Verb::Settle);
            settle.cost = claim
                .charge(status, |claim| claim.limit.charging.reported_cost.then_some(reported));
            *answer = self.run(&[settle], now)[0];
        }
        Ok(answers.iter().map(|answer| answer.remaining).collect())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn in_memory(claims: Claims, status: u16, reported: u64, now: Nanos) -> Result<Vec<u64>, u64> {
    let mut reservation = Reservation::new(claims, now);
    if let Step::Denied(denial) = reservation.poll(now, 0, Waker::noop()) {
        return Err(denial.retry_after);
    }
    reservation.settle(now, status, |claim| claim.limit.charging.reported_cost.then_some(reported));
    Ok(reservation.claims().iter().map(|claim| claim.survey(now).0.remaining).collect())
}

fn policy(text: &str) -> Policy {
    load(&format!("redis.url = 'redis://unused'\n{text}")).policy
}

fn one_limit(settings: &str) -> Policy {
    let route = "listeners.address = ':1'\nroutes = { respond = {}, limits = 'a' }";
    policy(&format!("{route}\nlimits.a = {{ {settings} }}"))
}

fn claims<'p>(policy: &'p Policy, path: &str, address: &str, key: &str) -> Claims<'p> {
    let request = http::Request::get(path).header("host", "a").header("x-api-key", key);
    let (head, ()) = request.body(()).unwrap().into_parts();
    let peer = ConnectionInfo::new(address.parse().unwrap(), Scheme::Http, 80);
    policy.resolve(&head, &peer).unwrap().all_claims(&[]).unwrap()
}

fn random_limit(rng: &mut Rng, algorithm: usize) -> String {
    let rate = format!("rate = '{}/{}s'", rng.u8(3..12), rng.u8(1..8));
    let shape = match algorithm {
        0 => format!("{rate}\nburst = {}", rng.u8(3..12)),
        1 => format!("algorithm = 'leaky_bucket'\n{rate}\nburst = 3\nqueue = 0"),
        2 => format!("algorithm = 'fixed_window'\n{rate}"),
        3 => "algorithm = 'fixed_window'\nrate = '20/month'".into(),
        4 => format!("algorithm = 'sliding_log'\n{rate}"),
        5 => format!("algorithm = 'sliding_counter'\n{rate}"),
        _ => return "algorithm = 'concurrency'\nmax = 2".into(),
    };
    let ban = "ban = { after = 3, within = '2s', duration = '3s', max_duration = '9s' }";
    let extras =
        ["", "", "count_statuses = [401]", "count_refused = true", "cost_header = 'C'", ban];
    format!("{shape}\n{}", extras[rng.usize(..extras.len())])
}

#[test]
#[ignore = "needs redis-server"]
fn the_same_traces_give_the_same_decisions_in_rust_and_in_redis() {
    let (mut server, mut outcomes) = (Server::start(), [0, 0]);
    for seed in 0..147 {
        let mut rng = Rng::with_seed(seed);
        let (first, second) = (
            random_limit(&mut rng, seed as usize % 7),
            random_limit(&mut rng, seed as usize / 7 % 7),
        );
        let text = format!(
            "redis.prefix = '{seed}'\nlisteners = [{{ address = ':1' }}]\nroute_defaults.respond = {{}}
             routes = [{{ path = '/0', limits = ['a'] }}, {{ path = '/1', limits = ['a', 'b'] }},
                       {{ path = '/2', limits = ['b', 'a'], cost = 3 }}]
             [limits.a]\n{first}\n[limits.b]\n{second}"
        );
        let (policy, mut now) = (policy(&text), START);
        for step in 0..80 {
            now += match rng.u8(..20) {
                0..8 => 0,
                8..13 => rng.u64(..8) * 250 * MILLISECOND,
                13..19 => rng.u64(..1_000_000) * 1000,
                _ if text.contains("month") => rng.u64(..400) * DAY,
                _ => rng.u64(..20) * SECOND,
            };
            let claims = claims(&policy, &format!("/{}", rng.u8(..3)), "192.0.2.1", "");
            let (status, reported) = ([200, 401][rng.usize(..2)], rng.u64(..15));
            let in_redis = server.request(&claims, status, reported, now);
            assert_eq!(
                in_redis,
                in_memory(claims, status, reported, now),
                "step {step} of\n{text}"
            );
            outcomes[usize::from(in_redis.is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 2000), "the traffic is one-sided: {outcomes:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_hold_lasts_while_it_is_renewed_and_is_released_only_once() {
    let policy = one_limit("algorithm = 'concurrency', max = 2");
    let (mut server, claims) = (Server::start(), claims(&policy, "/", "192.0.2.1", ""));
    let mut run = |verb, id, second: u64| {
        let mut op = Op::new(verb, &claims[0]);
        op.extra = id;
        server.run(&[op], START + second * SECOND)[0]
    };
    assert_eq!(
        [1, 2, 3].map(|id| run(Verb::Hold, id, 0).status),
        [Status::Fits, Status::Fits, Status::Busy]
    );
    run(Verb::Renew, 1, 8);
    assert_eq!([9, 10].map(|second| run(Verb::Peek, 0, second).remaining), [0, 1]);
    run(Verb::Hold, 4, 10);
    assert_eq!([1, 1, 2].map(|id| run(Verb::Settle, id, 11).remaining), [1, 1, 1]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_late_charge_counts_once_and_as_far_as_it_still_would() {
    let mut server = Server::start();
    // 8 units at each of these seconds, as seen at second 150.
    let times = [30, 100, 149];
    for (algorithm, remaining) in [
        ("fixed_window", [60, 60, 52]),
        ("sliding_counter", [60, 56, 48]),
        ("sliding_log", [60, 52, 44]),
        ("token_bucket", [60, 60, 53]),
    ] {
        let policy = one_limit(&format!("algorithm = '{algorithm}', rate = '60/min'"));
        let claims = claims(&policy, "/", "192.0.2.1", "");
        let mut charge = |number: usize| {
            let mut op = Op::new(Verb::Charge, &claims[0]);
            (op.cost, op.extra, op.lag) = (8, number as u64 + 1, START + times[number] * SECOND);
            server.run(&[op], START + 150 * SECOND)[0].remaining
        };
        assert_eq!([0, 1, 2].map(&mut charge), remaining, "{algorithm}");
        assert_eq!([1, 2].map(charge), [remaining[2]; 2], "{algorithm}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_large_log_keeps_few_fields_and_never_admits_early() {
    let policy = one_limit("algorithm = 'sliding_log', rate = '20000/4096s'");
    let (mut server, claims) = (Server::start(), claims(&policy, "/", "192.0.2.1", ""));
    let at = |request: u64| START + request * 100 * MILLISECOND;
    for request in 1..=20_000 {
        assert!(!server.run(&[Op::new(Verb::Spend, &claims[0])], at(request))[0].refuses());
    }
    let keys: Vec<Vec<u8>> = redis::cmd("KEYS").arg("*").query(&mut server.connection).unwrap();
    let mut seen_at = |request| {
        let left = server.run(&[Op::new(Verb::Peek, &claims[0])], at(request) + 4096 * SECOND);
        let fields: u64 = redis::cmd("HLEN").arg(&keys[0]).query(&mut server.connection).unwrap();
        (left[0].remaining, fields)
    };
    // Beside the state: 4,096 charges, and then a field for each second.
    assert_eq!(seen_at(0), (0, 1 + 4096 + 1591));
    assert_eq!([1, 4095, 9999, 10_000].map(|it| seen_at(it).0), [1, 4095, 9990, 10_000]);
    assert_eq!(seen_at(20_000), (20_000, 1));
}

/// Each line of the fixture is a key's name, a field and its value, the last in hex.
#[test]
#[ignore = "needs redis-server"]
fn keys_of_version_1_open_whole() {
    let policy = policy(&std::fs::read_to_string(format!("{FIXTURES}/state.toml")).unwrap());
    let (known, stranger) = (
        claims(&policy, "/", "192.0.2.1", "acme-key"),
        claims(&policy, "/", "2001:db8::1", "unknown"),
    );
    let mut server = Server::start();
    let [counts, late] = ["v1", "v1-late"]
        .map(|name| std::fs::read_to_string(format!("{FIXTURES}/{name}.redis")).unwrap());
    for line in counts.lines().chain(late.lines()) {
        let [key, field, value] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        redis::cmd("HSET")
            .arg(key)
            .arg(field)
            .arg(hex::decode(value).unwrap())
            .exec(&mut server.connection)
            .unwrap();
    }
    let later = START + 60 * SECOND;
    assert_eq!(server.request(&known, 200, 0, later), Ok(vec![1, 6, 996, 16, 26]));
    assert_eq!(server.request(&stranger, 200, 0, later), Err(2 * 86_400 - 60));

    // A late charge adds this gateway's number to those of the others.
    let mut charge = Op::new(Verb::Charge, &known[2]);
    (charge.extra, charge.lag) = (1, later);
    assert_eq!(server.run(&[charge], later)[0].remaining, 995);
    let (key, others) = late.trim_end().split_once(" c ").unwrap();
    let numbers: Vec<u8> =
        redis::cmd("HGET").arg(key).arg("c").query(&mut server.connection).unwrap();
    assert_eq!(hex::encode(&numbers[16..]), others);
}
