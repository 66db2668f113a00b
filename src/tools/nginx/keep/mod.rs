//! `--keep`: moves only `limit_req` to a listener that decides, and leaves the rest to nginx.

mod blocks;
mod changes;
mod jumps;
mod lines;
mod routes;

use std::collections::BTreeSet;

use super::directive::{Directive, Place, Scope};
use super::harm::Harm;
use super::limits::{self, Limits};
use super::notes::{self, Note};
use super::toml::{self, Entries, Header, Section, Value, one_line};
use super::verdict::warning_lines;
use blocks::{Block, Fate};

const USUAL_PORT: u16 = 8081;

/// The file and the report. `warnings` and `unread` tell of includes.
pub(super) fn translate(
    start: &Place,
    top: &[Directive],
    http: &Scope,
    warnings: Vec<Note>,
    unread: Vec<(Harm, Note)>,
) -> Result<(String, String), Vec<Note>> {
    let all = Directive::all_in(http.http());
    let mut limits = Limits::default();
    let servers = http.own("server").into_iter().map(|it| blocks::of_server(it, http, &mut limits));
    let mut servers = Vec::from_iter(servers);
    let mistakes = all.iter().filter(|it| it.name.starts_with("limit_req"));
    let mistakes = notes::of_each(mistakes.copied(), |directive| &directive.mistakes);
    if !mistakes.is_empty() {
        return Err(Vec::from_iter(mistakes));
    }

    let address = free_address(&Directive::all_in(top));
    let server = Entries::default().with_some("trusted_proxies", Value::list(["127.0.0.1"]));
    let listener = Entries::default().with("address", &address).with("decide", "nginx");
    let section = |header, entries| Section { comments: Vec::new(), header, entries };
    let mut sections = vec![
        section(Header::Only("server"), server),
        section(Header::Listed("listeners"), listener),
    ];
    sections.extend(limits.sections());
    sections.extend(routes::sections(&mut servers));
    let title =
        format!("The limits of {}, from `sluicegate import nginx --keep`.", start.file_name());

    let mut notes = BTreeSet::from_iter(warnings);
    let unseen = |(_, note): (Harm, Note)| {
        let text = "; its locations may lose their limits, so import the output of `nginx -T`";
        Note::new(&note.at, note.text.clone() + text)
    };
    notes.extend(unread.into_iter().map(unseen));
    let changes = changes::of(&servers, http, &address, &mut notes)?;
    if !changes.is_empty() && Scope::of(top).one("http").is_none() {
        let text = "this file has no `http` block; if the one that includes it has `auth_request`, \
            `auth_basic`, `satisfy`, `error_page` or `limit_req`, these changes could open the site or \
            limit it twice, so import the output of `nginx -T` instead";
        notes.insert(Note::new(start, text));
    }
    let report = report(&servers, &all, notes, &changes);
    Ok((toml::document(&[title], sections), report))
}

/// One whose port the configuration does not mention.
fn free_address(all: &[&Directive]) -> String {
    let words = all.iter().filter(|it| {
        ["listen", "server"].contains(&&*it.name) || it.name.ends_with("_pass") || it.name == "set"
    });
    let numbers =
        words.flat_map(|it| &it.args).flat_map(|it| it.split(|sign: char| !sign.is_ascii_digit()));
    let used: BTreeSet<u16> = numbers.filter_map(|number| number.parse().ok()).collect();
    let port = (USUAL_PORT..=u16::MAX).find(|port| !used.contains(port));
    format!("127.0.0.1:{}", port.unwrap_or(USUAL_PORT))
}

fn report(
    servers: &[Vec<Block>],
    all: &[&Directive],
    mut notes: BTreeSet<Note>,
    changes: &[String],
) -> String {
    let blocks = || servers.iter().flatten();
    let moving = blocks().filter(|it| it.fate == Fate::Asks).flat_map(Block::zones);
    let moving: BTreeSet<_> = moving.map(|zone| (&zone.at, zone.written())).collect();
    let has_moved = |zone: &Directive| moving.contains(&(&zone.at, zone.written()));
    let definitions = all.iter().filter(|it| has_moved(it) || ["map", "geo"].contains(&&*it.name));
    notes.extend(notes::of_each(definitions.copied(), |directive| &directive.warnings));

    let mut staying = BTreeSet::new();
    for block in blocks() {
        let Fate::Stays(Some(why)) = &block.fate else { continue };
        let shared = block.zones().find(|zone| has_moved(zone)).and_then(limits::name_of_zone);
        let apart = shared.map(|name| format!(", and it counts apart from the rest of `{name}`"));
        let (name, apart) = (block.directive.written(), apart.unwrap_or_default());
        let text = format!("`limit_req` stays in nginx for `{name}`{apart}: {why}");
        staying.insert(Note::new(&block.directive.at, text));
    }
    let has_staying = !staying.is_empty();
    notes.extend(staying);
    let mut lines = warning_lines(notes.iter());
    let others = all
        .iter()
        .filter(|it| ["limit_conn", "limit_rate", "proxy_limit_rate"].contains(&&*it.name));
    let others: BTreeSet<_> = others.map(|it| (&it.at, &it.name)).collect();
    if !others.is_empty() {
        let places =
            Vec::from_iter(others.iter().map(|(at, name)| format!("`{name}` ({})", at.short())));
        let why = "a listener that decides sees neither a request's end nor its body";
        lines.push(format!("note: these stay in nginx, since {why}: {}", places.join(", ")));
    }
    lines.extend((!lines.is_empty()).then(String::new));

    if changes.is_empty() {
        lines.push("Nothing to move: no `limit_req` here can be left to the gateway.".into());
        lines.push("To have nginx ask about new limits, see docs/deciding.md.".into());
    } else {
        lines.push(
            "Change these lines, from the bottom of each file up, as they are numbered now.".into(),
        );
        lines.push(String::new());
        lines.extend_from_slice(changes);
        lines.push(String::new());
        let extent = if has_staying {
            "Not every `limit_req` can move; see the warnings."
        } else {
            "Every `limit_req` moves."
        };
        lines.push(format!(
            "{extent} Start the gateway, make the changes, run `nginx -t`, and reload nginx."
        ));
    }
    lines.iter().map(|line| one_line(line) + "\n").collect()
}
