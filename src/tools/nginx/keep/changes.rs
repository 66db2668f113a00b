//! The lines to add to nginx, and those to remove.
//!
//! A block that has an `error_page`, an `auth_request_set` or a `limit_req` inherits none of that
//! name. So each block is compared with what it will inherit, and gets the lines that it lacks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::blocks::{Block, Fate, is_page_for};
use super::lines::{self, ANSWER_VARIABLES, Question, REFUSED};
use crate::tools::nginx::directive::{Directive, Place, Scope};
use crate::tools::nginx::limits;
use crate::tools::nginx::notes::Note;

const RECURSIVE: &str = "recursive_error_pages";

/// Each at its line, in the order of its kind there.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    /// To the `http` block.
    Above,
    /// With the block as it is written.
    AtTop(String),
    Remove(String),
    AtEnd(String),
}

/// The lines that will hold in a block, by their directive's name.
type Settings = HashMap<&'static str, Vec<String>>;

#[derive(Default)]
struct Changes {
    /// With the lines that are added.
    all: BTreeMap<(Place, Change), Vec<String>>,
    /// The names of which a block gets lines of its own, in any place that includes it.
    spelt_out: BTreeSet<(Place, String, &'static str)>,
    clashes: BTreeSet<Place>,
}

/// As lines of the report. None if no block asks. The error names the blocks that no lines suit.
pub(super) fn of(
    servers: &[Vec<Block>],
    http: &Scope,
    address: &str,
    notes: &mut BTreeSet<Note>,
) -> Result<Vec<String>, Vec<Note>> {
    let asks = |blocks: &&Vec<Block>| blocks.iter().any(|block| block.fate == Fate::Asks);
    let Some(first) = servers.iter().find(asks) else { return Ok(Vec::new()) };
    let mut changes = Changes::default();
    if first[0].directive.last_line.is_none() {
        let text = "no `server` surrounds this location, so the lines for `server` belong in the \
            one that includes it";
        notes.insert(Note::new(&first[0].directive.at, text));
    }
    changes.remove_limits(servers, http);
    let names_routes = servers.iter().flatten().any(|block| block.route.is_some());
    // A change to an included file holds wherever it is included, so the first round finds those.
    for _ in 0..2 {
        changes.all.retain(|(_, change), _| matches!(change, Change::Remove(_)));
        changes.clashes.clear();
        for blocks in servers {
            changes.add_to_server(blocks, names_routes, notes);
        }
    }
    if !changes.clashes.is_empty() {
        let text = "this block is included in places that need different lines; give each its own \
            copy, and import again";
        return Err(changes.clashes.iter().map(|at| Note::new(at, text)).collect());
    }
    changes.add(&first[0].directive.at, Change::Above, vec![lines::upstream(address)]);
    Ok(changes.written())
}

fn line(directive: &Directive) -> String {
    directive.written() + ";"
}

fn lines_of(scope: &Scope, name: &str) -> Vec<String> {
    scope.list(&[name]).into_iter().map(line).collect()
}

impl Changes {
    fn add(&mut self, at: &Place, change: Change, lines: Vec<String>) {
        let known = self.all.entry((at.clone(), change)).or_insert_with(|| lines.clone());
        self.clashes.extend((*known != lines).then(|| at.clone()));
    }

    fn remove(&mut self, directive: &Directive) {
        self.add(&directive.at, Change::Remove(line(directive)), Vec::new());
    }

    fn is_removed(&self, directive: &Directive) -> bool {
        self.all.contains_key(&(directive.at.clone(), Change::Remove(line(directive))))
    }

