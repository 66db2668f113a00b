//! The JSON Schema of the file, for editors, made from the settings' declarations.

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

use super::ROOT;
use super::setting::{Declaration, Section};

/// It is draft 7, which editors support best.
pub(crate) fn schema() -> Value {
    let (mut used, mut definitions) = (Vec::new(), Map::new());
    let mut root = table(ROOT.section, &mut used);
    while let Some(section) = used.pop() {
        definitions.insert(section.name.to_lowercase(), table(section, &mut used));
    }
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "Sluicegate configuration".into();
    root["definitions"] = definitions.into();
    root
}

fn table(section: &Section, used: &mut Vec<&'static Section>) -> Value {
    let properties: Value = section.settings().map(|it| (it.name, property(it, used))).collect();
    let mut table =
        json!({ "type": "object", "properties": properties, "additionalProperties": false });
    let required = section.settings().filter(|it| it.required_example.is_some());
    let required: Vec<_> = required.map(|it| it.name).collect();
    if !required.is_empty() {
        table["required"] = required.into();
    }
    table
}

fn property(setting: &Declaration, used: &mut Vec<&'static Section>) -> Value {
    let mut property = match setting.form.schema(used) {
        // Whatever stands beside a `$ref` is ignored.
        reference if reference.get("$ref").is_some() => json!({ "allOf": [reference] }),
        property => property,
    };
    let default = setting.default_in_words.map(|words| format!(" Default: {words}."));
    let about = format!("{}{}", setting.about, default.unwrap_or_default());
    property["description"] = without_links(&about).into();
    if let Some(default) = setting.default.and_then(|text| serde_json::from_str(text).ok()) {
        property["default"] = default;
    }
    property
}

/// Keeps the words of each `[words](target)`.
fn without_links(text: &str) -> String {
    let first_link = text.split_once("](").and_then(|(start, end)| {
        let ((before, words), (_, rest)) = (start.rsplit_once('[')?, end.split_once(')')?);
        Some(format!("{before}{words}{}", without_links(rest)))
    });
    first_link.unwrap_or_else(|| text.into())
}
