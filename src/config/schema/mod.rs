//! The JSON Schema of the file, for editors.
//!
//! A new setting takes a line in its section here and a row in docs/configuration.md. The tests
//! fail until the reader, this schema and that page agree.

mod form;
mod limits;
mod routes;
mod sections;
#[cfg(test)]
pub(super) mod tests;

use serde_json::{Map, Value, json};

use form::{Form, Section, Setting};

/// Any text may be made from the environment, and then nothing can be said of it.
const VARIABLE: &str = r"\$\{";

/// It is draft 7, which editors support best.
pub(crate) fn schema() -> Value {
    let mut definitions = Map::new();
    let mut root = table(&sections::ROOT, &mut definitions);
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "Sluicegate configuration".into();
    root["definitions"] = definitions.into();
    root
}

fn table(section: &Section, definitions: &mut Map<String, Value>) -> Value {
    let properties = section.settings().map(|it| (it.name.into(), property(it, definitions)));
    let properties: Map<_, _> = properties.collect();
    let mut table =
        json!({ "type": "object", "properties": properties, "additionalProperties": false });
    let required: Vec<_> =
        section.settings().filter(|it| it.is_required).map(|it| it.name).collect();
    if !required.is_empty() {
        table["required"] = required.into();
    }
    table
}

fn property(setting: &Setting, definitions: &mut Map<String, Value>) -> Value {
    let mut property = match of_form(&setting.form, definitions) {
        // Whatever stands beside a `$ref` is ignored.
        reference if reference.get("$ref").is_some() => json!({ "allOf": [reference] }),
        property => property,
    };
    property["description"] = setting.about.into();
    if let Some(default) = setting.default_value() {
        property["default"] = default;
    }
    property
}

fn of_form(form: &Form, definitions: &mut Map<String, Value>) -> Value {
    let matching =
        |pattern: &str| json!({ "type": "string", "pattern": format!("{pattern}|{VARIABLE}") });
    let mut schema = match *form {
        Form::Flag => json!({ "type": "boolean" }),
        Form::Text(_) => json!({ "type": "string" }),
        Form::Matching(pattern, _) => matching(pattern),
        Form::Number(least, most) => json!({ "anyOf": [
            { "type": "integer", "minimum": least, "maximum": most },
            matching(r"^\s*[+-]?[0-9]+\s*$"),
        ] }),
        Form::Choice(words) => {
            let spellings: Vec<_> = words.iter().map(|word| any_spelling(word)).collect();
            json!({ "anyOf": [{ "enum": words }, matching(&format!(r"^\s*({})\s*$", spellings.join("|")))] })
        }
        Form::List(item) => {
            let item = of_form(item, definitions);
            json!({ "anyOf": [{ "type": "array", "items": item }, item] })
        }
        Form::Either(forms) => {
            json!({ "anyOf": forms.iter().map(|it| of_form(it, definitions)).collect::<Vec<_>>() })
        }
        Form::Named(entry) => {
            json!({ "type": "object", "additionalProperties": of_form(entry, definitions) })
        }
        Form::Table(section) => {
            let table = table(section, definitions);
            definitions.insert(section.name.into(), table);
            json!({ "$ref": format!("#/definitions/{}", section.name) })
        }
    };
    if let Form::Text(examples @ [_, ..]) | Form::Matching(_, examples) = *form {
        schema["examples"] = examples.into();
    }
    schema
}

/// A schema's patterns have no flag for letter case.
fn any_spelling(word: &str) -> String {
    let class = |letter: char| match letter {
        '_' | '-' => "[-_ ]".into(),
        'a'..='z' => format!("[{letter}{}]", letter.to_ascii_uppercase()),
        _ => letter.to_string(),
    };
    word.chars().map(class).collect()
}
