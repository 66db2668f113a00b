//! Follows a block's `rewrite`, `if`, `return` and `break` to the answers that they lead to.
//!
//! The first route that matches wins. So where a step takes only some of the requests, their
//! routes are added first, and the next step goes on as if it had them all.

use super::directive::Directive;
use super::handlers::{self, Visit};
use super::harm::Harm;
use super::import::Import;
use super::paths::{Path, QUERY_PASSES};
use super::rewrites::{self, Outcome};
use super::route::{Action, Reach, Route};
use super::variables::Piece;
use super::{branches, choices, destinations, ifs, returns};

/// Each `if` that does not answer can double them.
const MAX_CASES: usize = 20_000;
/// nginx's own limit on a request's moves to another location.
const MAX_MOVES: usize = 10;
const STEPS: [&str; 5] = ["set", "return", "rewrite", "if", "break"];

/// What the steps so far have done to the request.
#[derive(Clone)]
struct Progress {
    path: Path,
    /// The path is new, and is yet to be matched to a location.
    is_moving: bool,
    moves: usize,
}

struct Script<'s> {
    routes: &'s mut Vec<Route>,
    import: &'s mut Import,
}

/// Adds the routes of a block. False if it is a server, and leaves requests to its locations.
pub(super) fn run(visit: Visit, routes: &mut Vec<Route>, import: &mut Import) -> bool {
    let progress = Progress { path: Path::Sent, is_moving: false, moves: 0 };
    Script { routes, import }.run_to_end(&steps_of(visit.block), visit, &progress)
}

fn steps_of(block: &Directive) -> Vec<&Directive> {
    let acts = |it: &&Directive| STEPS[1..].contains(&&*it.name);
    block.children().iter().filter(acts).collect()
}

