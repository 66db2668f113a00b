//! `map` and `geo` as lists of cases.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::addresses::Addresses;
use super::conditions::{Condition, Subject};
use super::directive::Directive;
use super::variables::{self, Cases, MAX_CASES, Outcome, Piece, always, plain, refine};
use super::{client_auth, expressions};
use crate::policy::parse_network;

const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE PROPFIND PROPPATCH MKCOL COPY \
    MOVE LOCK UNLOCK PURGE";

/// The cases of a text, with the variables in it looked up.
pub(super) type Expand<'e> = &'e dyn Fn(&[Piece]) -> Outcome;

pub(super) enum Test {
    Equals { text: String, any_case: bool },
    Matches(String),
}

/// Picks a value by what a text turns out to be.
pub(super) struct Choice<'c> {
    pub(super) directive: &'c Directive,
    /// In the order that nginx tries them.
    pub(super) entries: Vec<(Test, Vec<Piece>)>,
    pub(super) default: Vec<Piece>,
}

impl Test {
    pub(super) fn matching(pcre: &str, any_case: bool) -> Result<Self, String> {
        let expression = expressions::translate(pcre, any_case);
        expression
            .map(Self::Matches)
            .ok_or(format!("the gateway cannot run the expression `{pcre}`"))
    }

    fn passes(&self, value: &str) -> bool {
        match self {
            Self::Equals { text, any_case: true } => text.eq_ignore_ascii_case(value),
            Self::Equals { text, any_case: false } => text == value,
            Self::Matches(expression) => expressions::matches(expression, value),
        }
    }

    /// An expression for what must follow `known`, or `None` if nothing after it can pass.
    fn after(&self, known: &str) -> Result<Option<String>, String> {
        match self {
            Self::Equals { text, any_case } => {
                let flags = if *any_case { "(?i)" } else { "" };
                let parts = text.split_at_checked(known.len());
                let parts = parts
                    .filter(|(start, rest)| start.eq_ignore_ascii_case(known) && !rest.is_empty());
                Ok(parts.map(|(_, rest)| format!("{flags}{}", expressions::exactly(rest))))
            }
            Self::Matches(expression) if known.is_empty() => Ok(Some(expression.clone())),
            Self::Matches(expression) => {
                let (bare, opening) =
                    (expression.trim_start_matches("(?i)"), expressions::starting(known));
                let flags = &expression[..expression.len() - bare.len()];
                match bare.strip_prefix(&opening) {
                    Some(rest) if expressions::start(bare).starts_with(known) => {
                        Ok(Some(format!("{flags}^{rest}")))
                    }
                    _ if !expressions::may_overlap(expression, &opening) => Ok(None),
                    _ => Err(format!("the expression `{bare}` spans several variables")),
                }
            }
        }
    }
}

pub(super) fn map(map: &Directive, expand: Expand) -> Outcome {
    let mut choice = Choice { directive: map, entries: Vec::new(), default: Vec::new() };
    if map.children().len() > MAX_CASES {
        return Err(format!("the map of `{}` has more than {MAX_CASES} entries", map.arg(1)));
    }
    let (has_wildcards, mut wildcards) = (map.has_child(&["hostnames"]), Vec::new());
    for entry in map.children() {
        let test = match (&*entry.name, entry.args.len()) {
            ("volatile", 0) => continue,
            ("hostnames", 0) => continue,
            ("default", 1) => {
                choice.default = variables::split(entry.arg(0));
                continue;
            }
            (key, 1) if has_wildcards && let Some(expression) = of_wildcard(key) => {
                wildcards.push((key, expression, variables::split(entry.arg(0))));
                continue;
            }
            (key, 1) => match key.strip_prefix('~') {
                Some(rest) => Test::matching(rest.trim_start_matches('*'), rest.starts_with('*'))?,
                None => Test::Equals {
                    text: key.strip_prefix('\\').unwrap_or(key).into(),
                    any_case: true,
                },
            },
            _ => {
                entry.mistake("a map entry is a key and a value, then `;`");
                continue;
            }
        };
        choice.entries.push((test, variables::with_foreign_groups(entry.arg(0))));
    }
    // They come before the expressions: those with a fixed end first, and of those the longest.
    wildcards.sort_by_key(|(key, ..)| (key.ends_with('*'), std::cmp::Reverse(key.len())));
    choice
        .entries
        .splice(..0, wildcards.into_iter().map(|(_, it, value)| (Test::Matches(it), value)));
    choice.entries.sort_by_key(|(test, _)| matches!(test, Test::Matches(_)));
    let chosen = choice.on(map.arg(0), expand)?;
    // Each value is worked out once, however many cases lead to it.
    let mut known: Vec<(Vec<Piece>, Cases)> = Vec::new();
    refine(chosen, |value| {
        if let Some((_, cases)) = known.iter().find(|(seen, _)| seen == value) {
            return Ok(cases.clone());
        }
        let cases = expand(value)?;
        known.push((value.into(), cases.clone()));
        Ok(cases)
    })
}

