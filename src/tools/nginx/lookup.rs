//! Looks up the values that a variable can have.

use std::cell::Cell;

use super::directive::{Directive, Scope};
use super::variables::{self, Outcome, Piece, always, concatenate, plain, refine, split};
use super::{client_auth, ifs, maps};

const MAX_LOOKUPS: usize = 200;

pub(super) struct Variables<'v> {
    scope: &'v Scope<'v>,
    /// Those that have run, in order.
    assignments: Vec<Assignment<'v>>,
    lookups: Cell<usize>,
}

struct Assignment<'c> {
    set: &'c Directive,
    /// The `if` around it, and how many assignments come before that.
    branch: Option<(&'c Directive, usize)>,
}

impl<'v> Variables<'v> {
    pub(super) fn in_scope(scope: &'v Scope<'v>) -> Self {
        let [location, server] = scope.scripts();
        let location = if std::ptr::eq(location, server) { &[] } else { location };
        let is_running = |it: &Directive| scope.step.is_some_and(|step| std::ptr::eq(step, it));
        let mut assignments = Vec::new();
        'script: for step in server.iter().chain(location) {
            let branch = (step.name == "if").then_some((step, assignments.len()));
            let inner = if branch.is_some() { step.children() } else { &[] };
            for it in [step].into_iter().chain(inner) {
                if is_running(it) {
                    break 'script;
                }
                assignments.extend((it.name == "set").then_some(Assignment { set: it, branch }));
            }
        }
        Self { scope, assignments, lookups: Cell::new(0) }
    }

    /// The value, if no condition decides it. Only the request's own variables remain.
    pub(super) fn fixed(&self, text: &str) -> Result<Vec<Piece>, String> {
        let mut cases = self.cases(&split(text))?;
        let (_, last) = cases.pop().unwrap_or_default();
        match cases.iter().all(|(_, value)| *value == last) {
            true => Ok(last),
            false => Err("its value has more cases than routes can tell apart".into()),
        }
    }

    pub(super) fn cases(&self, pieces: &[Piece]) -> Outcome {
        self.cases_after(self.assignments.len(), pieces)
    }

    /// A case has a value where the condition of this `if` holds.
    pub(super) fn holds(&self, branch: &Directive) -> Outcome {
        ifs::cases(branch, &|it| self.cases(it))
    }

    /// When the first `done` assignments have run.
    fn cases_after(&self, done: usize, pieces: &[Piece]) -> Outcome {
        pieces.iter().try_fold(always(Vec::new()), |starts, piece| match piece {
            Piece::Text(_) => concatenate(starts, &always(vec![piece.clone()])),
            Piece::Variable(name) => concatenate(starts, &self.look_up(done, name)?),
        })
    }

    fn look_up(&self, done: usize, name: &str) -> Outcome {
        let known = self.scope.known.iter().find(|(known, _)| known == name);
        if let Some((_, value)) = known.filter(|_| done == self.assignments.len()) {
            return Ok(always(value.clone()));
        }
        let is_it =
            |word: &str| word.strip_prefix('$').is_some_and(|w| w.eq_ignore_ascii_case(name));
        let sets = |it: &Assignment| is_it(it.set.arg(0));
        if let Some(position) = self.assignments[..done].iter().rposition(sets) {
            return self.count(name).and_then(|()| self.assigned(position, name));
        }
        let defines = |found: &&Directive| {
            ["map", "geo"].contains(&&*found.name) && found.args.last().is_some_and(|w| is_it(w))
        };
        match self.scope.http().iter().rfind(defines) {
            Some(geo) if geo.name == "geo" => maps::geo(geo),
            Some(map) => {
                self.count(name).and_then(|()| maps::map(map, &|it| self.cases_after(done, it)))
            }
            None if variables::is_built_in(name) => Ok(self.built_in(&name.to_lowercase())),
            None if self.assignments.iter().any(sets) => Ok(always(Vec::new())),
            None => Ok(always(vec![Piece::Variable(name.into())])),
        }
    }

    fn assigned(&self, position: usize, name: &str) -> Outcome {
        let Assignment { set, branch } = self.assignments[position];
        let Some((branch, before)) = branch else {
            return self.cases_after(position, &split(set.arg(1)));
        };
        let own = self.cases_after(position, &variables::with_foreign_groups(set.arg(1)))?;
        if std::ptr::eq(branch.children(), self.scope.innermost()) {
            return Ok(own);
        }
        let earlier = self.look_up(before, name)?;
        let cases = ifs::cases(branch, &|it| self.cases_after(before, it))?;
        refine(cases, |holds| Ok(if holds.is_empty() { earlier.clone() } else { own.clone() }))
    }

    fn built_in(&self, name: &str) -> variables::Cases {
        match name {
            "server_name" => {
                let first = self.scope.server().iter().find(|found| found.name == "server_name");
                let first = first.map_or("", |names| names.arg(0));
                always(plain(&first.trim_start_matches('.').to_lowercase()))
            }
            _ => always(match client_auth::unverified(name, self.scope) {
                Some(value) => plain(value),
                None => vec![Piece::Variable(name.into())],
            }),
        }
    }

    fn count(&self, name: &str) -> Result<(), String> {
        self.lookups.set(self.lookups.get() + 1);
        match self.lookups.get() > MAX_LOOKUPS {
            true => Err(format!("`${name}` goes through too many other variables")),
            false => Ok(()),
        }
    }
}
