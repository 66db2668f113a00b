//! The gateway's `when` and `unless`, and how nginx's first-match lists become them.

use super::addresses::Addresses;
use super::expressions::may_overlap;
use super::toml::{Entries, Value};

/// Holds when all its parts hold. The default always does.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Condition {
    pub(super) ips: Option<Addresses>,
    pub(super) methods: Vec<String>,
    pub(super) scheme: Option<&'static str>,
    pub(super) ports: Vec<u16>,
    pub(super) expressions: Vec<(Subject, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    Path,
    Header(String),
    /// A field of the client's certificate.
    Cert(&'static str),
    /// That it has one, whatever the expression.
    AnyCert,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Filter {
    pub(super) when: Vec<Condition>,
    pub(super) unless: Vec<Condition>,
}

/// An empty list stands for everything.
fn common<T: Clone + PartialEq>(one: &[T], other: &[T]) -> Option<Vec<T>> {
    if one.is_empty() || other.is_empty() {
        return Some([one, other].concat());
    }
    let both: Vec<_> = one.iter().filter(|item| other.contains(item)).cloned().collect();
    (!both.is_empty()).then_some(both)
}

impl Condition {
    pub(super) fn matching(subject: Subject, expression: String) -> Self {
        Self { expressions: vec![(subject, expression)], ..Self::default() }
    }

    pub(super) fn path(expression: String) -> Self {
        Self::matching(Subject::Path, expression)
    }

    /// `None` if both can never hold together.
    pub(super) fn and(&self, other: &Self) -> Option<Self> {
        let methods = common(&self.methods, &other.methods)?;
        let mut expressions = self.expressions.clone();
        for added in other.expressions.iter().filter(|added| !self.expressions.contains(added)) {
            if expressions.iter().any(|(on, text)| *on == added.0 && !may_overlap(text, &added.1)) {
                return None;
            }
            expressions.push(added.clone());
        }
        let ips = match (&self.ips, &other.ips) {
            (Some(one), Some(other)) => Some(Some(one.and(other)).filter(|both| !both.is_empty())?),
            (one, other) => one.clone().or(other.clone()),
        };
        let scheme = common(self.scheme.as_slice(), other.scheme.as_slice())?.pop();
        Some(Self { ips, methods, scheme, ports: common(&self.ports, &other.ports)?, expressions })
    }

    pub(super) fn implies(&self, other: &Self) -> bool {
        other.expressions.iter().all(|part| self.expressions.contains(part))
            && self.and(other).as_ref() == Some(self)
    }

    /// A table has room for one expression on the path and one on each header.
    fn fits_a_table(&self) -> bool {
        let count = |subject| self.expressions.iter().filter(|(on, _)| on == subject).count();
        self.expressions.iter().all(|(subject, _)| count(subject) == 1)
    }

    fn names(&self, method: &str) -> bool {
        self.methods.iter().any(|listed| listed == method)
    }

    fn to_toml(&self) -> Value {
        let (mut path, mut headers) = (None, Entries::default());
        let (mut any_cert, mut fields) = (None, Entries::default());
        for (subject, expression) in &self.expressions {
            match subject {
                Subject::Path => path = Some(expression),
                Subject::Header(name) => headers = headers.with(name, expression),
                Subject::Cert(field) => fields = fields.with(field, expression),
                Subject::AnyCert => any_cert = Some("*"),
            }
        }
        let methods = self.methods.iter().filter(|method| *method != "HEAD" || !self.names("GET"));
        let ports = self.ports.iter().map(|port| i64::from(*port).into());
        let entries = Entries::default()
            .with_some("port", Value::one_or_list(ports.collect()))
            .with_some("scheme", self.scheme)
            .with_some("methods", Value::list(methods))
            .with_some("ips", self.ips.as_ref().map(Addresses::to_toml))
            .with_some("path_regex", path)
            .with_some("headers", headers.if_any())
            .with_some("client_certs", any_cert)
            .with_some("client_cert_fields", fields.if_any());
        entries.into()
    }
}

impl Filter {
    pub(super) fn when(condition: Condition) -> Self {
        Self { when: vec![condition], unless: Vec::new() }
    }

    /// The requests whose first matching case says yes, and whether that is exact. If it is not,
    /// the filter takes more. `None` if it takes none.
    pub(super) fn of_cases(cases: &[(&Condition, bool)]) -> Option<(Self, bool)> {
        let (mut filter, mut is_exact) = (Self::default(), true);
        for (position, (case, is_yes)) in cases.iter().enumerate() {
            if cases[..position].iter().any(|(earlier, _)| case.implies(earlier)) {
                continue;
            }
            if *is_yes {
                is_exact &= case.fits_a_table();
                let mut wider = (*case).clone();
                while !wider.fits_a_table() {
                    wider.expressions.pop();
                }
                filter.when.push(wider);
            } else if cases[position..].iter().any(|(later, yes)| *yes && later.and(case).is_some())
            {
                // `unless` beats `when`, so it may not reach into a yes that comes first.
                let mut overlaps = filter.when.iter().filter_map(|yes| yes.and(case));
                let is_safe = overlaps.all(|both| filter.unless.iter().any(|no| both.implies(no)));
                match is_safe && case.fits_a_table() {
                    true => filter.unless.push((*case).clone()),
                    false => is_exact = false,
                }
            }
        }
        let (mut when, mut unless) = (shortened(filter.when), shortened(filter.unless));
        when.first()?;
        // What every `when` demands needs no repeating.
        for exception in
            unless.iter_mut().filter(|no| when.iter().all(|yes| yes.methods == no.methods))
        {
            exception.methods.clear();
        }
        when.retain(|condition| *condition != Condition::default());
        Some((Self { when, unless }, is_exact))
    }

    /// `None` if the two cannot be written as one.
    pub(super) fn and(&self, other: &Self) -> Option<Self> {
        let mut when = [&self.when[..], &other.when].concat();
        if !self.when.is_empty() && !other.when.is_empty() {
            let pairs = self.when.iter().flat_map(|one| other.when.iter().map(|two| one.and(two)));
            when = pairs.flatten().collect();
            when.first()?;
        }
        let unless = [&self.unless[..], &other.unless].concat();
        when.iter().all(Condition::fits_a_table).then_some(Self { when, unless })
    }

    /// Like `and`, but tells having no request in common, `Ok(None)`, from being hard to write.
    pub(super) fn narrowed(&self, other: &Self) -> Result<Option<Self>, String> {
        let or_any = |filter: &Self| match filter.when.is_empty() {
            true => vec![Condition::default()],
            false => filter.when.clone(),
        };
        let (ones, others) = (or_any(self), or_any(other));
        let unless = [&self.unless[..], &other.unless].concat();
        let pairs = ones.iter().flat_map(|one| others.iter().filter_map(|two| one.and(two)));
        let mut when: Vec<_> = pairs.filter(|it| !unless.iter().any(|no| it.implies(no))).collect();
        if when.is_empty() {
            return Ok(None);
        }
        if !when.iter().chain(&unless).all(Condition::fits_a_table) {
            return Err("it adds a second condition on the path or on a header".into());
        }
        when.retain(|condition| *condition != Condition::default());
        Ok(Some(Self { when, unless }))
    }

    /// Whether the condition holds for all its requests.
    pub(super) fn implies(&self, case: &Condition) -> bool {
        *case == Condition::default()
            || (!self.when.is_empty() && self.when.iter().all(|when| when.implies(case)))
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.when.iter().chain(&self.unless).flat_map(|it| &it.expressions).map(|(on, _)| on)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.when.is_empty() && self.unless.is_empty()
    }

    /// The gateway's GET always takes HEAD with it.
    pub(super) fn parts_head_from_get(&self) -> bool {
        let parts = |condition: &Condition| condition.names("GET") && !condition.names("HEAD");
        self.when.iter().chain(&self.unless).any(parts)
    }

    pub(super) fn add_to(&self, entries: Entries) -> Entries {
        let written =
            |list: &[Condition]| Value::one_or_list(list.iter().map(Condition::to_toml).collect());
        entries.with_some("when", written(&self.when)).with_some("unless", written(&self.unless))
    }
}

/// The same choice in fewer conditions.
fn shortened(conditions: Vec<Condition>) -> Vec<Condition> {
    let mut kept: Vec<Condition> = Vec::new();
    for condition in conditions {
        if !kept.iter().any(|wider| condition.implies(wider)) {
            kept.retain(|narrower| !narrower.implies(&condition));
            if !kept.iter_mut().any(|other| absorb(other, &condition)) {
                kept.push(condition);
            }
        }
    }
    kept
}

/// Joins two conditions that differ only in their methods, or only in their addresses.
fn absorb(kept: &mut Condition, other: &Condition) -> bool {
    if *kept == (Condition { methods: kept.methods.clone(), ..other.clone() }) {
        kept.methods.extend(other.methods.iter().cloned());
        return true;
    }
    let is_alike = *kept == Condition { ips: kept.ips.clone(), ..other.clone() };
    if is_alike {
        kept.ips = kept.ips.as_ref().zip(other.ips.as_ref()).map(|(one, other)| one.or(other));
    }
    is_alike
}
