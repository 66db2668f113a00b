//! What an import tells its user: warnings, a sum of what is harmless, and whether to switch.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::directive::Directive;
use super::harm::Harm;
use super::notes::{self, Note};
use super::route::Route;
use super::toml::one_line;

/// For each kind of harm. The rest are listed among the warnings.
const MAX_SHOWN: usize = 4;

pub(super) struct Findings {
    warnings: BTreeSet<Note>,
    /// The worst first.
    blockers: IndexMap<Harm, Vec<Note>>,
    /// Those that put a server's main route out of use.
    widest: Vec<Note>,
    /// How many directives have each name.
    harmless: BTreeMap<String, usize>,
}

impl Findings {
    /// `warnings` and `blockers` are those that no directive holds.
    pub(super) fn gather(
        top: &[Directive],
        routes: &[Route],
        warnings: Vec<Note>,
        blockers: Vec<(Harm, Note)>,
    ) -> Self {
        let (mut all, mut harmless) = (BTreeSet::from_iter(blockers), BTreeSet::new());
        for directive in Directive::all_in(top) {
            let own = directive.blockers.take().into_iter();
            all.extend(own.map(|(harm, text)| (harm, Note::new(&directive.at, text))));
            harmless
                .extend(directive.is_harmless.get().then_some((&directive.name, &directive.at)));
        }
        let is_main = |route: &&Route| {
            let mut when = route.reach.filter.when.iter();
            route.reach.pattern.takes_all()
                && route.unfinished().is_some()
                && when.all(|it| it.expressions.is_empty() && it.methods.is_empty())
        };
        let of_main: BTreeSet<_> =
            routes.iter().filter(is_main).flat_map(|it| &it.comments).collect();
        let (widest, rest): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(_, note)| of_main.contains(&note.as_blocker()));

        let mut findings = Self {
            warnings: notes::gather(top, |directive| &directive.warnings),
            blockers: IndexMap::new(),
            widest: widest.iter().map(|(_, note)| note.clone()).collect(),
            harmless: BTreeMap::new(),
        };
        findings.warnings.extend(warnings);
        for (harm, note) in widest.into_iter().chain(rest) {
            findings.blockers.entry(harm).or_default().push(note);
        }
        for (name, _) in harmless {
            *findings.harmless.entry(name.clone()).or_default() += 1;
        }
        findings
    }

    pub(super) fn is_empty(&self) -> bool {
        self.warnings.is_empty() && self.blockers.is_empty()
    }

    /// `file` is the one to import with `--keep`.
    pub(super) fn report(&self, file: &str) -> String {
        let unshown = self.blockers.values().flat_map(|notes| notes.iter().skip(MAX_SHOWN));
        let mut lines = warning_lines(self.warnings.iter().chain(unshown));
        let count = lines.len();
        if !self.harmless.is_empty() {
            let named = |(name, times): (&String, &usize)| match times {
                1 => name.clone(),
                _ => format!("{name} ({times})"),
            };
            let names = Vec::from_iter(self.harmless.iter().map(named)).join(", ");
            lines.push(format!("note: left out, and not needed for a switch: {names}"));
        }
        lines.extend((!lines.is_empty()).then(String::new));

        if self.blockers.is_empty() {
            lines.push(match count {
                0 => "Ready to switch.".into(),
                1 => "Ready to switch, once you have read the warning above.".into(),
                _ => format!("Ready to switch, once you have read the {count} warnings above."),
            });
        } else {
            lines.push("Not ready to switch. What blocks it, worst first:".into());
            for (number, (harm, notes)) in (1..).zip(&self.blockers) {
                lines.push(format!("  {number}. {}.", harm.heading()));
                for note in notes.iter().take(MAX_SHOWN) {
                    let extent = if self.widest.contains(note) { " (the main route)" } else { "" };
                    lines.push(format!("     {note}{extent}"));
                }
                let more = notes.len().saturating_sub(MAX_SHOWN);
                lines.extend((more > 0).then(|| format!("     and {more} among the warnings")));
            }
            lines.push(
                match self.blockers.contains_key(&Harm::Unread) {
                    true => "Import the output of `nginx -T` to read it all. To avoid the rest,",
                    false => "To avoid all of these,",
                }
                .to_owned()
                    + " keep nginx and move only its limits:",
            );
            lines.push(format!("  sluicegate import nginx --keep {file}"));
        }
        lines.iter().map(|line| one_line(line) + "\n").collect()
    }
}

/// One line for each text, however many places have it.
pub(super) fn warning_lines<'n>(notes: impl Iterator<Item = &'n Note>) -> Vec<String> {
    let mut by_text = IndexMap::<&str, Vec<&Note>>::new();
    notes.for_each(|note| by_text.entry(&note.text).or_default().push(note));
    let line = |same: &Vec<&Note>| {
        let others = Vec::from_iter(same.iter().skip(1).map(|note| note.at.short()));
        match others.is_empty() {
            true => format!("warning: {}", same[0]),
            false => format!("warning: {} (also {})", same[0], others.join(", ")),
        }
    };
    by_text.values().map(line).collect()
}
