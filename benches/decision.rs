//! The cost of one decision: hash the key, take a ticket, poll it and settle it.
//!
//! The clock is virtual, so each key sees the same traffic however fast the machine is.

#![allow(clippy::panic)]

mod support;

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use sluicegate::bench::Gateway;

use support::{ALGORITHMS, SECOND, START, daily_allowance, gateway};

struct Crowd {
    name: &'static str,
    keys: u32,
    /// Requests from each key in a virtual second.
    rate: u64,
}

const CROWDS: [Crowd; 2] = [
    Crowd { name: "hot_key", keys: 1, rate: 1000 },
    Crowd { name: "million_keys", keys: 1_000_000, rate: 1 },
];

/// Clients that take turns in a shuffled order.
struct Traffic {
    gateway: Gateway,
    clients: Vec<u32>,
    turn: usize,
    now: u64,
    step: u64,
}

impl Traffic {
    /// Each key is charged `head_start` requests that never end, which keeps it live from then on.
    fn new(gateway: Gateway, crowd: &Crowd, head_start: u32, step: u64) -> Self {
        let mut clients: Vec<u32> = (0..crowd.keys).collect();
        for client in &clients {
            for _ in 0..head_start {
                assert!(gateway.decide(*client, START, false));
            }
        }
        fastrand::Rng::with_seed(1).shuffle(&mut clients);
        Self { gateway, clients, turn: 0, now: START, step }
    }

    /// A bucket refills exactly as fast as it is used, so it neither rests nor runs out.
    fn allowed(algorithm: &str, crowd: &Crowd) -> Self {
        let settings = match algorithm {
            "concurrency" => "max = 10".into(),
            "token_bucket" | "leaky_bucket" => format!("rate = \"{}/s\"\nburst = 10", crowd.rate),
            _ => format!("rate = \"{}/3s\"", 10 * crowd.rate),
        };
        let step = SECOND / crowd.rate / u64::from(crowd.keys);
        Self::new(gateway(algorithm, &settings), crowd, 2, step)
    }

    fn refused(algorithm: &str, crowd: &Crowd) -> Self {
        Self::new(gateway(algorithm, &daily_allowance(algorithm, 1)), crowd, 1, 1)
    }

    fn decide_next(&mut self) -> bool {
        self.turn = if self.turn + 1 == self.clients.len() { 0 } else { self.turn + 1 };
        self.now += self.step;
        self.gateway.decide(black_box(self.clients[self.turn]), self.now, true)
    }
}

fn decisions(criterion: &mut Criterion) {
    for crowd in &CROWDS {
        for (outcome, is_allowed) in [("allowed", true), ("refused", false)] {
            let prepare = if is_allowed { Traffic::allowed } else { Traffic::refused };
            let mut group = criterion.benchmark_group(format!("{}/{outcome}", crowd.name));
            for algorithm in ALGORITHMS {
                // Made on first use, so that a filter skips the filling of the other tables.
                let mut traffic = None;
                group.bench_function(algorithm, |bencher| {
                    let traffic = traffic.get_or_insert_with(|| prepare(algorithm, crowd));
                    bencher.iter(|| assert_eq!(traffic.decide_next(), is_allowed));
                });
            }
            group.finish();
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_millis(700))
        .sample_size(30)
        .nresamples(10_000);
    targets = decisions
}
criterion_main!(benches);