fn of_wildcard(name: &str) -> Option<String> {
    let (start, text, end) = match (name.strip_prefix("*."), name.strip_prefix('.')) {
        _ if name.starts_with('~') => return None,
        (Some(domain), _) => (r"\.", domain, "$"),
        (_, Some(domain)) => (r"(^|\.)", domain, "$"),
        _ => ("^", name.strip_suffix(".*")?, r"\."),
    };
    Some(format!("(?i){start}{}{end}", expressions::escape(text)))
}

impl Choice<'_> {
    pub(super) fn on(&self, source: &str, expand: Expand) -> Outcome {
        let sources = refine(expand(&variables::split(source))?, spell_out)?;
        refine(sources, |source| match source {
            [] => Ok(always(self.pick(""))),
            [Piece::Text(text)] => Ok(always(self.pick(text))),
            [Piece::Variable(name)] if name == "remote_addr" => self.by_address(),
            [Piece::Variable(name)] if name == "server_port" => self.by_port(),
            [Piece::Variable(name)] => self.by_expression("", name),
            [Piece::Text(text), Piece::Variable(name)] => self.by_expression(text, name),
            _ => Err("a condition joins several variables".into()),
        })
    }

    fn pick(&self, text: &str) -> Vec<Piece> {
        let entry = self.entries.iter().find(|(test, _)| test.passes(text));
        entry.map_or(&self.default, |(_, value)| value).clone()
    }

    fn by_address(&self) -> Outcome {
        let mut cases = Vec::new();
        for (test, value) in &self.entries {
            let Test::Equals { text, .. } = test else {
                return Err("an expression is matched against the address; use `geo`".into());
            };
            let ips = text.parse().ok().map(|address: IpAddr| Addresses::of([address.into()]));
            cases.extend(ips.map(|ips| (from(ips), value.clone())));
        }
        Ok([cases, always(self.default.clone())].concat())
    }

    fn by_port(&self) -> Outcome {
        let mut cases = Vec::new();
        for (test, value) in &self.entries {
            let Test::Equals { text, .. } = test else {
                return Err("an expression is matched against the port".into());
            };
            let on =
                |port| (Condition { ports: vec![port], ..Condition::default() }, value.clone());
            cases.extend(text.parse().ok().filter(|port| *port > 0).map(on));
        }
        Ok([cases, always(self.default.clone())].concat())
    }

    fn by_expression(&self, known: &str, variable: &str) -> Outcome {
        let subject = match (variable, variables::header_name(variable)) {
            _ if self.entries.is_empty() => return Ok(always(self.default.clone())),
            ("uri" | "document_uri" | "request_uri", _) => Subject::Path,
            ("host", _) => Subject::Header("Host".into()),
            (_, Some(name)) => Subject::Header(name),
            _ if let Some(field) = client_auth::field(variable).filter(|it| *it != "pem") => {
                Subject::Cert(field)
            }
            _ => return Err(format!("the gateway has no condition on `${variable}`")),
        };
        let mut cases = Vec::new();
        for (test, value) in &self.entries {
            let Some(expression) = test.after(known)? else { continue };
            if variable == "request_uri"
                && expression.contains(['=', '&']) | expression.contains(r"\?")
            {
                return Err("the gateway has no condition on the query".into());
            }
            if variable == "request_uri" && (expression.ends_with('$') || !expression.contains('^'))
            {
                self.directive.warn("`$request_uri` is matched without its query");
            }
            let expression =
                if variable == "host" { expressions::with_port(&expression) } else { expression };
            cases.push((Condition::matching(subject.clone(), expression), value.clone()));
        }
        // A header that is not sent matches no expression, while to nginx it is an empty text.
        let is_always_sent = subject == Subject::Path || variable == "host";
        let otherwise = if is_always_sent { self.default.clone() } else { self.pick(known) };
        if otherwise != self.default {
            cases.push((Condition::matching(subject, ".".into()), self.default.clone()));
        }
        Ok([cases, always(otherwise)].concat())
    }
}

