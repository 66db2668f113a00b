//! Values that are strings: the environment in them, and what they may stand for.

use std::path::PathBuf;

use http::{HeaderName, Method};

use super::Value;
use crate::config::report::{Located, suggest};
use crate::config::units::parse_rate_of;
use crate::limit::{Rate, Unit};

const HEADER_NAME_HELP: &str = "use letters, digits and `-`, as in `X-Api-Key`";

impl Value<'_> {
    fn as_str(&self) -> Option<&str> {
        self.item.get_ref().as_str().or_else(|| self.expected("a text", "write it in quotes"))
    }

    /// A string exactly as given, with `${NAME}` and `${NAME:-default}` read from the environment.
    /// `$${` stands for `${`.
    pub(crate) fn verbatim(self) -> Option<String> {
        let (mut text, mut expanded) = (self.as_str()?, String::new());
        while let Some((before, part)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                text = part;
                continue;
            }
            let Some((reference, rest)) = part.split_once('}') else {
                return self.reject(
                    "a `${` is not closed",
                    "write `${NAME}`, or `$${` for these two signs",
                );
            };
            let (name, default) = reference.split_once(":-").unzip();
            let name = name.unwrap_or(reference);
            let set = std::env::var(name).ok().filter(|set| !set.is_empty() || default.is_none());
            let Some(value) = set.as_deref().or(default) else {
                if self.for_serving && self.report().does_without(format!("${name}")) {
                    return None;
                }
                let help = format!("set it, or give a default with `${{{name}:-default}}`");
                return self.reject(format!("the environment variable `{name}` is not set"), help);
            };
            expanded.extend([before, value]);
            text = rest;
        }
        Some(expanded + text)
    }

    /// A string without the spaces round it, and not empty.
    pub(crate) fn text(self) -> Option<String> {
        self.trimmed(&self.verbatim()?)
    }

    /// The same for a string that someone else may have chosen, which reads no environment.
    pub(crate) fn literal(self) -> Option<String> {
        self.trimmed(self.as_str()?)
    }

    fn trimmed(self, text: &str) -> Option<String> {
        let text = text.trim().to_owned();
        if text.is_empty() {
            return self.reject(format!("`{}` is empty", self.name), "give it a value");
        }
        Some(text)
    }

    /// A string that `parse` accepts. `kind` says what it should have been.
    pub(crate) fn parsed<T>(
        self,
        kind: &str,
        help: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let parsed = if self.is_text() { parse(&self.text()?) } else { None };
        parsed.or_else(|| self.reject(format!("this is not {kind}"), help))
    }

    /// One of a few words, in any letter case.
    pub(super) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let plain = |word: &str| word.to_lowercase().replace(['-', ' '], "_");
        let chosen = choices.iter().find(|(word, _)| plain(word) == plain(&text));
        chosen.map(|(_, choice)| *choice).or_else(|| {
            let help = suggest(&text, choices.iter().map(|(word, _)| *word));
            self.reject(format!("`{}` cannot be `{text}`", self.name), help)
        })
    }

    /// A path, which starts from the folder of the file that gives it. Certificates, keys and
    /// consumers are seldom found away from the server, so a command that serves nothing does without.
    pub(crate) fn path(self) -> Option<Located<PathBuf>> {
        let path = self.beside(&self.text()?);
        let is_spared = self.for_serving
            && self.report().is_for_advice()
            && std::fs::File::open(&path).is_err()
            && self.report().does_without(path.display().to_string());
        (!is_spared).then(|| self.located(path))
    }

    pub(crate) fn beside(self, path: &str) -> PathBuf {
        self.document.folder.join(path)
    }

    pub(crate) fn rate(self, unit: Unit) -> Option<Rate> {
        let text = if self.is_text() { self.text()? } else { String::new() };
        parse_rate_of(unit, &text).map_or_else(|help| self.reject("this is not a rate", help), Some)
    }

    pub(crate) fn method(self) -> Option<Method> {
        let parse = |text: &str| text.to_uppercase().parse().ok();
        self.parsed("a method", "write one method, such as `POST`, to each entry", parse)
    }

    pub(crate) fn header_name(self) -> Option<HeaderName> {
        self.parsed("a header name", HEADER_NAME_HELP, |text| text.parse().ok())
    }

    /// The key that the value stands under, as a header name.
    pub(crate) fn key_as_header_name(self) -> Option<HeaderName> {
        let name = self.name.parse().ok();
        name.or_else(|| self.reject(format!("`{}` is no header name", self.name), HEADER_NAME_HELP))
    }
}