/// The methods that return a `bool` say whether all the requests now have routes.
impl Script<'_> {
    fn run_to_end(&mut self, steps: &[&Directive], visit: Visit, progress: &Progress) -> bool {
        self.run(steps, steps.len(), visit, progress) || self.finish(visit, progress)
    }

    /// Runs the first `count` steps. A request that one of them changes goes through the rest too.
    fn run(
        &mut self,
        steps: &[&Directive],
        count: usize,
        visit: Visit,
        progress: &Progress,
    ) -> bool {
        for (position, step) in steps[..count].iter().enumerate() {
            self.import.cases += 1;
            if self.import.cases > MAX_CASES {
                step.mistake(format!("`if` and `rewrite` lead to more than {MAX_CASES} cases"));
                return true;
            }
            let (rest, first) = (&steps[position + 1..], self.routes.len());
            let is_done = match &*step.name {
                "return" => self.answer(step, visit, progress),
                "rewrite" => self.rewrite(step.take(), rest, visit, progress),
                "if" => self.branch(step, rest, visit, progress),
                _ => {
                    step.take();
                    return self.finish(visit, &progress.stopped(visit));
                }
            };
            let caption = match &*step.name {
                "return" if visit.block.name != "server" || count < steps.len() => None,
                "return" => Some(format!("return {} ({})", step.arg(0), step.at.short())),
                _ => Some(step.caption()),
            };
            for route in &mut self.routes[first..] {
                route.comments.splice(..0, caption.clone());
            }
            if is_done {
                return true;
            }
        }
        false
    }

    fn answer(&mut self, step: &Directive, visit: Visit, progress: &Progress) -> bool {
        let reads_path = step.args.iter().any(|arg| arg.contains("$uri"));
        if reads_path && progress.path.rewritten().is_some() {
            self.refuse(step, "it uses a path that has been rewritten", visit.reach);
        } else {
            let routes = returns::routes(step, &visit.scope.at(step), visit.reach);
            self.import.cases += routes.len();
            self.routes.extend(routes);
        }
        true
    }

    fn refuse(&mut self, step: &Directive, why: &str, reach: &Reach) {
        let comment = step.blocks(Harm::Refuses, &format!("{why}, so its route refuses"));
        self.routes.push(Route::refusing(reach, vec![comment]));
    }

    fn branch(
        &mut self,
        branch: &Directive,
        rest: &[&Directive],
        visit: Visit,
        progress: &Progress,
    ) -> bool {
        if ifs::only_sets_speed(branch) {
            return false;
        }
        // Variables are looked up where they are used.
        if branch.take().children().iter().all(|child| child.name == "set") {
            return false;
        }
        let (own, scope, first) = (steps_of(branch), visit.scope.inside(branch), self.routes.len());
        let only_answers = own.first().is_some_and(|step| step.name == "return");
        if let Some(host) = branches::named_host(branch, visit.scope).filter(|_| only_answers) {
            self.answer(own[0], Visit { scope: &scope, ..visit }, progress);
            self.routes[first..].iter_mut().for_each(|route| route.hosts = vec![host.into()]);
            return false;
        }
        let is_rewritten = progress.path.rewritten().is_some();
        let skips_steps = branch.has_child(&["break"]) && !branch.has_child(&["rewrite", "return"]);
        let reaches = match skips_steps && visit.block.name == "server" && !rest.is_empty() {
            true => Err("it skips the server's later rules".into()),
            false => branches::reaches(branch, &visit.scope.at(branch), visit.reach, is_rewritten),
        };
        let reaches = match reaches {
            Ok(reaches) => reaches,
            Err(why) => {
                let routes = branches::left_out(branch, &why, visit.reach);
                let is_done = routes.iter().any(|it| it.reach.pattern == visit.reach.pattern);
                self.routes.extend(routes);
                return is_done;
            }
        };
        if reaches.is_empty() {
            branch.take_whole();
        }
        let has_settings = branch.children().iter().any(|it| !STEPS.contains(&&*it.name));
        let steps = [&own[..], rest].concat();
        reaches.iter().any(|reach| {
            let inside = Visit { scope: &scope, reach, ..visit };
            let is_done = match has_settings {
                true => self.run_to_end(&steps, inside, progress),
                false => self.run(&steps, own.len(), inside, progress),
            };
            is_done && reach.filter == visit.reach.filter
        })
    }

    fn rewrite(
        &mut self,
        rule: &Directive,
        rest: &[&Directive],
        visit: Visit,
        progress: &Progress,
    ) -> bool {
        let earlier = progress.path.rewritten();
        let found = match rewrites::find(rule, earlier, visit.reach) {
            Ok(None) => return false,
            Ok(Some(found)) => found,
            Err((why, reach)) => {
                self.refuse(rule, &why, &reach);
                return earlier.is_some() || reach.pattern == visit.reach.pattern;
            }
        };
        for (scope, reach) in choices::split(&[rule.arg(1)], &visit.scope.at(rule), &found.reach) {
            let (visit, first) = (Visit { reach: &reach, ..visit }, self.routes.len());
            match rewrites::apply(rule, &found, earlier, &scope, &reach) {
                Err(why) => self.refuse(rule, &why, &reach),
                Ok(Outcome::Redirect(route)) => self.routes.push(*route),
                Ok(Outcome::Path(new)) => {
                    let progress = Progress {
                        path: Path::Rematched(new),
                        is_moving: true,
                        ..progress.clone()
                    };
                    match rule.arg(2) {
                        "break" => self.finish(visit, &progress.stopped(visit)),
                        "last" => self.finish(visit, &progress),
                        _ => self.run_to_end(rest, visit, &progress),
                    };
                }
            }
            for route in self.routes[first..].iter_mut().filter(|route| route.forwards()) {
                route
                    .comments
                    .extend(rule.arg(1).ends_with('?').then(|| rule.remark(QUERY_PASSES)));
            }
        }
        found.takes_all
    }

    fn finish(&mut self, visit: Visit, progress: &Progress) -> bool {
        match progress.path.rewritten() {
            Some(new) if progress.is_moving => self.relocate(new, visit, progress.moves + 1),
            _ if visit.block.name == "server" => return false,
            _ => self.routes.extend(handlers::serve(visit, &progress.path, self.import)),
        }
        true
    }

    fn relocate(&mut self, new: &[Piece], visit: Visit, moves: usize) {
        let found = match moves > MAX_MOVES {
            true => Err("its rewrites go round in a circle".into()),
            false => destinations::of(new, visit.reach, visit.locations),
        };
        let found = found.unwrap_or_else(|why| {
            let text = format!("a `rewrite` is not carried over: {why}, so its route refuses");
            let comment = visit.block.blocker(Harm::Refuses, &text);
            self.routes.push(Route::refusing(visit.reach, vec![comment]));
            Vec::new()
        });
        let last = found.len().saturating_sub(1);
        for (position, (location, reach, new)) in found.into_iter().enumerate() {
            let Some(location) = location else {
                self.routes.push(Route::new(&reach, Action::status(404)));
                continue;
            };
            // Such as `/v1/v1/...`, where `/v1` is stripped.
            if position < last && std::ptr::eq(location.directive, visit.block) {
                let text = "a path that would be rewritten here a second time is refused";
                self.routes.push(Route::refusing(&reach, vec![visit.block.remark(text)]));
                continue;
            }
            let progress = Progress { path: Path::Rematched(new), is_moving: false, moves };
            let there = Visit { reach: &reach, ..visit.at(location) };
            self.run_to_end(&steps_of(location.directive), there, &progress);
        }
    }
}

impl Progress {
    /// After `break`, a location keeps the request whatever its new path.
    fn stopped(&self, visit: Visit) -> Self {
        match self.path.rewritten().filter(|_| self.is_moving && visit.block.name != "server") {
            Some(new) => Self { path: Path::Final(new.into()), is_moving: false, ..*self },
            None => self.clone(),
        }
    }
}
