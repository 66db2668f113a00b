//! `when` and `unless`.

use std::sync::Arc;

use super::addresses;
use super::keys::Identities;
use super::reader::{Table, Value};
use crate::policy::{Attribute, Condition, Matcher, PathRegex, Source, Test};

const FIELDS: [&str; 7] = ["methods", "ips", "scheme", "port", "path_regex", "headers", "plans"];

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
    let mut tests = Vec::new();
    // The plan comes last, since it may take a token's signature to tell.
    for (field, value) in FIELDS.into_iter().filter_map(|name| Some((name, table.get(name)?))) {
        let mut add = |attribute, matcher| tests.push(Test { field, attribute, matcher });
        match field {
            "methods" => add(Attribute::Method, Matcher::Methods(value.some_items(Value::method))),
            "ips" => add(Attribute::Ip, Matcher::Networks(Arc::new(addresses::read(value)))),
            "scheme" => {
                let scheme = value.choice(&[("http", "http"), ("https", "https")]);
                add(
                    Attribute::Scheme,
                    Matcher::OneOf(scheme.into_iter().map(String::from).collect()),
                );
            }
            "port" => {
                let read_port = |port: Value| Some(port.number(1..=u16::MAX)?.to_string());
                add(Attribute::Port, Matcher::OneOf(value.some_items(read_port)));
            }
            "path_regex" => {
                let regex = read_regex(value, PathRegex::new);
                regex.into_iter().for_each(|it| add(Attribute::Path, Matcher::Path(it)));
            }
            "headers" => {
                for header in value.named_entries() {
                    let regex = read_regex(header, regex::bytes::Regex::new);
                    if let Some((name, regex)) = header.key_as_header_name().zip(regex) {
                        add(Attribute::Sent(Source::Header(name)), Matcher::Regex(regex));
                    }
                }
            }
            _ => add(Attribute::Plan, Matcher::OneOf(value.some_items(read_plan))),
        }
    }
    Some(tests)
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
