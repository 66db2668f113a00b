use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::batch::{Batch, Encoded};
use super::book::Book;
use super::fold::{self, Fold};
use super::tally::{Lanes, MAX_TALLY_BYTES, Tally};
use super::time::{self, DAY, HOUR};
use super::writers::{Record, WriterId};
use super::*;
use crate::limit::Unit;

/// The first of January 2100, which is never past its time.
const START: i64 = 4_102_444_800;
const ALL: &str = "from=2000-01-01&to=2200-01-01";

struct Gateway {
    book: Book,
    lanes: Arc<Lanes>,
}

impl Gateway {
    fn start(folder: &TempDir, name: &str) -> Self {
        Self::with_room(folder, name, MAX_TALLY_BYTES)
    }

    fn with_room(folder: &TempDir, name: &str, bytes: usize) -> Self {
        let lanes = Arc::<Lanes>::default();
        let tally = Tally::new(lanes.clone(), bytes);
        let mut book = Book::open(folder.path().join(name), Role::Gateway, tally).unwrap();
        book.run("PRAGMA synchronous = OFF");
        book.write().unwrap();
        Self { book, lanes }
    }

    fn serve(&self, hour: i64, consumer: &str) {
        self.lanes.add(hour, Account { consumer, plan: "pro", route: "api" }, &Counts::SERVED);
    }

    fn fold(&mut self, steps: usize) {
        let connection = &mut self.book.file().unwrap().connection;
        let mut fold = Fold::begin(connection).unwrap();
        (0..steps).take_while(|_| fold.step(connection).unwrap()).count();
    }

