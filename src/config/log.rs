//! `[log]`.

use std::path::PathBuf;

use tracing::Level;

use super::Located;
use super::reader::{Table, Value};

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
        Self { access: None, format: AccessFormat::Json, level: Level::INFO, is_json: false }
    }
}

pub(super) fn read(root: &Table) -> Log {
    let table = root.get("log").and_then(Value::table);
    let get = |name| table.as_ref()?.get(name);
    let formats = [("json", AccessFormat::Json), ("combined", AccessFormat::Combined)];
    let levels = [("info", Level::INFO), ("warn", Level::WARN), ("error", Level::ERROR)];
    let is_json =
        get("main_format").and_then(|main| main.choice(&[("text", false), ("json", true)]));
    let usual = Log::default();
    Log {
        access: get("access").and_then(read_destination),
        format: get("format").and_then(|f| f.choice(&formats)).unwrap_or(usual.format),
        level: get("level").and_then(|level| level.choice(&levels)).unwrap_or(usual.level),
        is_json: is_json.unwrap_or(usual.is_json),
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
