//! `[consumers]`, and the file that it may name.

use std::collections::{HashMap, HashSet};

use http::HeaderName;

use super::keys;
use super::reader::{Document, Table, Value};
use crate::policy::{Consumer, Consumers, DEFAULT_PLAN, Source, key_digest};

pub(super) fn read(value: Value) -> Option<Consumers> {
    let table = value.table()?;
    let from = table.get("from").and_then(keys::read_source);
    let from = from.unwrap_or(Source::Header(HeaderName::from_static("x-api-key")));
    let consumers = Consumers { from, list: Vec::new(), owners: HashMap::new() };
    let mut roll = Roll { consumers, names: HashSet::new() };
    roll.add_list(&table, |value| value.text());

    if let Some(file) = table.get("file").and_then(Value::path)
        && let Some(text) = table.report().read_file(&file.value, Some(file.place))
    {
        Document::read(&file.value, &text, table.report(), |root| {
            if let Some(table) = root.get("consumers").and_then(Value::table) {
                // Such a file is often written from sign-ups.
                roll.add_list(&table, |value| value.literal());
            }
        });
    }
    Some(roll.consumers)
}

type ReadName = fn(Value) -> Option<String>;

struct Roll {
    consumers: Consumers,
    names: HashSet<String>,
}

impl Roll {
    fn add_list(&mut self, table: &Table, read_name: ReadName) {
        table.list("list", |entry| self.add(&entry.table()?, read_name));
    }

    fn add(&mut self, entry: &Table, read_name: ReadName) -> Option<()> {
        let plan = entry.get("plan").and_then(read_name).unwrap_or_else(|| DEFAULT_PLAN.into());
        let keys = entry.require("keys", "`keys = [\"sha256:...\"]`");
        let named = entry.require("name", "`name = \"acme\"`")?;
        let name = read_name(named)?;
        if !self.names.insert(name.clone()) {
            let help = "give this one another name, or list all the keys in one entry";
            return named.reject(format!("two consumers are named `{name}`"), help);
        }
        let Consumers { list, owners, .. } = &mut self.consumers;
        list.push(Consumer { name, plan });
        for key in keys?.items() {
            let Some(digest) = read_key(key) else { continue };
            let owner = *owners.entry(digest).or_insert(list.len() - 1);
            if owner != list.len() - 1 {
                let cause = format!("this key belongs to `{}` already", list[owner].name);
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