    fn text(&mut self, query: &str) -> String {
        self.book.write().unwrap();
        self.fold(usize::MAX);
        let report = Report::open(&self.book.path, parse(query).unwrap(), Vec::new()).unwrap();
        let mut text = Vec::new();
        report.write(&mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    fn report(&mut self, query: &str) -> Value {
        serde_json::from_str(&self.text(query)).unwrap()
    }

    fn requests(&mut self, query: &str) -> BTreeMap<String, u64> {
        let row = |row: &Value| {
            (row["consumer"].as_str().unwrap_or_default().into(), row["requests"].as_u64().unwrap())
        };
        self.report(query)["consumers"].as_array().unwrap().iter().map(row).collect()
    }

    /// The next batch of this writer from the other's file, and the same one again.
    fn fetch(&mut self, other: &mut Self, writer: WriterId) -> bool {
        let held = self.book.file().unwrap().held(writer).unwrap();
        let batch = other.book.file().unwrap().batch_after(writer, held).unwrap();
        let batch = Vec::from_iter(batch.map(|batch| Encoded::check(batch.bytes).unwrap()));
        assert!(self.book.append(&batch).unwrap() && self.book.append(&batch).unwrap());
        !batch.is_empty()
    }
}

impl Book {
    fn run(&mut self, sql: &str) {
        self.file().unwrap().connection.execute_batch(sql).unwrap();
    }
}

fn parse(query: &str) -> Result<Query, query::Mistake> {
    Query::parse(|name| query.split('&').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')))
}

#[test]
fn every_file_ends_with_the_exact_totals_whatever_the_order_of_writes_folds_and_restarts() {
    for seed in 0..12 {
        let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(seed));
        let names = ["a", "b", "c"];
        let mut gateways = names.map(|name| Gateway::start(&folder, name));
        let mut writers = Vec::from_iter(gateways.iter().map(|it| it.book.id));
        let (mut hour, mut served) = (START, Vec::new());
        // Long names make for rebuilt batches that are cut.
        let consumer = |number: u8| number.to_string().repeat(if seed < 2 { 20_000 } else { 1 });
        for _ in 0..300 {
            let (one, step) = (random.usize(..3), random.usize(1..3));
            let [gateway, other] = gateways.get_disjoint_mut([one, (one + step) % 3]).unwrap();
            match random.u8(..40) {
                0 => hour += HOUR * random.i64(1..400),
                1 => {
                    gateway.book.close().unwrap();
                    *gateway = Gateway::start(&folder, names[one]);
                    writers.push(gateway.book.id);
                }
                2..6 => gateway.fold(random.usize(1..4)),
                6..16 => gateway.book.write().unwrap(),
                16..24 => _ = gateway.fetch(other, writers[random.usize(..writers.len())]),
                _ => {
                    served.push((hour, consumer(random.u8(..30))));
                    gateway.serve(hour, &served[served.len() - 1].1);
                }
            }
        }
        let mut fresh = Gateway::start(&folder, "fresh");
        for gateway in &mut gateways {
            gateway.book.write().unwrap();
            gateway.fold(random.usize(..20));
            writers.iter().for_each(|writer| while fresh.fetch(gateway, *writer) {});
        }
        fresh.fold(usize::MAX);
        for gateway in &mut gateways {
            writers.iter().for_each(|writer| while gateway.fetch(&mut fresh, *writer) {});
        }
        let mut any_hour = || START + HOUR * random.i64(0..=(hour - START) / HOUR);
        let mut ranges = Vec::from_iter(Some(START..hour + HOUR));
        ranges.extend((0..2).map(|_| any_hour()).map(|from| from..from + 33 * DAY + HOUR));
        ranges.extend(served.iter().step_by(20).map(|(from, _)| *from..*from + 70 * DAY + HOUR));
        for (range, gateway) in
            ranges.into_iter().zip((0..4).cycle()).chain((1..4).map(|at| (START..hour + HOUR, at)))
        {
            let mut wanted = BTreeMap::new();
            for (_, consumer) in served.iter().filter(|(hour, _)| range.contains(hour)) {
                *wanted.entry(consumer.clone()).or_default() += 1;
            }
            let query =
                format!("from={}&to={}", time::timestamp(range.start), time::timestamp(range.end));
            let found = gateways.get_mut(gateway).unwrap_or(&mut fresh).requests(&query);
            assert!(found == wanted, "seed {seed}, {query}");
        }
    }
}

#[test]
fn a_fold_that_is_broken_off_and_begun_again_counts_nothing_twice() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::start(&folder, "a");
    for steps in [1, 2] {
        (0..12_000).for_each(|number| gateway.serve(START, &format!("customer {number}")));
        gateway.book.write().unwrap();
        gateway.fold(steps);
    }
    let found = gateway.requests(ALL);
    assert_eq!((found.len(), found.values().all(|count| *count == 2)), (12_000, true));
}

#[test]
fn a_report_is_split_by_time_plan_and_route_and_a_range_may_be_in_another_time_zone() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::start(&folder, "a");
    let tokens = Counts::SERVED.with(Unit::LlmTokens, 90);
    for (hour, plan, route, counts) in [
        (START - HOUR, "free", "chat", tokens),
        (START, "free", "chat", tokens),
        (START + HOUR, "pro", "chat", tokens),
        (START + HOUR, "pro", "api", Counts::REFUSED),
        (START + DAY, "pro", "api", Counts::SERVED.with(Unit::Requests, 5)),
    ] {
        gateway.lanes.add(hour, Account { consumer: "acme", plan, route }, &counts);
    }
    let total = json!({ "consumer": "acme", "requests": 3, "refused": 1, "units": { "cost": 5, "llm_tokens": 180 } });
    assert_eq!(
        gateway.report("from=2100-01-01"),
        json!({ "from": "2100-01-01T00:00:00Z", "to": "2100-02-01T00:00:00Z", "consumers": [total] })
    );
    let counts = "requests,refused,cost,llm_tokens,bytes,messages";
    assert_eq!(
        gateway.text("from=2100-01-01&by=route, Day&format=CSV"),
        format!(
            "consumer,day,route,{counts}\nacme,2100-01-01,api,0,1,0,0,0,0\n\
             acme,2100-01-01,chat,2,0,0,180,0,0\nacme,2100-01-02,api,1,0,5,0,0,0\n"
        )
    );
    assert_eq!(
        gateway
            .text("from=2100-01-01T00:00 01:00&to=2100-01-01T03:00+01:00&by=hour,plan&format=csv"),
        format!(
            "consumer,hour,plan,{counts}\nacme,2099-12-31T23:00:00Z,free,1,0,0,90,0,0\n\
             acme,2100-01-01T00:00:00Z,free,1,0,0,90,0,0\nacme,2100-01-01T01:00:00Z,pro,1,1,0,90,0,0\n"
        )
    );
}

#[test]
fn a_wrong_query_names_its_field() {
    for (query, field) in [
        ("from=yesterday", "from"),
        ("from=2026-02-30", "from"),
        ("from=2026-12-01T00:30Z", "from"),
        ("from=2026-12-01T00:00", "from"),
        ("from=2026-12-01&to=2026-12-01", "to"),
        ("by=week", "by"),
        ("by=day,hour", "by"),
        ("from=2026-01-01&to=2026-03-01&by=hour", "by"),
        ("format=xml", "format"),
        ("consumer=", "consumer"),
        ("anonymous=1", "anonymous"),
    ] {
        assert_eq!(parse(query).err().map(|(field, _)| field), Some(field), "{query}");
    }
    assert!(parse("from=0001-01-01&to=9999-12-31").is_ok() && parse("from=9999-12-31").is_ok());
}

#[test]
fn any_name_comes_back_whole_and_none_is_a_formula_in_a_spreadsheet() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::start(&folder, "a");
    let risky = ["\tx", "\rx", " =1", "'x", "+1", "-1", "=1+1", "@x"];
    let plain = ["a\0b", "a\n\"b\", c", "a=b", "é'; --"];
    risky.iter().chain(&plain).for_each(|name| gateway.serve(START, name));
    assert!(gateway.requests(ALL).keys().eq(risky.iter().chain(&plain)));

    let text = gateway.text("from=2100-01-01&format=csv");
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let cells: Vec<_> = reader.records().map(|row| row.unwrap()[0].to_owned()).collect();
    assert_eq!(
        cells,
        [&risky.map(|name| format!("'{name}"))[..], &plain.map(String::from)].concat()
    );
}

