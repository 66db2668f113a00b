//! Writes the tables of docs/configuration.md. Each follows a line `<!-- settings: SECTION... -->`.

use std::collections::BTreeMap;

use crate::config::ROOT;
use crate::config::setting::Declaration;

fn row(setting: &Declaration) -> String {
    let default = match (setting.default, setting.required_example) {
        (Some(default), _) => &format!("`{}`", default.trim_matches('"')),
        (_, Some(_)) => "required",
        _ => setting.default_in_words.unwrap_or("none"),
    };
    let (mut about, schema) = (setting.about.to_owned(), setting.form.schema(&mut Vec::new()));
    let form = &schema["anyOf"][0];
    if let Some(least) = form.get("minimum") {
        about += &format!(" From {least} to {}.", form["maximum"]);
    }
    let choices = form["enum"].as_array().into_iter().flatten();
    let choices: Vec<_> = choices.map(|word| word.to_string().replace('"', "`")).collect();
    if !choices.iter().all(|word| about.contains(word)) {
        about += &format!(" One of {}.", choices.join(", "));
    }
    format!("| `{}` | {default} | {} |\n", setting.name, about.replace('|', r"\|"))
}

#[test]
fn the_reference_is_up_to_date() {
    let (mut ahead, mut tables) = (vec![ROOT.section], BTreeMap::new());
    while let Some(section) = ahead.pop() {
        ahead.extend(section.included);
        section.own.iter().for_each(|setting| drop(setting.form.schema(&mut ahead)));
        tables.insert(section.name.to_lowercase(), section.own.iter().map(row).collect::<String>());
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let (mut lines, mut fresh, mut unlisted) =
        (page.lines().peekable(), String::new(), tables.clone());
    while let Some(line) = lines.next() {
        fresh.extend([line, "\n"]);
        let Some(names) = line.strip_prefix("<!-- settings:") else { continue };
        while lines.next_if(|line| line.starts_with('|')).is_some() {}
        fresh += "| Setting | Default | Meaning |\n|---|---|---|\n";
        for name in names.trim_end_matches("-->").split_whitespace() {
            fresh += tables.get(name).unwrap_or_else(|| panic!("there is no section `{name}`"));
            unlisted.remove(name);
        }
    }
    unlisted.retain(|_, rows| !rows.is_empty());
    assert!(
        unlisted.is_empty(),
        "add `<!-- settings: NAME -->` to {path} for {:?}",
        unlisted.keys()
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, fresh).unwrap();
    }
    assert!(page == fresh, "{path} is stale: run `UPDATE_DOCS=1 cargo test --lib the_reference`");
}
