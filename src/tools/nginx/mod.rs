//! Translates an nginx configuration.
//!
//! The files become one tree of directives. Whatever carries a directive over marks it as taken,
//! and all that is left at the end is reported, so nothing can be dropped by being forgotten.
//! Mistakes and warnings are noted on their directives too, and gathered at the end.

mod access;
mod addresses;
mod auth;
mod branches;
mod client_auth;
mod conditions;
mod directive;
mod document;
mod expressions;
mod grammar;
mod handlers;
mod headers;
mod ifs;
mod import;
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

use std::path::Path;

use directive::{Directive, Place, Scope};
use import::Import;

pub(crate) use notes::Note;
#[cfg(any(test, fuzzing))]
pub(crate) use sources::Dump;
pub(crate) use sources::{Files, MAX_BYTES};

pub(crate) struct Translation {
    pub(crate) toml: String,
    /// What was left out, and what behaves differently.
    pub(crate) warnings: Vec<Note>,
}

/// `text` is the content of the file at `path`. The error lists the mistakes in the input.
pub(crate) fn translate(
    path: &Path,
    text: &str,
    files: &dyn Files,
) -> Result<Translation, Vec<Note>> {
    let start = Place { file: path.display().to_string().into(), line: 1 };
    let tree = sources::load(path, text, files).map_err(|mistake| vec![mistake])?;
    grammar::check(&tree.directives).map_err(|mistake| vec![mistake])?;
    let top = with_server(tree.directives);
    let http = Scope::of(&top).one("http").map_or(&top[..], Directive::children);
    let http = Scope::of(http);

    let servers = listeners::read_servers(&http);
    let ports = listeners::group_by_port(&servers);
    let mut import = Import::default();
    import.upstreams.folder.clone_from(&tree.folder);
    let routes = sites::routes(&servers, &ports, &tree.folder, &mut import);
    let mut sections = Vec::from_iter(process::section(&http, &servers, &ports));
    sections.extend(listeners::sections(&ports, &tree.folder));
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
    let mut warnings = notes::gather(&top, |directive| &directive.warnings);
    warnings.extend(tree.warnings);
    let warnings = Vec::from_iter(warnings);
    Ok(Translation { toml: document::write(&start, sections, routes, warnings.len()), warnings })
}

/// Gives a fragment that holds only the inside of a `server` its server.
fn with_server(top: Vec<Directive>) -> Vec<Directive> {
    let has = |name| top.iter().find(|directive| directive.name == name);
    let Some(location) = has("location").filter(|_| has("server").or(has("http")).is_none()) else {
        return top;
    };
    let at = location.at.clone();
    location.warn("no `server` surrounds this location, so one is assumed");
    let (mut outer, inner): (Vec<_>, _) =
        top.into_iter().partition(|directive| grammar::is_definition(&directive.name));
    outer.push(Directive { name: "server".into(), block: Some(inner), at, ..Directive::default() });
    outer
}