    /// All that a block which asks could inherit, and what nothing needs after that.
    fn remove_limits(&mut self, servers: &[Vec<Block>], http: &Scope) {
        let blocks = servers.iter().flatten();
        let leaving = blocks.clone().filter(|it| [Fate::Asks, Fate::Returns].contains(&it.fate));
        let own = leaving.flat_map(|block| block.directive.children());
        own.chain(http.http()).filter(|it| it.name == "limit_req").for_each(|it| self.remove(it));

        let staying = Vec::from_iter(blocks.clone().filter(|it| matches!(it.fate, Fate::Stays(_))));
        let needed: BTreeSet<_> = staying.iter().flat_map(|it| it.zones()).map(line).collect();
        let all = Directive::all_in(http.http());
        let uses = all.iter().filter(|it| it.name == "limit_req");
        let zones = Vec::from_iter(uses.filter_map(|usage| limits::zone_of(usage, http)));
        zones.into_iter().filter(|it| !needed.contains(&line(it))).for_each(|it| self.remove(it));
        let options = ["limit_req_status", "limit_req_dry_run", "limit_req_log_level"];
        for option in all.iter().filter(|it| options.contains(&&*it.name) && staying.is_empty()) {
            self.remove(option);
        }
    }

    fn add_to_server(&mut self, blocks: &[Block], names_routes: bool, notes: &mut BTreeSet<Note>) {
        let asking = || blocks.iter().filter(|block| block.fate == Fate::Asks);
        let status_of = |block: &Block| limits::read_status("limit_req", &block.scope);
        let statuses: BTreeSet<_> = asking().filter_map(status_of).collect();
        let (server, http) = (&blocks[0], Scope::of(blocks[0].scope.http()));
        let names = ["auth_request", "auth_request_set", "error_page", RECURSIVE];
        let outermost = Settings::from(names.map(|name| (name, lines_of(&http, name))));

        let (mut refusals, mut settled) = (Vec::new(), Vec::<Settings>::new());
        for block in blocks {
            let mut wanted = Settings::from(names.map(|name| (name, lines_of(&block.scope, name))));
            match block.fate {
                Fate::Asks => ask(block, status_of(block), &mut wanted, &mut refusals, notes),
                Fate::Stays(_) => {
                    _ = wanted.insert("limit_req", lines_of(&block.scope, "limit_req"))
                }
                Fate::Unlimited | Fate::Returns => {}
            }
            let inherited = block.parent.map_or(&outermost, |parent| &settled[parent]);
            let (mut added, settings) = self.reconcile(block, wanted, inherited);
            if block.parent.is_none()
                && server.directive.has_child(&["set", "if", "rewrite", "return"])
            {
                let paths: BTreeSet<_> =
                    asking().map(|it| lines::question_path(it.route.as_deref())).collect();
                added.splice(..0, paths.iter().map(|path| lines::skip_script(path)));
            }
            // Lines that it gets for the sake of another server never run here.
            if block.fate != Fate::Returns || !added.is_empty() {
                self.add(&block.directive.at, Change::AtTop(block.directive.written()), added);
            }
            settled.push(settings);
        }
        if asking().next().is_none() {
            return;
        }
        let waits = asking()
            .flat_map(|it| it.uses.iter().map(|usage| limits::longest_wait(usage, &it.scope)));
        let is_recursive = settled[0][RECURSIVE] != lines_of(&server.scope, RECURSIVE);
        let question = Question {
            names_routes,
            passes_forwarded_for: asking().any(|block| block.reads_forwarded_for),
            has_staying: blocks.iter().any(|block| matches!(block.fate, Fate::Stays(_))),
            is_recursive,
            longest_wait: waits.max().unwrap_or(0),
        };
        let mut added = question.locations(&server.scope);
        for (position, settings) in refusals.iter().enumerate() {
            added.extend(lines::refusal(&refusal_name(position), settings, &statuses));
        }
        let end = Place {
            line: server.directive.last_line.unwrap_or(server.directive.at.line),
            ..server.directive.at.clone()
        };
        self.add(&end, Change::AtEnd(server.directive.written()), added);
    }

