//! Which locations a request can reach under another URL than its own.

use crate::tools::nginx::destinations::known_start;
use crate::tools::nginx::directive::Directive;
use crate::tools::nginx::route::Pattern;
use crate::tools::nginx::{expressions, handlers, returns, variables};

use super::blocks::Block;

/// One server's internal redirects. Where they cannot be told, they may lead anywhere.
pub(super) struct Jumps {
    /// How each target starts, and whether that is all of it.
    targets: Vec<(String, bool)>,
    /// The names that `index` may add to a folder's path.
    indexes: Vec<String>,
    /// The folders that have an exact location.
    folders: Vec<String>,
}

impl Jumps {
    pub(super) fn of(blocks: &[Block]) -> Self {
        let mut jumps = Self { targets: Vec::new(), indexes: Vec::new(), folders: Vec::new() };
        for Block { directive: block, scope, .. } in blocks {
            let branches = block.children().iter().filter(|it| it.name == "if");
            let own = block.children().iter().chain(branches.flat_map(Directive::children));
            let outer = scope.http().iter().filter(|_| block.name == "server");
            own.chain(outer).for_each(|directive| jumps.add(directive, block));
            if block.children().iter().any(handlers::is_handler) {
                continue;
            }
            let given = scope.list(&["index"]);
            for name in given.iter().flat_map(|it| &it.args) {
                match name.starts_with('/') || name.contains('$') {
                    true => jumps.add_target(name),
                    false => jumps.indexes.push(name.clone()),
                }
            }
            jumps.indexes.extend(given.is_empty().then(|| "index.html".into()));
            let path = block.args.last().filter(|_| block.arg(0).starts_with('='));
            jumps.folders.extend(
                path.filter(|it| it.ends_with('/')).map(|it| it.trim_start_matches('=').into()),
            );
        }
        jumps.indexes.sort();
        jumps.indexes.dedup();
        jumps
    }

    fn add(&mut self, directive: &Directive, block: &Directive) {
        let last = directive.args.last().map_or("", String::as_str);
        match (&*directive.name, directive.arg(2)) {
            ("rewrite", "redirect" | "permanent") => {}
            ("rewrite", "break") if block.name == "location" => {}
            ("rewrite", _) => self.add_target(directive.arg(1)),
            ("try_files" | "error_page", _) => self.add_target(last),
            (name, _) if name.contains("_by_lua") || name == "js_content" || name == "perl" => {
                self.targets.push((String::new(), false));
            }
            _ => {}
        }
    }

    fn add_target(&mut self, text: &str) {
        if text.starts_with(['/', '$']) && !returns::is_url(text) {
            let pieces = variables::split(text);
            let (start, is_whole) = known_start(&pieces);
            self.targets.push((start.into(), is_whole));
        }
    }

    pub(super) fn may_lead_to(&self, pattern: &Pattern) -> bool {
        let expression = pattern.expression();
        let is_hit = |(start, is_whole): &(String, bool)| match is_whole {
            true => pattern.matches(start),
            false => expressions::may_overlap(&expression, &expressions::starting(start)),
        };
        let has_index = |name: &String| match pattern {
            Pattern::Exact(path) => path.ends_with(name),
            Pattern::Prefix(path) => {
                let last = path.rsplit('/').next().unwrap_or_default();
                (!last.is_empty() && name.starts_with(last))
                    || self.folders.iter().any(|folder| folder.starts_with(path))
            }
            Pattern::Regex(_) => {
                expression.contains(name.rsplit('.').next().unwrap_or_default())
                    || pattern.matches(&format!("{}/{name}", expressions::start(&expression)))
            }
        };
        self.targets.iter().any(is_hit) || self.indexes.iter().any(has_index)
    }
}
