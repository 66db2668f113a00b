//! A site's file that is imported alone, without the `http` block that it inherits from.

use std::path::Path;

use super::access::GUARDS;
use super::directive::{Directive, Place, Scope};
use super::grammar;
use super::harm::Harm;
use super::notes::Note;
use super::sources::{self, Files};

/// With `GUARDS`, they decide who gets in.
const RULES: [&str; 6] =
    ["limit_req", "limit_conn", "deny", "auth_request", "ssl_verify_client", "set_real_ip_from"];

/// The lines that `--keep` adds would hide some of the `http` block's, and uncover others.
pub(super) fn cannot_keep(start: &Place, main: &Path) -> Note {
    let main = main.display();
    Note::new(
        start,
        format!(
            "the lines to change depend on what this file inherits from {main}, so import that file instead"
        ),
    )
}

/// Gives a fragment that holds only the inside of a `server` its server.
pub(super) fn with_server(top: Vec<Directive>) -> Vec<Directive> {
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

/// The limits and rules of access that the site would lose. `text` is that of the file `main`.
pub(super) fn unread_rules(
    start: &Place,
    main: &Path,
    text: &str,
    files: &dyn Files,
) -> Vec<(Harm, Note)> {
    let Ok(whole) = sources::load(main, text, files) else {
        let text =
            format!("{} cannot be imported, so what this file inherits is unknown", main.display());
        return vec![(Harm::Unread, Note::new(start, text))];
    };
    let http = Scope::of(&whole.directives).one("http").map_or(&[][..], Directive::children);
    let is_rule = |it: &&Directive| {
        RULES.iter().chain(&GUARDS).any(|name| *name == it.name) && !it.has("off")
    };
    let unread = |it: &Directive| {
        let text =
            format!("the site inherits this `{}`, but only its own file is imported", it.name);
        (Harm::Unread, Note::new(&it.at, text))
    };
    // The site's own file may be read there through a link.
    http.iter()
        .filter(is_rule)
        .filter(|it| it.at.file_name() != start.file_name())
        .map(unread)
        .collect()
}
