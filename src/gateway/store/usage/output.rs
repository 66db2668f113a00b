//! A report as JSON or CSV, written row by row.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use super::counts::{Account, Counts};
use super::query::{Format, Query};
use super::time::{self, Span};
use super::writers::Gap;

const BUFFER: usize = 64 * 1024;

pub(super) struct Output<'o> {
    query: &'o Query,
    sink: Sink<'o>,
    /// The text of each day or hour so far.
    times: BTreeMap<i64, String>,
}

enum Sink<'o> {
    Json { out: BufWriter<&'o mut dyn Write>, has_rows: bool },
    Csv(Box<csv::Writer<&'o mut dyn Write>>),
}

/// The names of the columns between the consumer and the counts, where the report has them.
fn columns(query: &Query) -> [Option<&'static str>; 3] {
    let time = query.by_span.map(|span| if span == Span::Hour { "hour" } else { "day" });
    [time, query.by_plan.then_some("plan"), query.by_route.then_some("route")]
}

impl<'o> Output<'o> {
    pub(super) fn begin(
        out: &'o mut dyn Write,
        query: &'o Query,
        gaps: &[Gap],
    ) -> io::Result<Self> {
        let sink = match query.format {
            Format::Json => {
                let mut out = BufWriter::with_capacity(BUFFER, out);
                let [from, to] = [query.range.start, query.range.end].map(time::timestamp);
                write!(out, r#"{{"from":"{from}","to":"{to}","#)?;
                if !gaps.is_empty() {
                    write!(out, r#""partial":true,"missing":{},"#, serde_json::to_string(gaps)?)?;
                }
                out.write_all(br#""consumers":["#)?;
                Sink::Json { out, has_rows: false }
            }
            Format::Csv => {
                let mut out = csv::WriterBuilder::new().buffer_capacity(BUFFER).from_writer(out);
                let names = ["consumer"].into_iter().chain(columns(query).into_iter().flatten());
                out.write_record(names.chain(Counts::NAMES)).map_err(unwrapped)?;
                Sink::Csv(Box::new(out))
            }
        };
        Ok(Self { query, sink, times: BTreeMap::new() })
    }

    pub(super) fn row(&mut self, account: Account, time: i64, counts: &Counts) -> io::Result<()> {
        let time = self.times.entry(time).or_insert_with(|| match self.query.by_span {
            Some(Span::Hour) => time::timestamp(time).to_string(),
            _ => time::date(time).to_string(),
        });
        let texts = columns(self.query).into_iter().zip([time, account.plan, account.route]);
        let texts = texts.filter_map(|(name, text)| Some((name?, text)));
        match &mut self.sink {
            Sink::Json { out, has_rows } => {
                out.write_all(if std::mem::replace(has_rows, true) { b",\n" } else { b"\n" })?;
                json_row(out, account.consumer, texts, counts)
            }
            Sink::Csv(out) => {
                for text in [account.consumer].into_iter().chain(texts.map(|(_, text)| text)) {
                    out.write_field(&*as_text(text)).map_err(unwrapped)?;
                }
                for count in counts.0 {
                    out.write_field(itoa::Buffer::new().format(count)).map_err(unwrapped)?;
                }
                out.write_record(None::<&[u8]>).map_err(unwrapped)
            }
        }
    }

    pub(super) fn end(self) -> io::Result<()> {
        match self.sink {
            Sink::Json { mut out, .. } => out.write_all(b"\n]}\n").and_then(|()| out.flush()),
            Sink::Csv(mut out) => out.flush(),
        }
    }
}

fn json_row<'t>(
    out: &mut impl Write,
    consumer: &str,
    texts: impl Iterator<Item = (&'t str, &'t str)>,
    counts: &Counts,
) -> io::Result<()> {
    fn field(
        out: &mut impl Write,
        before: &str,
        name: &str,
        value: impl serde::Serialize,
    ) -> io::Result<()> {
        [before, "\"", name, "\":"].iter().try_for_each(|part| out.write_all(part.as_bytes()))?;
        Ok(serde_json::to_writer(out, &value)?)
    }
    field(out, "{", "consumer", Some(consumer).filter(|name| !name.is_empty()))?;
    for (name, text) in texts {
        field(out, ",", name, text)?;
    }
    let mut counts = Counts::NAMES.into_iter().zip(counts.0);
    for (name, count) in counts.by_ref().take(Counts::FIRST_UNIT) {
        field(out, ",", name, count)?;
    }
    out.write_all(br#","units":{"#)?;
    for (place, (name, count)) in counts.filter(|(_, count)| *count > 0).enumerate() {
        field(out, if place > 0 { "," } else { "" }, name, count)?;
    }
    out.write_all(b"}}")
}

/// A spreadsheet would take these for formulas. A name that begins with `'` gets another, so that
/// a program can always take one off.
fn as_text(cell: &str) -> Cow<'_, [u8]> {
    let is_risky = cell.starts_with(['\t', '\r', '\n', '\''])
        || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_risky { format!("'{cell}").into_bytes().into() } else { cell.as_bytes().into() }
}

/// The caller tells a closed pipe by the error's kind, which the crate's own conversion hides.
fn unwrapped(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
