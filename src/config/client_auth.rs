//! What listeners and routes say of client certificates.

use std::collections::BTreeSet;
use std::path::PathBuf;

use regex::bytes::Regex;

use super::forms::{Choice, List, Number, Text};
use super::reader::{Table, Value};
use super::report::{Located, Place, Report};
use super::setting::section;
use crate::policy::CertRule;

section!(LISTENER_AUTH {
    client_ca: List(&Text) => "PEM files with the CAs of [client certificates](client-certificates.md). Without it, no client is asked for one.";
    client_auth: Choice<bool>(REQUIREMENTS) = "required" => "Whether a client may connect without a certificate. One that is sent must be valid either way.";
    client_crl: List(&Text) => "PEM files with [revocation lists](client-certificates.md#revocation).";
    client_name: Choice<NameSource>(&[("auto", NameSource::Auto), ("cn", NameSource::CommonName), ("dns", NameSource::Dns), ("uri", NameSource::Uri), ("email", NameSource::Email)]) = "auto" => "Which of a certificate's names is its [`client_cert`](client-certificates.md#the-name).";
    client_depth: Number<u8>(0, 6) = 6 => "The most intermediate certificates between a client's own and one in `client_ca`.";
});
section!(ROUTE_AUTH {
    client_auth: Choice<bool>(REQUIREMENTS), by_default("`required` with `allow_client_certs` or `client_ca`, else `optional`") => "With `required`, a request without a [client certificate](client-certificates.md#on-a-route) gets 403, whichever listener it came to.";
    allow_client_certs: List(&Text), by_default("all") => "A certificate with another name gets 403. A `*` stands for any text.";
    client_ca: List(&Text), by_default("any listener's") => "Files among the listeners' `client_ca`. A certificate that none of them verifies gets 403.";
});
const REQUIREMENTS: &[(&str, bool)] = &[("required", true), ("optional", false)];

/// What a listener asks of its clients.
#[derive(Clone)]
pub(crate) struct ClientAuth {
    pub(crate) authorities: Vec<Located<PathBuf>>,
    pub(crate) revocations: Vec<Located<PathBuf>>,
    pub(crate) is_required: bool,
    pub(crate) name: NameSource,
    pub(crate) depth: u8,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum NameSource {
    /// The common name, or else the first alternative name of the three kinds.
    #[default]
    Auto,
    CommonName,
    Dns,
    Uri,
    Email,
}

pub(super) fn of_listener(table: &Table, has_tls: bool) -> Option<ClientAuth> {
    let Some(list) = table.get(&LISTENER_AUTH.client_ca) else {
        for given in LISTENER_AUTH.section.settings().filter_map(|setting| table.get(setting)) {
            let cause = format!("without `client_ca`, `{}` has no effect", given.name);
            given.mistake(cause, "add `client_ca = \"ca.pem\"`, or leave it out");
        }
        return None;
    };
    if !has_tls {
        list.mistake("only a listener with TLS can ask for a certificate", "add `tls`");
    }
    Some(ClientAuth {
        authorities: files(list),
        revocations: table.get(&LISTENER_AUTH.client_crl).map(files).unwrap_or_default(),
        is_required: table.value(&LISTENER_AUTH.client_auth),
        name: table.value(&LISTENER_AUTH.client_name),
        depth: table.value(&LISTENER_AUTH.client_depth),
    })
}

/// They are not opened here, so a command that serves nothing keeps those that are absent.
fn files(list: Value) -> Vec<Located<PathBuf>> {
    list.some_items(|item| Some(item.located(item.beside(&item.text()?))))
}

/// Names in which `*` stands for any text.
pub(super) fn read_names(list: Value) -> Option<Regex> {
    let expression = |name: String| Vec::from_iter(name.split('*').map(regex::escape)).join(".*");
    let names = list.some_items(|item| item.text().map(expression));
    Regex::new(&format!("^(?:{})$", names.join("|"))).ok().or_else(|| {
        list.reject("this list is too long", "use `*` for what the names have in common")
    })
}

/// What a route or `[route_defaults]` says. `None` is a setting that was not given.
#[derive(Clone)]
pub(super) struct RouteAuth {
    is_required: Option<Located<bool>>,
    names: Option<Regex>,
    authorities: Option<Vec<Located<PathBuf>>>,
}

impl RouteAuth {
    pub(super) fn read(table: &Table) -> Self {
        let narrowing = table.given(&[&ROUTE_AUTH.allow_client_certs, &ROUTE_AUTH.client_ca]);
        let implied = narrowing.first().map(|setting| setting.located(true));
        Self {
            is_required: table.located(&ROUTE_AUTH.client_auth).or(implied),
            names: table.get(&ROUTE_AUTH.allow_client_certs).and_then(read_names),
            authorities: table.get(&ROUTE_AUTH.client_ca).map(files),
        }
    }

    pub(super) fn or(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            is_required: self.is_required.or(defaults.is_required),
            names: self.names.or(defaults.names),
            authorities: self.authorities.or(defaults.authorities),
        }
    }

    /// Where the settings are that [`Self::check`] may find fault with.
    pub(super) fn places(&self) -> [Option<Place>; 2] {
        let first_file = self.authorities.iter().flatten().next();
        [self.is_required.as_ref().map(|it| it.place), first_file.map(|it| it.place)]
    }

    pub(super) fn is_given(&self) -> bool {
        self.is_required.is_some()
    }

    pub(super) fn rule(&self) -> Option<Box<CertRule>> {
        let is_required = self.is_required.as_ref()?.value;
        let authorities = self.authorities.iter().flatten().map(|it| it.value.clone()).collect();
        let rule = CertRule { is_required, names: self.names.clone(), authorities };
        (is_required || rule.names.is_some() || self.authorities.is_some()).then(|| rule.into())
    }

    /// `listeners` are those that ask for certificates.
    pub(super) fn check(&self, listeners: &[&ClientAuth], report: &Report) {
        fn paths(listener: &ClientAuth) -> BTreeSet<&PathBuf> {
            listener.authorities.iter().map(|file| &file.value).collect()
        }
        let known: BTreeSet<_> = listeners.iter().flat_map(|listener| paths(listener)).collect();
        for file in self.authorities.iter().flatten().filter(|it| !known.contains(&it.value)) {
            let help = "add it to a listener's `client_ca`, spelt the same";
            report.mistake(file.place, "no listener has this file in its `client_ca`", help);
        }
        let Some(required) = self.is_required.as_ref().filter(|it| it.value) else { return };
        if listeners.is_empty() {
            let cause = "no listener asks for a certificate, so every request here gets 403";
            report.warn(required.place, cause, "add `client_ca` to a listener");
        } else if self.authorities.is_none() && listeners.iter().any(|it| paths(it) != known) {
            // Or the weakest of the CAs would open the route, through its own listener.
            let cause = "the listeners trust different CAs, and this does not say whose it takes";
            report.mistake(required.place, cause, "name their files in the route's `client_ca`");
        }
    }
}
