//! A month in the usage ledger, and what it takes to export it.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Instant;

use rusqlite::{Connection, params};

use crate::Result;
use crate::gateway::{Bench, Gateway};

const CONFIG: &str = "usage.file = 'usage.db'\nroutes.respond = {}";
/// January 2100, which is never past its time.
const START: i64 = 4_102_444_800;
const DAYS: i64 = 31;
/// Every consumer is active in these hours of every day, so 100,000 have 12.4 million rows.
const HOURS: [i64; 4] = [2, 8, 14, 20];
const REQUESTS: i64 = 7;

fn name(number: usize) -> String {
    format!("customer-{number:07}")
}

/// The tables as a gateway would have left them.
fn fill(file: &Connection, consumers: usize) -> Result<()> {
    file.execute_batch("PRAGMA journal_mode = OFF; BEGIN; CREATE TEMP TABLE names (name TEXT)")?;
    let mut add_name = file.prepare("INSERT INTO names VALUES (?1)")?;
    (0..consumers).try_for_each(|number| add_name.execute([name(number)]).map(drop))?;
    let add = |table: &str, writer: &str, start: i64, requests: i64| {
        let sql = format!(
            "INSERT INTO {table} SELECT ?1, name, 'pro', 'api', {writer} ?2, 1, 0, 900 * ?2, 0, 0 FROM names"
        );
        file.execute(&sql, [start, requests])
    };
    let daily = REQUESTS * HOURS.len() as i64;
    for day in (0..DAYS).map(|day| START + day * 86_400) {
        for hour in HOURS {
            add("hours", "0x7fffffffffffffff, 1000000,", day + hour * 3600, REQUESTS)?;
        }
        add("days", "", day, daily)?;
    }
    add("months", "", START, daily * DAYS)?;
    Ok(file.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?)
}

/// Puts a new hour of every consumer, in February, into the journal.
fn add_to_journal(file: &Connection, consumers: usize) -> Result<()> {
    let names: Vec<_> = (0..consumers).map(name).collect();
    for (number, some) in (1_u64..).zip(names.chunks(5000)) {
        let rows = some.iter().map(|name| ((name, "pro", "api"), number, [1_u64, 0, 0, 0, 0, 0]));
        let batch = (1_u8, 1_i64, number - 1, number, START + DAYS * 86_400, Vec::from_iter(rows));
        let values = params![number as i64, postcard::to_stdvec(&batch)?];
        file.execute("INSERT INTO journal VALUES (1, ?1, ?2)", values)?;
    }
    Ok(())
}

/// The seconds that it takes. The report must have so many rows.
fn export(gateway: &Gateway, query: &str, rows: usize) -> Result<f64> {
    let began = Instant::now();
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, gateway.admin))?;
    write!(stream, "GET /api/v1/usage?{query} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
    let (mut answer, mut found) = (BufReader::with_capacity(1 << 20, stream), 0);
    while let bytes @ [_, ..] = answer.fill_buf()? {
        let length = bytes.len();
        found += memchr::memchr_iter(b'\n', bytes).count();
        answer.consume(length);
    }
    // The lines of the head, and those around the rows.
    match (rows + 5..rows + 10).contains(&found) {
        true => Ok(began.elapsed().as_secs_f64()),
        false => Err(format!("{query} gives {found} lines for {rows} rows").into()),
    }
}

pub(crate) fn month(bench: &Bench, consumers: usize) -> Result<Vec<(&'static str, f64)>> {
    drop(bench.start(CONFIG)?);
    let path = bench.path("usage.db");
    fill(&Connection::open(&path)?, consumers)?;
    let megabytes = path.metadata()?.len() as f64 / 1e6;

    let gateway = bench.start(CONFIG)?;
    let (month, days) = ("from=2100-01-01&to=2100-02-01", DAYS as usize);
    let elsewhere = "from=2100-01-01T00:00-05:00&to=2100-01-31T00:00-05:00&format=csv";
    let mut figures = vec![
        ("Rows by the hour, millions", (consumers * days * HOURS.len()) as f64 / 1e6),
        ("File, MB", megabytes),
        ("Export as JSON, s", export(&gateway, month, consumers)?),
        ("As CSV, s", export(&gateway, &format!("{month}&format=csv"), consumers)?),
        ("30 days in another time zone, s", export(&gateway, elsewhere, consumers)?),
        (
            "By day as CSV, s",
            export(&gateway, &format!("{month}&by=day&format=csv"), consumers * days)?,
        ),
        ("Peak memory, MB", gateway.peak_memory()?),
    ];
    add_to_journal(&Connection::open(&path)?, consumers)?;
    let before = gateway.cpu_seconds()?;
    export(&gateway, &format!("from=2100-02-01&consumer={}", name(0)), 1)?;
    figures.push(("CPU to add an hour of each to the totals, s", gateway.cpu_seconds()? - before));
    Ok(figures)
}
