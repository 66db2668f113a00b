//! Looks up the values that a variable can have.

use std::cell::Cell;

use super::directive::{Directive, Scope};
use super::variables::{Outcome, Piece, always, concatenate, plain, split};
use super::{client_auth, maps};

const MAX_LOOKUPS: usize = 200;

pub(super) struct Variables<'v> {
    scope: &'v Scope<'v>,
    lookups: Cell<usize>,
}

impl<'v> Variables<'v> {
    pub(super) fn in_scope(scope: &'v Scope<'v>) -> Self {
        Self { scope, lookups: Cell::new(0) }
    }

    /// The value, if no condition decides it. Only the request's own variables remain.
    pub(super) fn fixed(&self, text: &str) -> Result<Vec<Piece>, String> {
        let mut cases = self.cases(&split(text))?;
        let (_, last) = cases.pop().unwrap_or_default();
        match cases.iter().all(|(_, value)| *value == last) {
            true => Ok(last),
            false => Err("a `map` or `geo` picks its value".into()),
        }
    }

    pub(super) fn cases(&self, pieces: &[Piece]) -> Outcome {
        pieces.iter().try_fold(always(Vec::new()), |starts, piece| match piece {
            Piece::Text(_) => concatenate(starts, &always(vec![piece.clone()])),
            Piece::Variable(name) => concatenate(starts, &self.look_up(name)?),
        })
    }

    fn look_up(&self, name: &str) -> Outcome {
        let is_it =
            |word: &str| word.strip_prefix('$').is_some_and(|w| w.eq_ignore_ascii_case(name));
        let sets = |found: &Directive| found.name == "set" && is_it(found.arg(0));
        for block in self.scope.scripts() {
            let setters =
                block.iter().filter(|found| found.name != "location" && found.holds(&sets));
            match setters.collect::<Vec<_>>()[..] {
                [] => {}
                [set] if sets(set) => {
                    return self.count(name).and_then(|()| self.cases(&split(set.arg(1))));
                }
                _ => return Err(format!("`${name}` is set more than once, or under an `if`")),
            }
        }
        let defines = |found: &&Directive| {
            ["map", "geo"].contains(&&*found.name) && found.args.last().is_some_and(|w| is_it(w))
        };
        match self.scope.http().iter().rfind(defines) {
            Some(geo) if geo.name == "geo" => maps::geo(geo),
            Some(map) => self.count(name).and_then(|()| maps::map(map, &|it| self.cases(it))),
            None if name == "server_name" => {
                let names = self.scope.server().iter().find(|found| found.name == "server_name");
                let first = names.map_or("", |names| names.arg(0)).trim_start_matches('.');
                Ok(always(plain(&first.to_lowercase())))
            }
            None => Ok(always(match client_auth::unverified(name, self.scope) {
                Some(value) => plain(value),
                None => vec![Piece::Variable(name.into())],
            })),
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
