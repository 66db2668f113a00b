//! Finds the counts that an operator means by a key's text.

use std::net::IpAddr;

use http::header::AUTHORIZATION;

use super::key::Tag;
use super::source::credentials;
use super::{
    ANONYMOUS_PLAN, Attribute, Basis, Consumer, DEFAULT_PLAN, LimitPolicy, OnMissing, Policy,
    Rules, Source, host, parse_network, path,
};
use crate::limit::{Key, Rule};

const MAX_READINGS: usize = 64;

/// How to read a part that may be a client's text, or the address that stands in for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyForm {
    Text,
    Address,
}

/// One count of one limit.
#[derive(Clone)]
pub(crate) struct Subject<'p> {
    pub(crate) key: Key,
    /// What a ban would fall on, if the key tells.
    pub(crate) ban_key: Option<Key>,
    /// Whose it is, if that is known and it is in the list.
    pub(crate) consumer: Option<&'p Consumer>,
    pub(crate) plan: String,
    pub(crate) basis: Basis,
    /// An unlimited client has none.
    pub(crate) rule: Option<Rule>,
    /// The address stands in for a missing part.
    pub(crate) is_fallback: bool,
}

#[derive(Clone)]
enum Piece<'p> {
    Address(IpAddr),
    /// With the plan and the listed consumer that it tells of.
    Text(Vec<u8>, Option<&'p str>, Option<&'p Consumer>),
    TokenOwner(Vec<u8>),
}

