//! Keeps the schema in step with the reader, and the manual in step with the schema.

mod manual;

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::form::{Form, Section};
use super::sections::ROOT;
use crate::config::{Origin, Report};

/// An unknown setting that picks out one table of a file.
const MARK: &str = "marked";

thread_local! {
    static ASKED: RefCell<BTreeSet<&'static str>> = RefCell::default();
}

/// The reader calls this for each table, with the settings that it has asked for.
pub(in crate::config) fn note(table: &toml::de::DeTable, asked: &[&'static str]) {
    if table.contains_key(MARK) {
        ASKED.set(asked.iter().copied().collect());
    }
}

/// A table of the schema, in the smallest file that has it.
struct Place {
    section: &'static Section,
    file: Value,
    pointer: String,
}

impl Place {
    fn with(&self, name: &str, value: Value) -> Value {
        let mut file = self.file.clone();
        file.pointer_mut(&self.pointer).unwrap()[name] = value;
        file
    }
}

fn places() -> Vec<Place> {
    fn visit(form: &Form, mut file: Value, pointer: String, found: &mut Vec<Place>) {
        match *form {
            Form::List(item) => visit(item, file, pointer, found),
            Form::Either(forms) => {
                forms.iter().for_each(|it| visit(it, file.clone(), pointer.clone(), found))
            }
            Form::Named(entry) => {
                *file.pointer_mut(&pointer).unwrap() = json!({ "default": null });
                visit(entry, file, pointer + "/default", found);
            }
            Form::Table(section) => {
                *file.pointer_mut(&pointer).unwrap() = sample(form);
                let place = Place { section, file, pointer };
                for setting in section.settings() {
                    let pointer = format!("{}/{}", place.pointer, setting.name);
                    visit(&setting.form, place.with(setting.name, Value::Null), pointer, found);
                }
                found.push(place);
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    visit(&Form::Table(&ROOT), Value::Null, String::new(), &mut found);
    found
}

fn sample(form: &Form) -> Value {
    match *form {
        Form::Flag => true.into(),
        Form::Text(words) | Form::Matching(_, words) | Form::Choice(words) => {
            words.first().copied().unwrap_or("default").into()
        }
        Form::Number(least, _) => least.into(),
        Form::List(item) => sample(item),
        Form::Either(forms) => sample(&forms[0]),
        Form::Named(_) => json!({}),
        Form::Table(section) => {
            let required = section.settings().filter(|setting| setting.is_required);
            required.map(|setting| (setting.name, sample(&setting.form))).collect()
        }
    }
}

/// Values at the edges of a form, in the spellings that the reader is lenient with.
fn edges(form: &Form) -> Vec<Value> {
    match *form {
        Form::Number(least, most) => {
            let numbers = [least - 1, least, most, most.saturating_add(1)].map(Value::from);
            numbers.into_iter().chain([format!(" +{most}").into()]).collect()
        }
        Form::Choice(words) => {
            let respelt =
                words.iter().map(|it| format!(" {}", it.to_uppercase().replace('_', "-")));
            words.iter().map(|word| json!(word)).chain(respelt.map(Value::from)).collect()
        }
        Form::Matching(..) => {
            ["1 Hour", "PT1S", "00:00:30", "1h30m", "5 per Minute", "1_0r / M", "2XX"]
                .map(Value::from)
                .into()
        }
        Form::List(item) => edges(item).into_iter().chain([json!([sample(item)])]).collect(),
        Form::Either(forms) => forms.iter().flat_map(edges).collect(),
        Form::Named(entry) => edges(entry).into_iter().map(|it| json!({ "default": it })).collect(),
        Form::Flag | Form::Text(_) | Form::Table(_) => vec![sample(form)],
    }
}

/// What the reader says of a file.
fn findings(file: &Value) -> BTreeSet<String> {
    fn entries(table: &Value, separator: &str) -> String {
        let entry = |(name, value)| format!("{name} = {}", inline(value));
        table.as_object().unwrap().iter().map(entry).collect::<Vec<_>>().join(separator)
    }
    fn inline(value: &Value) -> String {
        match value {
            Value::Object(_) => format!("{{ {} }}", entries(value, ", ")),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
            }
            _ => value.to_string(),
        }
    }
    let report = Report::default();
    Origin::Text { name: "gateway.toml", text: entries(file, "\n") }.load(&report).unwrap();
    report.causes().into_iter().collect()
}

fn validator() -> impl Fn(&Value) -> bool {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:sluicegate", super::schema()).unwrap();
    let schema = compiler.compile("urn:sluicegate", &mut schemas).unwrap();
    move |file| schemas.validate(file, schema).is_ok()
}

#[test]
fn each_table_has_the_settings_that_the_reader_asks_for_and_no_others() {
    let is_valid = validator();
    for place in places() {
        let marked = place.with(MARK, true.into());
        assert!(is_valid(&place.file) && !is_valid(&marked), "{marked}");
        findings(&marked);
        let described: BTreeSet<_> = place.section.settings().map(|it| it.name).collect();
        assert_eq!(ASKED.take(), described, "the reader and the schema, at {}", place.pointer);
    }
}

#[test]
fn the_schema_refuses_only_what_the_reader_refuses() {
    let is_valid = validator();
    let others = json!([true, 7, 1.5, "7", "word", "${SLUICEGATE_UNSET:-7}", [], ["word"], {}]);
    for place in places() {
        let before = findings(&place.file);
        for setting in place.section.settings() {
            let values = edges(&setting.form).into_iter().chain(others.as_array().unwrap().clone());
            for file in values.map(|value| place.with(setting.name, value)) {
                assert!(is_valid(&file) || !findings(&file).is_subset(&before), "{file}");
            }
        }
    }
}

#[test]
fn what_the_schema_requires_or_offers_the_reader_does_too() {
    let is_valid = validator();
    for place in places() {
        for setting in place.section.settings() {
            let name = setting.name;
            let mut without = place.file.clone();
            without.pointer_mut(&place.pointer).unwrap().as_object_mut().unwrap().remove(name);
            let is_missed = findings(&without).contains(&format!("`{name}` is missing"));
            assert!(is_missed || !setting.is_required, "{without}");

            let offered = match setting.form {
                Form::Choice(words) => words.iter().map(|word| json!(word)).collect(),
                Form::Number(least, most) => vec![least.into(), most.into()],
                _ => Vec::new(),
            };
            for file in
                offered.into_iter().chain(setting.default_value()).map(|it| place.with(name, it))
            {
                let refusals = [format!("`{name}` cannot"), format!("`{name}` takes")];
                let is_refusal = |cause: &String| refusals.iter().any(|it| cause.starts_with(it));
                assert!(is_valid(&file) && !findings(&file).iter().any(is_refusal), "{file}");
            }
        }
    }
}
