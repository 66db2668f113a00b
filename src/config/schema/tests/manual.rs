//! docs/configuration.md has a table for each section. A setting's own settings are in its row,
//! unless a heading gives them a table too.

use std::collections::BTreeSet;

use regex::Regex;

use crate::config::schema::form::{Form, Setting};
use crate::config::schema::sections::ROOT;

const MANUAL: &str = include_str!("../../../../docs/configuration.md");

fn inner(form: &Form) -> Vec<&'static Setting> {
    match *form {
        Form::List(form) | Form::Named(form) => inner(form),
        Form::Either(forms) => forms.iter().flat_map(inner).collect(),
        Form::Table(section) => section.settings().collect(),
        _ => Vec::new(),
    }
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The text under the heading that has one of `names` in backticks.
fn chapter(names: &[String]) -> Option<&'static str> {
    let is_named =
        |it: &&str| quoted(it.lines().next().unwrap()).any(|it| names.contains(&it.into()));
    MANUAL.split("\n## ").skip(1).find(is_named)
}

fn check(chapter: &str, settings: &[&Setting]) {
    let rows = chapter.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | "));
    let rows: Vec<_> =
        rows.flat_map(|(names, rest)| quoted(names).map(move |it| (it, rest))).collect();
    let listed: BTreeSet<_> = rows.iter().map(|(name, _)| *name).collect();
    let described: BTreeSet<_> = settings.iter().map(|setting| setting.name).collect();
    assert_eq!(listed, described, "the manual and the schema");

    let (word, assigned) =
        (Regex::new("[a-z0-9_]+").unwrap(), Regex::new(r"[{,] ([a-z0-9_]+) = ").unwrap());
    for setting in settings {
        let (row, own) =
            (rows.iter().find(|row| row.0 == setting.name).unwrap().1, inner(&setting.form));
        if let Some(default) = setting.default_value() {
            let default = default.as_str().map_or_else(|| default.to_string(), String::from);
            let is_it =
                |stated: &str| stated == default || stated.ends_with(&format!(" \"{default}\""));
            let stated = row.split(" |").next().unwrap();
            assert!(quoted(stated).any(is_it), "the default of `{}` is `{default}`", setting.name);
        }
        if let Some(chapter) = self::chapter(&[setting.name.into()]) {
            check(chapter, &own);
            continue;
        }
        let words: BTreeSet<_> =
            quoted(row).flat_map(|it| word.find_iter(it)).map(|it| it.as_str()).collect();
        for own in &own {
            assert!(words.contains(own.name), "`{}` lacks `{}`", setting.name, own.name);
        }
        for name in assigned.captures_iter(row).filter(|_| !own.is_empty()) {
            assert!(
                own.iter().any(|it| *it.name == name[1]),
                "`{}` has no `{}`",
                setting.name,
                &name[1]
            );
        }
    }
}

#[test]
fn the_manual_names_every_setting_and_none_that_does_not_exist() {
    let headings = |name| [format!("[{name}]"), format!("[[{name}]]"), format!("[{name}.NAME]")];
    for section in ROOT.settings() {
        let chapter = chapter(&headings(section.name)).expect(section.name);
        // It shares the routes' table.
        if section.name != "route_defaults" {
            check(chapter, &inner(&section.form));
        }
    }
    let known: Vec<_> = ROOT.settings().flat_map(|section| headings(section.name)).collect();
    for heading in MANUAL.lines().filter(|line| line.starts_with("## `[")).flat_map(quoted) {
        assert!(known.contains(&heading.into()), "there is no {heading}");
    }
}
