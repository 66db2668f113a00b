//! `[acme]`, and the names that it orders.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use http::Uri;

use super::forms::{Text, TextLike};
use super::reader::{Table, Value};
use super::report::Place;
use super::routes::RouteEntry;
use super::setting::section;
use super::{Endpoint, Listener, ListenerTls, Located, Protocol, Redis, Report, Upstream};
use crate::policy::{HostPattern, key_digest};

section!(ACME {
    email: TextLike(&["ops@example.com"]) => "The contact address of the account at the CA.";
    directory: TextLike(&["https://ca.example/acme/directory"]) = "https://acme-v02.api.letsencrypt.org/directory" => "The CA. The default is Let's Encrypt. The gateway agrees to the CA's terms of service for you.";
    ca: Text, by_default("the system's CAs") => "A PEM file of the only CAs to trust for `directory`.";
    storage: TextLike(&["certificates"]), by_default("`certificates`, beside the default state file") => "The folder for [keys and certificates](certificates.md#storage). The gateway makes it.";
    secret: Text, by_default("`key_secret` of `[redis]`") => "Encrypts the keys that [a fleet](certificates.md#a-fleet) shares. With `[redis]`, one of the two is required.";
});

const SHORTEST_SAFE_SECRET: usize = 32;
const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;
/// Endings that are not in the public DNS.
const PRIVATE_ENDINGS: [&str; 9] =
    ["arpa", "corp", "home", "internal", "invalid", "lan", "local", "localhost", "test"];

#[derive(Clone)]
pub(crate) struct Acme {
    /// In one spelling, since what is stored is found by it.
    pub(crate) directory: String,
    /// How the CA is verified.
    pub(crate) server: Upstream,
    pub(crate) email: Option<String>,
    pub(crate) storage: Option<Located<PathBuf>>,
    /// In the order of the file.
    pub(crate) names: Vec<String>,
    pub(crate) has_plain_listener: bool,
    /// Encrypts what goes to Redis. There is one if there is `[redis]`.
    pub(crate) fleet_key: Option<[u8; 32]>,
    /// The first `tls = "acme"`.
    pub(crate) place: Place,
}

impl Acme {
    /// The CA's host and port. The rest of its URL may hold a secret.
    pub(crate) fn authority(&self) -> &str {
        self.directory.split(['/', '?']).nth(2).unwrap_or_default()
    }
}

/// `table` is `[acme]`, which is empty unless it `is_given`.
pub(super) fn read(
    (table, is_given): (&Table, bool),
    listeners: &[Listener],
    routes: &[RouteEntry],
    redis: Option<&Redis>,
) -> Option<Acme> {
    let report = table.report();
    // With mistakes, a listener or a route may be missing.
    let is_whole = !report.has_mistakes();
    let (endpoint, directory) = table.value_by(&ACME.directory, read_directory);
    let email = table.get(&ACME.email).and_then(read_email);
    let ca = table.get(&ACME.ca).and_then(Value::path);
    let storage = table.get(&ACME.storage).and_then(read_storage);
    let secret = table.located(&ACME.secret);
    let mut all_tls = listeners.iter().filter_map(|listener| listener.tls.as_ref());
    let Some(&Located { place, .. }) = all_tls.find(|tls| matches!(tls.value, ListenerTls::Acme))
    else {
        if is_given && is_whole {
            let help = "add `tls = \"acme\"` to a listener, or leave it out";
            table.mistake("no listener uses `[acme]`", help);
        }
        return None;
    };
    let names = read_names(routes, endpoint.authority.ends_with(".letsencrypt.org"), report);
    if names.is_empty() && is_whole {
        let help = "give a route its name, as in `hosts = [\"api.example.com\"]`";
        report.mistake(place, "no route has a host that a certificate can be ordered for", help);
    }
    let mut server = Upstream::with_defaults("acme".into(), place, endpoint);
    server.ca = ca;
    Some(Acme {
        fleet_key: fleet_key(secret, redis, place, report),
        has_plain_listener: listeners.iter().any(|it| it.tls.is_none() && it.decide.is_none()),
        directory,
        server,
        email,
        storage,
        names,
        place,
    })
}

