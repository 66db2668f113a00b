//! `[log]`.

use std::path::PathBuf;

use tracing::Level;

use super::Located;
use super::forms::{Choice, TextLike};
use super::reader::{Table, Value};
use super::setting::section;

section!(LOG {
    access: TextLike(&["off", "stdout", "access.log"]) = "off" => "Where the access log goes: `off`, `stdout` or a path.";
    format: Choice<AccessFormat>(&[("json", AccessFormat::Json), ("combined", AccessFormat::Combined)]) = "json" => "The format of the access log.";
    main_format: Choice<bool>(&[("text", false), ("json", true)]) = "text" => "The format of the main log, which goes to standard error.";
    level: Choice<Level>(&[("info", Level::INFO), ("warn", Level::WARN), ("error", Level::ERROR)]) = "info" => "The least that the main log reports.";
});

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) access: Option<Destination>,
    pub(crate) format: AccessFormat,
    /// These two are the main log's.
    pub(crate) level: Level,
    pub(crate) is_json: bool,
}

#[derive(Clone)]
pub(crate) enum Destination {
    Stdout,
    File(Located<PathBuf>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AccessFormat {
    Json,
    Combined,
}

impl Default for Log {
    fn default() -> Self {
        Table::of_defaults(LOG.section, read)
    }
}

pub(super) fn read(table: &Table) -> Log {
    Log {
        access: table.value_by(&LOG.access, |value| Some(read_destination(value))),
        format: table.value(&LOG.format),
        level: table.value(&LOG.level),
        is_json: table.value(&LOG.main_format),
    }
}

fn read_destination(value: Value) -> Option<Destination> {
    let text = value.text()?;
    match &*text.to_lowercase() {
        "off" => None,
        "stdout" => Some(Destination::Stdout),
        "on" | "true" | "false" | "stderr" | "-" => value.reject(
            format!("this would be a file named `{text}`"),
            "write `off`, `stdout` or a path",
        ),
        _ => Some(Destination::File(value.located(value.beside(&text)))),
    }
}
