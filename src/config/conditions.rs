//! `when` and `unless`.

use std::sync::Arc;

use super::addresses;
use super::keys::Identities;
use super::reader::{Table, Value};
use crate::policy::{Condition, PathRegex, Scheme};

const FIELDS: [&str; 7] = ["methods", "ips", "plans", "scheme", "port", "path_regex", "headers"];

pub(super) fn read(
    table: &Table,
    name: &'static str,
    known: &Identities,
) -> Option<Vec<Condition>> {
    Some(table.get(name)?.some_items(|item| read_one(&item.table()?, known)))
}

fn read_one(table: &Table, identities: &Identities) -> Option<Condition> {
    if FIELDS.map(|name| table.get(name)).iter().all(Option::is_none) {
        table.mistake(
            "this condition is empty",
            format!("give it one of `{}`", FIELDS.join("`, `")),
        );
        return None;
    }
    let read_plan = |plan: Value| {
        plan.text().inspect(|name| identities.check_plan(name, plan.place(), plan.report()))
    };
    let read_header = |header: Value| {
        Some((header.key_as_header_name()?, read_regex(header, regex::bytes::Regex::new)?))
    };
    let schemes = [("http", Scheme::Http), ("https", Scheme::Https)];
    let headers = table.get("headers").map(Value::named_entries).unwrap_or_default();
    Some(Condition {
        ips: table.get("ips").map(|list| Arc::new(addresses::read(list))),
        plans: table.get("plans").map(|list| list.some_items(read_plan)).unwrap_or_default(),
        methods: table
            .get("methods")
            .map(|list| list.some_items(Value::method))
            .unwrap_or_default(),
        scheme: table.get("scheme").and_then(|scheme| scheme.choice(&schemes)),
        ports: (table.get("port").map(|list| list.some_items(|port| port.number(1..=u16::MAX))))
            .unwrap_or_default(),
        path: table.get("path_regex").and_then(|regex| read_regex(regex, PathRegex::new)),
        headers: headers.into_iter().filter_map(read_header).collect(),
    })
}

pub(super) fn read_regex<T>(
    value: Value,
    compile: fn(&str) -> Result<T, regex::Error>,
) -> Option<T> {
    compile(&value.verbatim()?).map(Some).unwrap_or_else(|error| {
        // The message's last line is the cause; the others draw the expression again.
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        value.reject("this is not a regular expression", cause)
    })
}