    /// The lines that a block needs at its top, and all that will then hold in it.
    fn reconcile(
        &mut self,
        block: &Block,
        mut wanted: Settings,
        inherited: &Settings,
    ) -> (Vec<String>, Settings) {
        let (mut added, mut settings) = (Vec::new(), Settings::new());
        for name in ["limit_req", "auth_request", "auth_request_set", RECURSIVE, "error_page"] {
            let mut wanted = wanted.remove(name).unwrap_or_default();
            let mut own = Vec::new();
            for directive in block.scope.own(name) {
                if !wanted.contains(&line(directive)) {
                    self.remove(directive);
                }
                own.extend((!self.is_removed(directive)).then(|| line(directive)));
            }
            let inherited = inherited.get(name).cloned().unwrap_or_default();
            // Such a block never gets as far as these.
            let is_idle = block.fate == Fate::Returns;
            let key = (block.directive.at.clone(), block.directive.written(), name);
            let can_inherit = wanted == inherited && !self.spelt_out.contains(&key);
            if own.is_empty() && wanted.is_empty() && !can_inherit && !is_idle {
                wanted.extend(undoing(name));
            }
            if own.is_empty() && (can_inherit || wanted.is_empty() || is_idle) {
                settings.insert(name, inherited);
            } else {
                self.spelt_out.insert(key);
                added.extend(wanted.iter().filter(|it| !own.contains(it)).cloned());
                settings.insert(name, wanted);
            }
        }
        (added, settings)
    }

    /// In the order of each file's lines, so that it can be followed from the bottom up.
    fn written(&self) -> Vec<String> {
        let mut report = Vec::new();
        for ((at, change), lines) in &self.all {
            report.push(match change {
                Change::Remove(text) => format!("{at}: remove `{text}`"),
                _ if lines.is_empty() => continue,
                Change::Above => format!("{at}: above this `server`, add"),
                Change::AtTop(block) => format!("{at}: at the top of `{block}`, add"),
                Change::AtEnd(block) => format!("{at}: at the end of `{block}`, add"),
            });
            report.extend(lines.iter().map(|line| format!("    {line}")));
        }
        report
    }
}

/// The line by which a block inherits none of this name.
fn undoing(name: &str) -> Option<String> {
    match name {
        "auth_request" | RECURSIVE => Some(format!("{name} off;")),
        "error_page" => Some("error_page 599 /;  # Only so that none is inherited.".into()),
        _ => None,
    }
}

fn refusal_name(position: usize) -> String {
    if position == 0 { REFUSED.into() } else { format!("{REFUSED}_{}", position + 1) }
}

/// Adds to `wanted` what makes a block ask. `refusals` has the settings of each location for those.
fn ask(
    block: &Block,
    status: Option<i64>,
    wanted: &mut Settings,
    refusals: &mut Vec<Vec<String>>,
    notes: &mut BTreeSet<Note>,
) {
    let (scope, pages) = (&block.scope, block.scope.list(&["error_page"]));
    let is_needed = |page: &&&Directive| {
        is_page_for(page, 403) || status.is_some_and(|it| is_page_for(page, it))
    };
    let needed = pages.iter().find(is_needed);
    let headers = scope.list(&["add_header"]).into_iter().filter(|it| it.has("always"));
    let mut settings = Vec::from_iter(headers.map(line));
    // The refusal is an error page itself, so nginx must be willing to go on to another.
    let was_recursive = scope.is_on(RECURSIVE);
    if needed.is_some() || (was_recursive && !pages.is_empty()) {
        settings.extend(pages.iter().map(|page| line(page)));
        settings.extend((!was_recursive).then(|| format!("{RECURSIVE} off;")));
        wanted.insert(RECURSIVE, vec![format!("{RECURSIVE} on;")]);
    } else if was_recursive {
        settings.extend(undoing("error_page"));
    }
    if needed.is_some() && !was_recursive {
        let text = "`recursive_error_pages` is switched on, so that refusals keep their page; make \
            sure that this page exists, since one that fails now leads on to the next, or to a 500";
        notes.extend(pages.iter().map(|page| Note::new(&page.at, text)));
    }
    let position = refusals.iter().position(|known| *known == settings).unwrap_or_else(|| {
        refusals.push(settings);
        refusals.len() - 1
    });

    let path = lines::question_path(block.route.as_deref());
    wanted.insert("auth_request", vec![format!("auth_request {path};")]);
    wanted.entry("auth_request_set").or_default().splice(..0, ANSWER_VARIABLES.map(String::from));
    let page = format!("error_page 403 = {};", refusal_name(position));
    wanted.entry("error_page").or_default().insert(0, page);
}