fn read_directory(value: Value) -> Option<(Endpoint, String)> {
    let help = "write an https URL, such as `https://ca.example/acme/directory`";
    value.parsed("the URL of an ACME directory", help, |text| {
        let url: Uri = text.parse().ok()?;
        let endpoint = Endpoint::of(&url).ok().filter(|it| it.protocol == Protocol::Https)?;
        let authority = endpoint.authority.strip_suffix(":443").unwrap_or(&endpoint.authority);
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let directory = format!("https://{authority}{}{query}", url.path());
        Some((endpoint, directory))
    })
}

fn read_email(value: Value) -> Option<String> {
    value.parsed("an email address", "write one address, such as `ops@example.com`", |text| {
        let address = text.strip_prefix("mailto:").unwrap_or(text);
        let is_plain = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_graphic() && !"@,;<>?".contains(c))
        };
        let (user, domain) = address.split_once('@')?;
        (is_plain(user) && is_plain(domain)).then(|| address.into())
    })
}

fn read_storage(value: Value) -> Option<Located<PathBuf>> {
    let text = value.text()?;
    if ["off", "none", "redis"].contains(&&*text.to_lowercase()) {
        let help = "write a path, or leave it out; `[redis]` shares certificates by itself";
        return value.reject(format!("this would be a folder named `{text}`"), help);
    }
    Some(value.located(value.beside(&text)))
}

fn read_names(routes: &[RouteEntry], is_public: bool, report: &Report) -> Vec<String> {
    let (mut seen, mut names) = (BTreeSet::new(), Vec::new());
    for RouteEntry { route, place, .. } in routes {
        for host in route.hosts.iter().filter(|host| seen.insert(*host)) {
            match obstacle(host, is_public) {
                None => names.push(host.to_string()),
                Some((why, help)) => {
                    report.warn(
                        *place,
                        format!("no certificate is ordered for `{host}`: {why}"),
                        help,
                    );
                }
            }
        }
    }
    names
}

/// Whether Let's Encrypt would issue for this host.
pub(crate) fn can_be_ordered(host: &HostPattern) -> bool {
    obstacle(host, true).is_none()
}

/// Why a CA would not issue for this host, and what to do.
fn obstacle(host: &HostPattern, is_public: bool) -> Option<(&'static str, &'static str)> {
    const FROM_FILES: &str = "serve it on a listener whose certificate is in a file";
    let HostPattern::Exact(name) = host else {
        let help = "list each name in `hosts`, or give the listener a certificate in a file";
        return Some(("a wildcard needs a DNS challenge", help));
    };
    let is_label = |label: &str| {
        (1..=LONGEST_LABEL).contains(&label.len())
            && !label.contains('_')
            && label.trim_matches('-') == label
    };
    let ending = name.rsplit_once('.').map(|(_, ending)| ending);
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        Some(("it is an address", FROM_FILES))
    } else if name.len() > LONGEST_NAME
        || !name.split('.').all(is_label)
        || ending.unwrap_or(name).bytes().all(|byte| byte.is_ascii_digit())
    {
        let help = "use letters, digits and inner hyphens, at most 63 between two dots";
        Some(("a certificate cannot hold this name", help))
    } else if is_public && ending.is_none_or(|ending| PRIVATE_ENDINGS.contains(&ending)) {
        let help = "name a private CA in `directory`, or use `tls = \"self-signed\"`";
        Some(("Let's Encrypt issues only for public names", help))
    } else {
        None
    }
}

fn fleet_key(
    own: Option<Located<String>>,
    redis: Option<&Redis>,
    place: Place,
    report: &Report,
) -> Option<[u8; 32]> {
    let Some(redis) = redis else {
        let cause = "`secret` is for the keys in Redis, and there is no `[redis]`";
        own.inspect(|secret| report.mistake(secret.place, cause, "leave it out"));
        return None;
    };
    let (secret, place) =
        own.as_ref().map_or((redis.key_secret(), place), |it| (&it.value, it.place));
    let help = "give every gateway the same `secret` under `[acme]`, from `openssl rand -hex 32`";
    // A command that serves nothing may lack the variable that holds it.
    if report.is_for_advice() {
        return None;
    } else if secret.is_empty() {
        report.mistake(place, "whoever can read Redis would have the private keys", help);
    } else if secret.len() < SHORTEST_SAFE_SECRET {
        report.warn(
            place,
            "a reader of Redis can guess a short secret, and get the private keys",
            help,
        );
    }
    // This text is part of the format of what is in Redis.
    Some(key_digest(format!("@acme\n{secret}").as_bytes()))
}