/// Replaces the variables that have only a few values by a case for each.
fn spell_out(source: &[Piece]) -> Outcome {
    let https = Condition { scheme: Some("https"), ..Condition::default() };
    let by_method = |name: &str| {
        (Condition { methods: vec![name.into()], ..Condition::default() }, plain(name))
    };
    source.iter().try_fold(always(Vec::new()), |starts, piece| {
        let name = if let Piece::Variable(name) = piece { name } else { "" };
        let (named, otherwise) = match name {
            "request_method" => (METHODS.split(' ').map(by_method).collect(), plain("OTHER")),
            "scheme" => (vec![(https.clone(), plain("https"))], plain("http")),
            "https" => (vec![(https.clone(), plain("on"))], plain("")),
            "ssl_client_verify" => {
                let verified = Condition::matching(Subject::AnyCert, String::new());
                (vec![(verified, plain("SUCCESS")), (https.clone(), plain("NONE"))], plain(""))
            }
            _ => (Vec::new(), vec![piece.clone()]),
        };
        variables::concatenate(starts, &[named, always(otherwise)].concat())
    })
}

fn from(ips: Addresses) -> Condition {
    Condition { ips: Some(ips), ..Condition::default() }
}

pub(super) fn geo(geo: &Directive) -> Outcome {
    if geo.args.len() == 2 && geo.arg(0) != "$remote_addr" {
        return Err(format!("a `geo` reads the address from `{}`", geo.arg(0)));
    }
    let mut default = "";
    // By first and last address, each with its rank: the lowest that holds an address decides.
    let mut spans = BTreeMap::new();
    let span = |text: &str| match text.split_once('-') {
        Some((first, last)) => Some(((first.parse().ok()?, last.parse().ok()?), None)),
        None => parse_network(text).map(|n| ((n.network(), n.broadcast()), Some(n.prefix_len()))),
    };
    for (position, entry) in geo.children().iter().rev().enumerate().rev() {
        match (&*entry.name, span(&entry.name), entry.args.len()) {
            ("ranges", _, 0) => {}
            ("default", _, 1) => default = entry.arg(0),
            ("delete", _, 1) => drop(span(entry.arg(0)).and_then(|(span, _)| spans.remove(&span))),
            (_, Some((span, prefix)), 1) => {
                let rank = prefix.map_or(position, |prefix| 128 - usize::from(prefix));
                spans.insert(span, (rank, entry.arg(0)));
            }
            (name, ..) => return Err(format!("a `geo` has the entry `{name}`")),
        }
    }
    let mut ranked: BTreeMap<_, Vec<_>> = BTreeMap::new();
    spans.into_iter().for_each(|(span, rank)| ranked.entry(rank).or_default().push(span));
    if ranked.len() > MAX_CASES {
        return Err(format!("a `geo` has more than {MAX_CASES} cases"));
    }
    let (mut decided, mut by_value) = (Addresses::default(), BTreeMap::<_, Addresses>::new());
    for ((_, value), spans) in ranked {
        let (listed, own) = (Addresses::spanning(spans), by_value.entry(value).or_default());
        *own = own.or(&listed.without(&decided));
        decided = decided.or(&listed);
    }
    if by_value.keys().chain([&default]).any(|value| value.starts_with('$')) {
        geo.warn("`geo` values are plain text, so all clients share one; add a `map`");
    }
    by_value.retain(|value, ips| *value != default && !ips.is_empty());
    let cases = by_value.into_iter().map(|(value, ips)| (from(ips), plain(value)));
    Ok(cases.chain(always(plain(default))).collect())
}