impl Policy {
    /// Every count that `texts`, one for each part of the key, can mean; the likeliest first.
    pub(crate) fn subjects<'p>(
        &'p self,
        limit: &'p LimitPolicy,
        texts: &[Vec<u8>],
        form: Option<KeyForm>,
        (consumer, plan): (Option<&'p Consumer>, Option<&str>),
    ) -> Result<Vec<Subject<'p>>, String> {
        let parts = &limit.key.parts;
        if texts.len() != parts.len() {
            let names: Vec<_> = parts.iter().map(ToString::to_string).collect();
            return Err(format!("give a path segment for each part, as in {}", names.join("/")));
        }
        let mut readings = vec![Vec::new()];
        for (part, text) in parts.iter().zip(texts) {
            let pieces = self.pieces(limit, part, text.trim_ascii(), form)?;
            let longer = readings.iter().flat_map(|reading: &Vec<Piece>| {
                pieces.iter().map(|piece| [reading, std::slice::from_ref(piece)].concat())
            });
            readings = longer.take(MAX_READINGS).collect();
        }
        let mut subjects: Vec<Subject> = Vec::new();
        for pieces in &readings {
            let mut told = pieces.iter().filter_map(|piece| match piece {
                Piece::Text(.., consumer) => *consumer,
                _ => None,
            });
            let plan = plan.or(consumer.map(|one| &*one.plan));
            let consumer = consumer.or_else(|| told.next());
            for plan in plan.map_or_else(|| limit.likely_plans(pieces), |plan| vec![plan]) {
                let subject = self.subject(limit, pieces, consumer, plan);
                if subjects.iter().all(|other| other.key != subject.key) {
                    let of_known = limit.known_clients.as_ref().map(|_| {
                        let key = limit.key_of_known(subject.key);
                        let ban_key =
                            subject.ban_key.map(|it| if it == subject.key { key } else { it });
                        Subject { key, ban_key, ..subject.clone() }
                    });
                    subjects.extend(std::iter::once(subject).chain(of_known));
                }
            }
        }
        Ok(subjects)
    }

    /// Whether any request can have this plan, or the limit names it.
    pub(crate) fn knows_plan(&self, limit: &LimitPolicy, plan: &str) -> bool {
        [ANONYMOUS_PLAN, DEFAULT_PLAN].contains(&plan)
            || limit.rules.plans.iter().any(|(listed, _)| listed == plan)
            || self.consumers.iter().flat_map(|known| &known.list).any(|one| one.plan == plan)
            || self.jwt.as_ref().is_some_and(|jwt| jwt.plan_claim.is_some())
            || !self.auth.is_empty()
    }

    fn pieces(
        &self,
        limit: &LimitPolicy,
        part: &Attribute,
        bytes: &[u8],
        form: Option<KeyForm>,
    ) -> Result<Vec<Piece<'_>>, String> {
        let address = limit.address_in(&String::from_utf8_lossy(bytes)).map(Piece::Address);
        let falls_back = part.can_be_missing() && limit.key.on_missing == OnMissing::Ip;
        if *part == Attribute::Ip {
            return Ok(vec![address?]);
        }
        let address = address.ok().filter(|_| falls_back && form != Some(KeyForm::Text));
        match (self.text_pieces(limit, part, bytes), address) {
            (Err(_), Some(address)) => Ok(vec![address]),
            (Ok(_), Some(address)) if form == Some(KeyForm::Address) => Ok(vec![address]),
            (pieces, address) => Ok(pieces?.into_iter().chain(address).collect()),
        }
    }

    /// Folds the text as a request's would be.
    fn text_pieces(
        &self,
        limit: &LimitPolicy,
        part: &Attribute,
        bytes: &[u8],
    ) -> Result<Vec<Piece<'_>>, String> {
        let text = String::from_utf8_lossy(bytes);
        let folded = match part {
            Attribute::Global | Attribute::Ip if text == "global" => Vec::new(),
            Attribute::Global | Attribute::Ip => {
                return Err("all clients share the key `global`".into());
            }
            _ if bytes.is_empty() => return Err(format!("the value of `{part}` is empty")),
            Attribute::Consumer => return self.consumer_pieces(bytes),
            Attribute::Sent(source) => {
                let is_bearer = matches!(source, Source::Header(name) if name == AUTHORIZATION);
                let value = if is_bearer { credentials(bytes) } else { bytes.into() };
                let known = self.consumers.as_ref().filter(|known| known.from.contains(source));
                let owner = known.and_then(|known| known.owner(&value));
                let plan = known.map(|_| owner.map_or(ANONYMOUS_PLAN, |owner| &owner.plan));
                // A token or an auth service can give a request a plan that its API key does not.
                let plan = plan.filter(|plan| *plan != ANONYMOUS_PLAN || self.jwt.is_none());
                let plan = plan.filter(|_| self.auth.is_empty());
                let text = limit.key.normalized(part, value).into();
                return Ok(vec![Piece::Text(text, plan, owner)]);
            }
            Attribute::Route if self.routes.iter().all(|route| route.name != text) => {
                return Err("no route has this name".into());
            }
            Attribute::Host => host::name_in(&text).ok_or("this is not a host")?.as_bytes().into(),
            Attribute::Method => bytes.to_ascii_uppercase(),
            Attribute::Path => path::without_format(&path::lenient(&text)).into(),
            Attribute::Param(_) => path::without_format(&path::lenient(&text)[1..]).into(),
            _ if Attribute::OF_CLIENT.contains(part) => part.parse_value(&text)?,
            _ => bytes.into(),
        };
        Ok(vec![Piece::Text(limit.key.normalized(part, folded.into()).into(), None, None)])
    }

    /// A listed consumer, by its name or by one of its API keys; or whom a token or an auth
    /// service may name.
    fn consumer_pieces(&self, name: &[u8]) -> Result<Vec<Piece<'_>>, String> {
        let listed = self.consumers.as_ref().and_then(|known| {
            let by_name = str::from_utf8(name).ok().and_then(|name| known.named(name));
            by_name.or_else(|| known.owner(name))
        });
        let listed = match listed {
            Some(one) => Some(Piece::Text(one.name.clone().into(), Some(&one.plan), Some(one))),
            None if self.auth.is_empty() => None,
            None => Some(Piece::Text(name.into(), Some(DEFAULT_PLAN), None)),
        };
        let has_owners = self.jwt.as_ref().is_some_and(|jwt| jwt.consumer_claim.is_some());
        let owner = has_owners.then(|| Piece::TokenOwner(name.into()));
        let pieces: Vec<_> = listed.into_iter().chain(owner).collect();
        if pieces.is_empty() { Err("no consumer has this name".into()) } else { Ok(pieces) }
    }

    /// The count with this hash, whose text need not be known.
    pub(crate) fn subject_with<'p>(
        &self,
        limit: &LimitPolicy,
        key: Key,
        consumer: Option<&'p Consumer>,
        plan: &str,
    ) -> Subject<'p> {
        let (basis, rule) = self.rule_of_client(&limit.rules, consumer, plan);
        let ban_key = limit.limit.ban.map(|_| key);
        Subject { key, ban_key, consumer, plan: plan.into(), basis, rule, is_fallback: false }
    }

    /// Which of a limit's or a route's rules a client gets, unless it is unlimited.
    pub(crate) fn rule_of_client(
        &self,
        rules: &Rules,
        consumer: Option<&Consumer>,
        plan: &str,
    ) -> (Basis, Option<Rule>) {
        rules.pick(|| self.position_of(consumer?), || plan)
    }

    /// The listed consumer whose count has this hash, if some have terms of their own.
    pub(crate) fn consumer_with(&self, limit: &LimitPolicy, key: Key) -> Option<&Consumer> {
        let terms =
            limit.rules.terms.as_ref().filter(|_| limit.key.parts == [Attribute::Consumer])?;
        let mut listed = self.consumers.as_ref()?.list.iter().zip(0..);
        let found = listed.find(|(one, position)| {
            terms.rule(*position, &one.plan).is_some() && {
                let mut hasher = limit.limit.hasher();
                hasher.part(Tag::Text as u8, one.name.as_bytes());
                hasher.finish() == key
            }
        });
        found.map(|(one, _)| one)
    }

    fn subject<'p>(
        &self,
        limit: &LimitPolicy,
        pieces: &[Piece],
        consumer: Option<&'p Consumer>,
        plan: &str,
    ) -> Subject<'p> {
        let (basis, _) = limit.rules.pick(|| self.position_of(consumer?), || plan);
        let mut hasher = limit.hasher_on(basis, || consumer.map(|one| &*one.name), || plan);
        let mut address = None;
        for piece in pieces {
            match piece {
                Piece::Address(client) => {
                    limit.key.hash_address(&mut hasher, *address.insert(*client))
                }
                Piece::Text(text, ..) => hasher.part(Tag::Text as u8, text),
                Piece::TokenOwner(name) => hasher.part(Tag::TokenOwner as u8, name),
            }
        }
        let mut subject = self.subject_with(limit, hasher.finish(), consumer, plan);
        let stands_in = |(part, piece): (&Attribute, &Piece)| {
            *part != Attribute::Ip && matches!(piece, Piece::Address(_))
        };
        subject.is_fallback = limit.key.parts.iter().zip(pieces).any(stands_in);
        if limit.bans_addresses() {
            subject.ban_key = address.map(|address| limit.address_key(address));
        }
        subject
    }
}

impl LimitPolicy {
    fn likely_plans<'a>(&'a self, pieces: &[Piece<'a>]) -> Vec<&'a str> {
        let known = pieces.iter().find_map(|piece| match piece {
            Piece::Text(_, plan, _) => *plan,
            Piece::TokenOwner(_) => Some(DEFAULT_PLAN),
            Piece::Address(_) => None,
        });
        let listed = self.rules.plans.iter().map(|(plan, _)| &**plan);
        let all = || [ANONYMOUS_PLAN, DEFAULT_PLAN].into_iter().chain(listed).collect();
        known.map_or_else(all, |plan| vec![plan])
    }

    /// An address, or a network that the limit counts as one client.
    fn address_in(&self, text: &str) -> Result<IpAddr, String> {
        let network = parse_network(text).ok_or("this is not an IP address")?;
        let address = network.addr();
        let prefix = if address.is_ipv4() { self.key.ipv4_prefix } else { self.key.ipv6_prefix };
        if network.prefix_len() < prefix {
            return Err(format!("this network has many keys, one for each /{prefix}"));
        }
        Ok(address)
    }
}
