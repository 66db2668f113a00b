//! Translates an nginx configuration.
//!
//! The files become one tree of directives. Whatever carries a directive over marks it as taken,
//! and all that is left at the end is reported, so nothing can be dropped by being forgotten.
//! Mistakes and warnings are noted on their directives too, and gathered at the end.

mod access;
mod addresses;
mod auth;
mod branches;
mod certbot;
mod choices;
mod client_auth;
mod conditions;
mod destinations;
mod directive;
mod document;
mod expressions;
mod fragments;
mod grammar;
mod handlers;
mod harm;
mod headers;
mod ifs;
mod import;
mod keep;
mod keys;
mod leftovers;
mod limits;
mod listeners;
mod locations;
mod lookup;
mod maps;
mod notes;
mod paths;
mod precedence;
mod process;
mod returns;
mod rewrites;
mod route;
mod script;
mod servers;
mod sites;
mod slashes;
mod sources;
mod speeds;
mod syntax;
#[cfg(test)]
mod tests;
mod toml;
mod units;
mod upstreams;
mod variables;
mod verdict;

use std::path::Path;

use directive::{Directive, Place, Scope};
use import::Import;
use sources::Tree;
use verdict::Findings;

pub(crate) use notes::Note;
#[cfg(any(test, fuzzing))]
pub(crate) use sources::Dump;
pub(crate) use sources::{Files, MAX_BYTES};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The gateway takes nginx's place.
    Replace,
    /// nginx stays, and asks the gateway in place of its own limits.
    Keep,
}

pub(crate) struct Translation {
    pub(crate) toml: String,
    /// For the user: what differs from nginx, and what to do next.
    pub(crate) report: String,
}

/// `text` is the content of the file at `path`. The error lists the mistakes in the input.
pub(crate) fn translate(
    path: &Path,
    text: &str,
    files: &dyn Files,
    goal: Goal,
) -> Result<Translation, Vec<Note>> {
    let start = Place { file: path.display().to_string().into(), line: 1 };
    let Tree { directives, folder, main, warnings, mut blockers } =
        sources::load(path, text, files).map_err(|mistake| vec![mistake])?;
    // With `--keep`, what only looks like a template is left to nginx.
    if goal == Goal::Replace {
        grammar::check_templates(&directives).map_err(|mistake| vec![mistake])?;
    }
    grammar::check(&directives).map_err(|mistake| vec![mistake])?;
    let top = fragments::with_server(directives);
    let main = main.filter(|_| Scope::of(&top).one("http").is_none());
    if let Some((main, text)) = &main {
        if goal == Goal::Keep {
            return Err(vec![fragments::cannot_keep(&start, main)]);
        }
        blockers.extend(fragments::unread_rules(&start, main, text, files));
    }
    let http = Scope::of(&top).one("http").map_or(&top[..], Directive::children);
    let http = Scope::of(http);
    if goal == Goal::Keep {
        let (toml, report) = keep::translate(&start, &top, &http, warnings, blockers)?;
        return Ok(Translation { toml, report });
    }

    let servers = listeners::read_servers(&http);
    let ports = listeners::group_by_port(&servers);
    let mut import = Import::default();
    import.upstreams.folder.clone_from(&folder);
    let mut routes = sites::routes(&servers, &ports, &folder, &mut import);
    let ordered = certbot::ordered_names(&servers, &ports);
    let mut sections = Vec::from_iter(process::section(&http, &servers, &ports));
    sections.extend(listeners::sections(&ports, &folder, ordered.is_some()));
    routes.extend(ordered.and_then(|names| certbot::route_naming(names, &routes)));
    sections.extend(import.upstreams.sections());
    sections.extend(import.auth.sections());
    sections.extend(import.limits.sections());
    leftovers::report(&top);
    let mistakes = notes::gather(&top, |directive| &directive.mistakes);
    if !mistakes.is_empty() {
        return Err(Vec::from_iter(mistakes));
    }
    if routes.is_empty() {
        return Err(vec![Note::new(&start, "there is no HTTP `server` or `location` to import")]);
    }
    let findings = Findings::gather(&top, &routes, warnings, blockers);
    let toml = document::write(&start, sections, routes, findings.is_empty());
    let whole = main.as_ref().map_or(path, |(main, _)| main);
    Ok(Translation { toml, report: findings.report(&whole.to_string_lossy()) })
}
