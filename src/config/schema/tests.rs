//! The schema's patterns and the reader's parsers are separate code, so they are compared.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::config::{Origin, Report};

static SCHEMA: LazyLock<Value> = LazyLock::new(super::schema);

/// The forms that a schema allows, but for lists, whose item may stand alone.
fn forms(schema: &'static Value) -> Vec<&'static Value> {
    match (schema["$ref"].as_str(), schema["anyOf"].as_array().or(schema["allOf"].as_array())) {
        (Some(pointer), _) => forms(SCHEMA.pointer(&pointer[1..]).unwrap()),
        (_, Some(all)) => all.iter().filter(|it| it["type"] != "array").flat_map(forms).collect(),
        _ => vec![schema],
    }
}

/// The values that a form offers. The first is valid.
fn offers(form: &'static Value) -> Vec<Value> {
    match form["type"].as_str() {
        Some("boolean") => vec![true.into()],
        Some("integer" | "number") => vec![form["minimum"].clone(), form["maximum"].clone()],
        Some("string") => vec![form["examples"].get(0).cloned().unwrap_or("default".into())],
        Some(_) => {
            let required =
                form["required"].as_array().into_iter().flatten().flat_map(Value::as_str);
            let sample = |name| (name, offers(forms(&form["properties"][name])[0]).remove(0));
            vec![required.map(sample).collect()]
        }
        None => form["enum"].as_array().unwrap().clone(),
    }
}

/// Makes the smallest file in which something has the given value.
type FileWith<'a> = &'a dyn Fn(Value) -> Value;
type Check<'a> = dyn Fn(&str, &'static Value, Value, FileWith) + 'a;

/// Calls `check` with each setting's name and schema, and the smallest file that has its table.
fn visit(schema: &'static Value, file_with: FileWith, check: &Check) {
    for form in forms(schema) {
        if form["additionalProperties"].is_object() {
            visit(&form["additionalProperties"], &|it| file_with(json!({ "default": it })), check);
        }
        for (name, setting) in form["properties"].as_object().into_iter().flatten() {
            let with = |value| {
                let mut table = offers(form).remove(0);
                table[name] = value;
                file_with(table)
            };
            check(name, setting, file_with(offers(form).remove(0)), &with);
            visit(setting, &with, check);
        }
    }
}

/// What the reader says of a file.
fn findings(file: &Value) -> BTreeSet<String> {
    let (text, report) = (toml_of(file, "\n"), Report::default());
    Origin::Text { name: "gateway.toml", text }.load(&report).unwrap();
    report.causes().into_iter().collect()
}

fn toml_of(table: &Value, separator: &str) -> String {
    fn inline(value: &Value) -> String {
        match value {
            Value::Object(_) => format!("{{ {} }}", toml_of(value, ", ")),
            Value::Array(all) => format!("[{}]", Vec::from_iter(all.iter().map(inline)).join(", ")),
            _ => value.to_string(),
        }
    }
    let entry = |(name, value)| format!("{name} = {}", inline(value));
    table.as_object().unwrap().iter().map(entry).collect::<Vec<_>>().join(separator)
}

fn validator() -> impl Fn(&Value) -> bool {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:sluicegate", SCHEMA.clone()).unwrap();
    let schema = compiler.compile("urn:sluicegate", &mut schemas).unwrap();
    move |file| schemas.validate(file, schema).is_ok()
}

#[test]
fn the_schema_refuses_only_what_the_reader_refuses() {
    let is_valid = validator();
    let others = json!([
        true, 7, 1.5, "7", "word", "${SLUICEGATE_UNSET:-7}", [], ["word"], {}, { "unknown": 1 },
        "1 Hour", "PT1S", "00:00:30", "1h30m", "5 per Minute", "1_0r / M", "2XX"
    ]);
    let nearby = |offer: Value| match (offer.as_i64(), offer.as_str()) {
        (Some(n), _) => vec![json!(n - 1), json!(n.saturating_add(1)), json!(format!(" +{n}"))],
        (_, Some(word)) => vec![json!(format!(" {}", word.to_uppercase().replace('_', "-")))],
        _ => vec![json!([offer])],
    };
    visit(&SCHEMA, &|file| file, &|_, setting, smallest, with| {
        let before = findings(&smallest);
        let edges = forms(setting).into_iter().flat_map(offers).flat_map(nearby);
        for file in edges.chain(others.as_array().unwrap().clone()).map(with) {
            assert!(is_valid(&file) || !findings(&file).is_subset(&before), "{file}");
        }
    });
}

#[test]
fn the_reader_takes_the_choices_bounds_and_defaults_that_the_schema_offers() {
    let is_valid = validator();
    visit(&SCHEMA, &|file| file, &|name, setting, _, with| {
        let refusals = [format!("`{name}` cannot"), format!("`{name}` takes"), "unknown".into()];
        let is_refusal = |cause: &String| refusals.iter().any(|it| cause.starts_with(it));
        let offered = offers(forms(setting)[0]).into_iter().chain(setting.get("default").cloned());
        for file in offered.map(with) {
            assert!(is_valid(&file) && !findings(&file).iter().any(is_refusal), "{file}");
        }
        assert!(!setting["description"].as_str().unwrap().contains(".md"), "{name} has a link");
    });
}