#[test]
fn past_the_cap_requests_are_counted_under_no_name_and_the_report_says_so() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::with_room(&folder, "a", 1000);
    (0..100).for_each(|number| gateway.serve(START, &format!("c{number}")));
    let named: u64 = gateway.requests(ALL).values().sum();
    let overflowed = gateway.book.health.lock().overflowed_requests;
    assert_eq!((named + overflowed, named < 20), (100, true));
    let report = gateway.report(ALL);
    assert_eq!(report["partial"], true);
    assert!(report["missing"][0]["detail"].to_string().contains(&format!("{overflowed} requests")));

    for name in ["first", "second"] {
        gateway.serve(START + HOUR, name);
        gateway.book.write().unwrap();
    }
    assert_eq!(
        gateway.requests("from=2100-01-01T01:00Z"),
        [("first".into(), 1), ("second".into(), 1)].into()
    );
}

#[test]
fn counts_outlast_a_full_file_in_memory_and_a_stop_in_the_reserve() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::start(&folder, "a");
    let fill = |gateway: &mut Gateway, hour| {
        gateway.book.run("VACUUM; PRAGMA max_page_count = 1");
        for _ in 0..2 {
            (0..1000).for_each(|number| gateway.serve(hour, &format!("c{number}")));
            assert!(gateway.book.write().unwrap_err().may_pass());
        }
        assert_eq!(gateway.book.health.lock().unwritten_requests, 2000);
    };
    fill(&mut gateway, START);
    gateway.book.run("PRAGMA max_page_count = 100000");
    assert_eq!(gateway.requests(ALL).values().sum::<u64>(), 2000);

    fill(&mut gateway, START + HOUR);
    gateway.book.close().unwrap();
    drop(gateway);
    let mut gateway = Gateway::start(&folder, "a");
    gateway.book.close_dead_writers().unwrap();
    assert_eq!(gateway.requests(ALL).values().sum::<u64>(), 4000);
    assert!(gateway.book.others().all(|(_, it)| !it.record.is_running() && !it.is_lacking()));
}

#[test]
fn a_stop_says_how_much_is_lost_past_the_reserve() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::start(&folder, "a");
    gateway.book.run("PRAGMA max_page_count = 1");
    (0..50).for_each(|number| gateway.serve(START, &format!("{number:02}").repeat(50_000)));
    assert!(gateway.book.close().unwrap_err().contains("up to 50 requests are missing"));
}

#[test]
fn thirteen_whole_months_are_kept() {
    let folder = TempDir::new().unwrap();
    let mut gateway = Gateway::start(&folder, "a");
    let last_moment_of_february_2101 = START + (365 + 31 + 28) * DAY - 1;
    assert_eq!(time::kept_since(last_moment_of_february_2101), START);
    (0..6000).for_each(|number| gateway.serve(START - HOUR, &format!("old {number}")));
    gateway.serve(START, "kept");
    assert_eq!(gateway.requests(ALL).len(), 6001);
    gateway.book.learn(gateway.book.id, Record { through: START * 1000, ..Record::default() });

    let connection = &gateway.book.file().unwrap().connection;
    while fold::prune(connection, START).unwrap() {}
    for table in ["hours", "days", "months", "writer_hours"] {
        let sql = format!("SELECT count(*) FROM {table}");
        assert_eq!(
            connection.query_row(&sql, [], |row| row.get::<_, i64>(0)).unwrap(),
            1,
            "{table}"
        );
    }
    let (mut fresh, writer) = (Gateway::start(&folder, "fresh"), gateway.book.id);
    while fresh.fetch(&mut gateway, writer) {}
    assert_eq!(fresh.requests(ALL), [("kept".into(), 1)].into());
}

#[test]
fn a_damaged_batch_is_refused_or_is_sound() {
    let lanes = Arc::<Lanes>::default();
    lanes.add(START, Account { consumer: "acme", plan: "pro", route: "api" }, &Counts::SERVED);
    let mut tally = Tally::new(lanes, MAX_TALLY_BYTES);
    tally.collect();
    let bytes = tally.batches(WriterId(7), 0, 1).remove(0).bytes;
    assert!((0..bytes.len()).all(|length| Batch::decode(&bytes[..length]).is_none()));
    for (at, byte) in (0..bytes.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut changed = bytes.clone();
        changed[at] = byte;
        assert!(Batch::decode(&changed).is_none_or(|it| it.after < it.last && it.hour % HOUR == 0));
    }
}
