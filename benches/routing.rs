//! The cost of finding a request's route, under both readings of its path, as routes are added.

#![allow(clippy::unwrap_used)]

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use http::request::Parts;
use sluicegate::bench::Gateway;

const ROUTE_COUNTS: [usize; 4] = [10, 100, 1000, 10_000];
/// The same at every size, so that only the routes take more memory.
const REQUESTS: usize = 1024;

/// What tells routes apart, and a request for one. `#` stands for the route's number.
struct Layout {
    name: &'static str,
    route: &'static str,
    host: &'static str,
    path: &'static str,
}

const LAYOUTS: [Layout; 3] = [
    Layout {
        name: "prefix",
        route: r#"path = "/api/service#""#,
        host: "api.example.com",
        path: "/api/service#/orders/42",
    },
    Layout {
        name: "parameter",
        route: r#"path_exact = "/api/{tenant}/service#/{id}""#,
        host: "api.example.com",
        path: "/api/acme/service#/42",
    },
    Layout {
        name: "host",
        route: r#"hosts = ["tenant#.example.com"]"#,
        host: "tenant#.example.com",
        path: "/api/orders/42",
    },
];

fn numbered(pattern: &str, number: usize) -> String {
    pattern.replace('#', &format!("{number:05}"))
}

fn gateway(layout: &Layout, routes: usize) -> Gateway {
    let mut text = String::from(
        "listeners = [{ address = \"127.0.0.1:8080\" }]\n\
         route_defaults = { upstream = \"http://127.0.0.1:3000\" }\n",
    );
    for number in 0..routes {
        text += &format!("[[routes]]\nname = \"{number}\"\n{}\n", numbered(layout.route, number));
    }
    Gateway::new(text).unwrap()
}

/// Requests for routes picked at random, each checked to reach its own.
fn requests(layout: &Layout, routes: usize, gateway: &Gateway) -> Vec<Parts> {
    let mut random = fastrand::Rng::with_seed(1);
    let request = |_| {
        let number = random.usize(..routes);
        let request = http::Request::get(numbered(layout.path, number))
            .header(http::header::HOST, numbered(layout.host, number));
        let (head, ()) = request.body(()).unwrap().into_parts();
        assert_eq!(gateway.route(&head), Some(&*number.to_string()));
        head
    };
    (0..REQUESTS).map(request).collect()
}

fn routing(criterion: &mut Criterion) {
    for layout in &LAYOUTS {
        let mut group = criterion.benchmark_group(format!("routing/{}", layout.name));
        for routes in ROUTE_COUNTS {
            // Made on first use, so that a filter skips the reading of the other files.
            let mut prepared = None;
            group.bench_function(BenchmarkId::from_parameter(routes), |bencher| {
                let (gateway, requests) = &*prepared.get_or_insert_with(|| {
                    let gateway = gateway(layout, routes);
                    let requests = requests(layout, routes, &gateway);
                    (gateway, requests)
                });
                let mut turns = requests.iter().cycle();
                bencher.iter(|| gateway.route(black_box(turns.next().unwrap())));
            });
        }
        group.finish();
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(30)
        .nresamples(10_000);
    targets = routing
}
criterion_main!(benches);
