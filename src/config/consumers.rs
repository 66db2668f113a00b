//! `[consumers]`, and the file that it may name.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use hashbrown::HashTable;

use super::forms::{List, Nested, Text, TextLike};
use super::keys;
use super::reader::{Pieces, Table, Value};
use super::report::{Located, Report};
use super::setting::section;
use crate::policy::{Consumer, Consumers, key_digest};

section!(CONSUMERS + CONSUMER_LIST {
    from: TextLike(keys::SOURCES) = "header:X-Api-Key" => "Where the key is sent: `header:NAME`, `query:NAME` or `cookie:NAME`. On `Authorization`, `Bearer ` is skipped.";
    file: Text, for_serving() => "A file with more `[[consumers.list]]` entries. Names and plans in it are taken as written, with no `${NAME}`.";
});
section!(CONSUMER_LIST {
    list: List(&Nested(CONSUMER.section)) => "The consumers, each with `name`, `plan`, and `keys` or `client_certs`.";
});
section!(CONSUMER {
    name: Text, required("`name = \"acme\"`") => "The value of the `consumer` key.";
    keys: List(&Text), for_serving() => "Its API keys. Each is the key's text, or `sha256:` and what `printf %s KEY | sha256sum` prints.";
    client_certs: List(&Text) => "The names in its [client certificates](client-certificates.md#consumers). A consumer needs these, `keys` or both.";
    plan: Text = "default" => "Chooses among a limit's `plans`.";
});
section!(CONSUMERS_FILE {
    consumers: Nested(CONSUMER_LIST.section) => "More consumers.";
});

const PIECE: usize = 64 << 10;

pub(super) fn read(table: &Table) -> Consumers {
    let from = table.value_by(&CONSUMERS.from, keys::read_source);
    let all =
        Consumers { from, list: Vec::new(), owners: HashMap::new(), cert_owners: HashMap::new() };
    let mut known = Known { all, by_name: HashTable::new(), hasher: RandomState::new() };
    known.add_list(table, |value| value.text());
    let file = table.get(&CONSUMERS.file).and_then(Value::path);
    file.and_then(|file| with_file(&known, &file, table.report())).unwrap_or(known).all
}

fn with_file(known: &Known, file: &Located<PathBuf>, report: &Report) -> Option<Known> {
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
struct Known {
    all: Consumers,
    /// Positions in the list, so that no name is held twice.
    by_name: HashTable<usize>,
    hasher: RandomState,
}

impl Known {
    fn add_list(&mut self, table: &Table, read: ReadName) {
        table.list(&CONSUMER_LIST.list, |entry| self.add(&entry.table(CONSUMER.section)?, read));
    }

    fn add(&mut self, entry: &Table, read: ReadName) -> Option<()> {
        let Self { all, by_name, hasher } = self;
        let (plan, named) = (entry.value_by(&CONSUMER.plan, read), entry.get(&CONSUMER.name)?);
        let name = read(named)?;
        let (id, hash) = (all.list.len(), hasher.hash_one(&name));
        if by_name.find(hash, |other| all.list[*other].name == name).is_some() {
            let help = "give this one another name, or list all the keys in one entry";
            return named.reject(format!("two consumers are named `{name}`"), help);
        }
        all.list.push(Consumer { name, plan });
        by_name.insert_unique(hash, id, |other| hasher.hash_one(&all.list[*other].name));
        for (cert, name) in entry.list(&CONSUMER.client_certs, |it| Some((it, read(it)?))) {
            let owner = *all.cert_owners.entry(name).or_insert(id);
            if owner != id {
                let cause =
                    format!("this certificate belongs to `{}` already", all.list[owner].name);
                cert.mistake(cause, "give each consumer names of its own");
            }
        }
        if !entry.has(&CONSUMER.client_certs) {
            entry.require(&CONSUMER.keys, "`keys = [\"sha256:...\"]`");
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
}

fn read_key(key: Value) -> Option<[u8; 32]> {
    let text = key.text()?;
    let hashed = text.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("sha256"));
    let Some((_, digits)) = hashed else { return Some(key_digest(text.as_bytes())) };
    hex::FromHex::from_hex(digits.trim()).ok().or_else(|| {
        let help = "write the 64 hex digits that `printf %s KEY | sha256sum` prints";
        key.reject("this is not a SHA-256 digest", help)
    })
}
