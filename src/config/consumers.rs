//! `[consumers]`, and the file that it may name.

use std::collections::{HashMap, HashSet};

use super::forms::{List, Nested, Text, TextLike};
use super::keys;
use super::reader::{Document, Table, Value};
use super::setting::section;
use crate::policy::{Consumer, Consumers, key_digest};

section!(CONSUMERS + CONSUMER_LIST {
    from: TextLike(keys::SOURCES) = "header:X-Api-Key" => "Where the key is sent: `header:NAME`, `query:NAME` or `cookie:NAME`. On `Authorization`, `Bearer ` is skipped.";
    file: Text, for_serving() => "A file with more `[[consumers.list]]` entries. Names and plans in it are taken as written, with no `${NAME}`.";
});
section!(CONSUMER_LIST {
    list: List(&Nested(CONSUMER.section)) => "The consumers, each with `name`, `keys` and `plan`.";
});
section!(CONSUMER {
    name: Text, required("`name = \"acme\"`") => "The value of the `consumer` key.";
    keys: List(&Text), for_serving(), required("`keys = [\"sha256:...\"]`") => "Its API keys. Each is the key's text, or `sha256:` and what `printf %s KEY | sha256sum` prints.";
    plan: Text = "default" => "Chooses among a limit's `plans`.";
});
section!(CONSUMERS_FILE {
    consumers: Nested(CONSUMER_LIST.section) => "More consumers.";
});

pub(super) fn read(table: &Table) -> Consumers {
    let from = table.value_by(&CONSUMERS.from, keys::read_source);
    let mut consumers = Consumers { from, list: Vec::new(), owners: HashMap::new() };
    let mut names = HashSet::new();
    let mut add_list = |table: &Table, read_name: ReadName| {
        table.list(&CONSUMER_LIST.list, |entry| {
            add(&mut consumers, &mut names, &entry.table(CONSUMER.section)?, read_name)
        })
    };
    add_list(table, |value| value.text());
    if let Some(file) = table.get(&CONSUMERS.file).and_then(Value::path)
        && let Some(text) = table.report().read_file(&file.value, Some(file.place))
    {
        Document::read(&file.value, &text, table.report(), CONSUMERS_FILE.section, |root| {
            let table = root.nested_or_empty(&CONSUMERS_FILE.consumers);
            if !table.has(&CONSUMER_LIST.list) {
                // A failed export leaves such a file, and every customer would be anonymous.
                let help = "add `[[consumers.list]]` entries to it";
                root.report().warn(file.place, "this file lists no consumers", help);
            }
            // The file is often written from sign-ups, so it reads no environment.
            add_list(&table, |value| value.literal())
        });
    }
    consumers
}

type ReadName = fn(Value) -> Option<String>;

fn add(
    all: &mut Consumers,
    names: &mut HashSet<String>,
    entry: &Table,
    read: ReadName,
) -> Option<()> {
    let (plan, named) = (entry.value_by(&CONSUMER.plan, read), entry.get(&CONSUMER.name)?);
    let name = read(named)?;
    if !names.insert(name.clone()) {
        let help = "give this one another name, or list all the keys in one entry";
        return named.reject(format!("two consumers are named `{name}`"), help);
    }
    let id = all.list.len();
    all.list.push(Consumer { name, plan });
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

fn read_key(key: Value) -> Option<[u8; 32]> {
    let text = key.text()?;
    let hashed = text.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("sha256"));
    let Some((_, digits)) = hashed else { return Some(key_digest(text.as_bytes())) };
    hex::FromHex::from_hex(digits.trim()).ok().or_else(|| {
        let help = "write the 64 hex digits that `printf %s KEY | sha256sum` prints";
        key.reject("this is not a SHA-256 digest", help)
    })
}
