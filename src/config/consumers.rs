//! `[consumers]`, and the file that it may name.

use std::path::PathBuf;
use std::sync::Arc;

use super::allowance::BurstAndQueue;
use super::forms::{Either, List, Named, Nested, Text, TextLike};
use super::keys;
use super::limits::{self, LimitEntry, PLAN, UNLIMITED};
use super::reader::{Pieces, Table, Value};
use super::report::{Located, Report, suggest};
use super::setting::section;
use super::terms::Terms;
use crate::policy::{Consumer, Consumers, written_key_digest};

section!(CONSUMERS + CONSUMER_LIST {
    from: List(&TextLike(keys::SOURCES)) = "header:X-Api-Key" => "Where the key is sent: `header:NAME`, `query:NAME` or `cookie:NAME`, or [a list of those](customers.md#where-a-key-is-sent). On `Authorization`, `Bearer ` is skipped.";
    file: Text, for_serving() => "A file with more `[[consumers.list]]` entries. Names and plans in it are taken as written, with no `${NAME}`.";
});
section!(CONSUMER_LIST {
    list: List(&Nested(CONSUMER.section)) => "The consumers, each with `name`, `plan`, `limits`, and `keys` or `client_certs`.";
});
section!(CONSUMER {
    name: Text, required("`name = \"acme\"`") => "The value of the `consumer` key.";
    keys: List(&Text), for_serving() => "Its API keys. Each is the key's text, or `sha256:` and what `printf %s KEY | sha256sum` prints.";
    client_certs: List(&Text) => "The names in its [client certificates](client-certificates.md#consumers). A consumer needs these or `keys`, unless an auth service can name it.";
    plan: Text = "default" => "Chooses among a limit's `plans`. An auth service's `X-Plan` wins over it.";
    limits: Named(&Either(&Nested(PLAN.section), &UNLIMITED)) => "[Its own terms](customers.md#a-customers-own-terms), written as a plan's are: `limits.monthly = { rate = \"5000000/month\" }`, or `limits.monthly = \"unlimited\"`.";
});
section!(CONSUMERS_FILE {
    consumers: Nested(CONSUMER_LIST.section) => "More consumers.";
});

const PIECE: usize = 64 << 10;

/// Their own terms go to the limits.
pub(super) fn read(table: &Table, limits: &mut [LimitEntry], has_auth: bool) -> Consumers {
    let from = table.value_by(&CONSUMERS.from, |list| {
        Some(list.some_items(keys::read_source)).filter(|from| !from.is_empty())
    });
    let terms = vec![Terms::default(); limits.len()];
    let mut known = Known { all: Consumers::new(from), limits, terms, has_auth };
    known.add_list(table, |value| value.text());
    let file = table.get(&CONSUMERS.file).and_then(Value::path);
    let Known { all, terms, .. } =
        file.and_then(|file| with_file(&known, &file, table.report())).unwrap_or(known);
    for (limit, terms) in limits.iter_mut().zip(terms) {
        limit.terms = Arc::new(terms);
        limit.policy.rules = limit.terms.rules(&limit.allowances, BurstAndQueue::default(), 1);
    }
    all
}

fn with_file<'l>(known: &Known<'l>, file: &Located<PathBuf>, report: &Report) -> Option<Known<'l>> {
    let list = [CONSUMERS_FILE.consumers.name, CONSUMER_LIST.list.name];
    let pieces = Pieces { path: &file.value, section: CONSUMERS_FILE.section, list, size: PIECE };
    report.stream_file(&file.value, Some(file.place), |text| {
        let (mut known, mut has_list) = (known.clone(), false);
        let is_toml = pieces.read(text, report, |root| {
            let table = root.nested_or_empty(&CONSUMERS_FILE.consumers);
            has_list |= table.has(&CONSUMER_LIST.list);
            // The file is often written from sign-ups, so it reads no environment.
            known.add_list(&table, |value| value.literal());
        })?;
        if is_toml && !has_list {
            // A failed export leaves such a file, and every customer would be anonymous.
            let help = "add `[[consumers.list]]` entries to it";
            report.warn(file.place, "this file lists no consumers", help);
        }
        Ok(known)
    })
}

type ReadName = fn(Value) -> Option<String>;

/// The consumers that have been read so far.
#[derive(Clone)]
struct Known<'l> {
    all: Consumers,
    limits: &'l [LimitEntry],
    /// For each of the limits.
    terms: Vec<Terms>,
    has_auth: bool,
}

impl Known<'_> {
    fn add_list(&mut self, table: &Table, read: ReadName) {
        table.list(&CONSUMER_LIST.list, |entry| self.add(&entry.table(CONSUMER.section)?, read));
    }

    fn add(&mut self, entry: &Table, read: ReadName) -> Option<()> {
        if !self.has_auth && !entry.has(&CONSUMER.client_certs) {
            entry.require(&CONSUMER.keys, "`keys = [\"sha256:...\"]`");
        }
        let (plan, named) = (entry.value_by(&CONSUMER.plan, read), entry.get(&CONSUMER.name)?);
        let name = read(named)?;
        if self.all.named(&name).is_some() {
            let help = "give this one another name, or list all the keys in one entry";
            return named.reject(format!("two consumers are named `{name}`"), help);
        }
        let id = self.all.add(Consumer { name, plan });
        for written in entry.named(&CONSUMER.limits) {
            self.add_term(id, written);
        }
        let all = &mut self.all;
        for (cert, name) in entry.list(&CONSUMER.client_certs, |it| Some((it, read(it)?))) {
            let owner = *all.cert_owners.entry(name).or_insert(id);
            if owner != id {
                let cause =
                    format!("this certificate belongs to `{}` already", all.list[owner].name);
                cert.mistake(cause, "give each consumer names of its own");
            }
        }
        for key in entry.get(&CONSUMER.keys)?.items() {
            let Some(digest) = read_key(key) else { continue };
            let owner = *all.owners.entry(digest).or_insert(id);
            if owner != id {
                let cause = format!("this key belongs to `{}` already", all.list[owner].name);
                key.mistake(cause, "give each consumer keys of its own");
            }
        }
        Some(())
    }

    fn add_term(&mut self, consumer: usize, written: Value) -> Option<()> {
        let (name, names) = (written.name, || self.limits.iter().map(|it| &*it.policy.limit.name));
        let Some(id) = names().position(|known| known == name) else {
            limits::read_term(written, None);
            return written.reject(format!("no limit is named `{name}`"), suggest(name, names()));
        };
        let limit = &self.limits[id].allowances;
        self.terms[id].add(consumer, limits::read_term(written, Some(&limit.own))?, written, limit);
        Some(())
    }
}

fn read_key(key: Value) -> Option<[u8; 32]> {
    written_key_digest(&key.text()?).or_else(|| {
        let help = "write the 64 hex digits that `printf %s KEY | sha256sum` prints";
        key.reject("this is not a SHA-256 digest", help)
    })
}
