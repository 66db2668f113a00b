//! `[jwt]`.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Uri;
use jsonwebtoken::{Algorithm, DecodingKey};

use super::forms::{List, Text, TextLike, Time, TimeOrZero};
use super::reader::{Table, Value};
use super::setting::section;
use super::{Endpoint, Upstream, keys};
use crate::limit::whole_seconds;
use crate::policy::{Jwt, VerifyingKey};

section!(JWT {
    jwks_url: TextLike(&["https://id.example/jwks.json"]) => "The URL of a published key set. Give this, `secret` or `public_key`.";
    secret: Text => "An HMAC secret.";
    public_key: Text => "A PEM file with an RSA, EC or Ed25519 key.";
    refresh: Time = "5min" => "How often the key set is fetched. A token with an unknown `kid` causes a fetch too, at most every 2 s. The last keys stay while their server is down. The log names any key that cannot be used.";
    ca: Text, by_default("the system's CAs") => "A PEM file of the only CAs to trust for `jwks_url`.";
    from: TextLike(keys::SOURCES) = "header:Authorization" => "Where the token is sent, written as for consumers.";
    algorithms: List(&TextLike(&["RS256", "ES256", "EdDSA", "HS256"])), by_default("all that fit the key") => "The signature algorithms to accept, such as `[\"RS256\"]`.";
    issuer: List(&Text), by_default("not checked") => "A token must have one of these issuers.";
    audience: List(&Text), by_default("not checked") => "A token must have one of these audiences. It is required with `jwks_url`. `\"*\"` accepts any.";
    leeway: TimeOrZero = "5s" => "How far clocks may differ for `exp`, which every token must have, and `nbf`.";
    consumer_claim: TextLike(&["sub"]) => "The claim that names a token's owner, who is then a consumer.";
    plan_claim: TextLike(&["plan"]) => "The claim that names the owner's plan. Of a list of plans, the first that a limit or condition names counts.";
});

/// RFC 7518 asks for a secret as long as the hash.
const SHORTEST_SAFE_SECRET: usize = 32;

/// Where the signing keys are published.
#[derive(Clone)]
pub(crate) struct Jwks {
    pub(crate) url: Uri,
    pub(crate) server: Upstream,
    pub(crate) refresh: Duration,
}

pub(super) fn read(table: &Table) -> (Jwt, Option<Jwks>) {
    let (mut key, mut jwks) = (None, None);
    match table.one_of(&[&JWT.jwks_url, &JWT.secret, &JWT.public_key]) {
        Some(url) if url.is(&JWT.jwks_url) => jwks = read_jwks(url, table),
        Some(secret) if secret.is(&JWT.secret) => key = read_secret(secret),
        Some(public_key) => key = read_public_key(public_key),
        None => {
            table.mistake("nothing verifies tokens", "add `jwks_url`, `secret` or `public_key`")
        }
    }
    for setting in table.given(&[&JWT.refresh, &JWT.ca]) {
        if !table.has(&JWT.jwks_url) {
            setting.mistake(format!("`{}` needs `jwks_url`", setting.name), "leave it out");
        }
    }
    let algorithms = table.list(&JWT.algorithms, |name| read_algorithm(name, key.as_ref()));
    let mut audiences = table.list(&JWT.audience, Value::text);
    let names_none = table.get(&JWT.audience).is_none_or(|list| list.items().is_empty());
    if let Some(url) = table.get(&JWT.jwks_url).filter(|_| names_none) {
        let cause = "without an `audience`, tokens that this provider made for others would pass";
        url.mistake(cause, "add `audience` with your API's `aud`, or `\"*\"` to accept any");
    }
    if audiences.iter().any(|audience| audience == "*") {
        audiences.clear();
    }
    let keys = key.map(|key| VerifyingKey { id: None, key, algorithm: None });
    let jwt = Jwt {
        from: table.value_by(&JWT.from, keys::read_source),
        jwks_url: jwks.as_ref().map(|jwks| jwks.url.clone()),
        keys: ArcSwap::from_pointee(keys.into_iter().collect()),
        wants_refresh: AtomicBool::new(false),
        algorithms,
        issuers: table.list(&JWT.issuer, Value::text),
        audiences,
        leeway_seconds: whole_seconds(table.value(&JWT.leeway)),
        consumer_claim: table.get(&JWT.consumer_claim).and_then(Value::text),
        plan_claim: table.get(&JWT.plan_claim).and_then(Value::text),
    };
    (jwt, jwks)
}

fn read_algorithm(name: Value, key: Option<&DecodingKey>) -> Option<Algorithm> {
    let parse = |text: &str| text.to_uppercase().replace("EDDSA", "EdDSA").parse().ok();
    let help = "write a name such as `RS256`, `ES256`, `EdDSA` or `HS256`";
    let algorithm = name.parsed("a signature algorithm", help, parse)?;
    if key.is_some_and(|key| !key.family().algorithms().contains(&algorithm)) {
        return name.reject("this algorithm does not fit the key", "leave it out");
    }
    Some(algorithm)
}

fn read_jwks(value: Value, table: &Table) -> Option<Jwks> {
    let help = "write a URL such as `https://id.example/jwks.json`";
    let parse =
        |text: &str| text.parse().ok().and_then(|url| Some((Endpoint::of(&url).ok()?, url)));
    let (endpoint, url) = value.parsed("the URL of a key set", help, parse)?;
    let mut server = Upstream::with_defaults("jwks_url".into(), value.place(), endpoint);
    server.ca = table.get(&JWT.ca).and_then(Value::path);
    if let Some(ca) = table.get(&JWT.ca).filter(|_| !server.uses_tls()) {
        ca.mistake("`ca` is for an https `jwks_url`", "use `https://`, or leave it out");
    }
    Some(Jwks { url, server, refresh: table.duration(&JWT.refresh) })
}

fn read_secret(value: Value) -> Option<DecodingKey> {
    value.text()?;
    let secret = value.verbatim()?;
    if secret.len() < SHORTEST_SAFE_SECRET {
        let cause = "a short secret can be guessed from any one token";
        value.report().warn(value.place(), cause, "use at least 32 random bytes");
    }
    DecodingKey::from_secret(secret.as_bytes()).map_or_else(
        |error| value.reject(format!("this secret cannot be used: {error}"), "use a longer one"),
        Some,
    )
}

fn read_public_key(value: Value) -> Option<DecodingKey> {
    let file = value.path()?;
    let text = value.report().read_file(&file.value, Some(file.place))?;
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    let key = readers.iter().find_map(|read| read(text.as_bytes()).ok());
    key.filter(|_| !text.contains("PRIVATE KEY")).or_else(|| {
        let cause = format!("{} is no RSA, EC or Ed25519 public key", file.value.display());
        value.reject(cause, "give a PEM file that starts with `-----BEGIN PUBLIC KEY-----`")
    })
}
