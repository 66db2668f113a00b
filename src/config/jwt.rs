//! `[jwt]`.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::Uri;
use http::header::AUTHORIZATION;
use jsonwebtoken::{Algorithm, DecodingKey};

use super::reader::{Table, Value};
use super::{Endpoint, Upstream, keys};
use crate::limit::{SECOND, whole_seconds};
use crate::policy::{Jwt, Source, VerifyingKey};

/// RFC 7518 asks for a secret as long as the hash.
const SHORTEST_SAFE_SECRET: usize = 32;

/// Where the signing keys are published.
#[derive(Clone)]
pub(crate) struct Jwks {
    pub(crate) url: Uri,
    pub(crate) server: Upstream,
    pub(crate) refresh: Duration,
}

pub(super) fn read(value: Value) -> Option<(Jwt, Option<Jwks>)> {
    let table = value.table()?;
    let (mut key, mut jwks) = (None, None);
    match table.one_of(&["jwks_url", "secret", "public_key"]) {
        Some(url) if url.name == "jwks_url" => jwks = read_jwks(url, &table),
        Some(secret) if secret.name == "secret" => key = read_secret(secret),
        Some(public_key) => key = read_public_key(public_key),
        None => {
            table.mistake("nothing verifies tokens", "add `jwks_url`, `secret` or `public_key`")
        }
    }
    for setting in ["refresh", "ca"].into_iter().filter_map(|name| table.get(name)) {
        if table.get("jwks_url").is_none() {
            setting.mistake(format!("`{}` needs `jwks_url`", setting.name), "leave it out");
        }
    }
    let algorithms = table.list("algorithms", |name| read_algorithm(name, key.as_ref()));
    let mut audiences = table.list("audience", Value::text);
    let names_none = table.get("audience").is_none_or(|list| list.items().is_empty());
    if let Some(url) = table.get("jwks_url").filter(|_| names_none) {
        let cause = "without an `audience`, tokens that this provider made for others would pass";
        url.mistake(cause, "add `audience` with your API's `aud`, or `\"*\"` to accept any");
    }
    if audiences.iter().any(|audience| audience == "*") {
        audiences.clear();
    }
    let keys = key.map(|key| VerifyingKey { id: None, key, algorithm: None });
    let leeway = table.get("leeway").and_then(Value::nanos_or_zero).unwrap_or(5 * SECOND);
    let jwt = Jwt {
        from: table
            .get("from")
            .and_then(keys::read_source)
            .unwrap_or(Source::Header(AUTHORIZATION)),
        jwks_url: jwks.as_ref().map(|jwks| jwks.url.clone()),
        keys: ArcSwap::from_pointee(keys.into_iter().collect()),
        wants_refresh: AtomicBool::new(false),
        algorithms,
        issuers: table.list("issuer", Value::text),
        audiences,
        leeway_seconds: whole_seconds(leeway),
        consumer_claim: table.get("consumer_claim").and_then(Value::text),
        plan_claim: table.get("plan_claim").and_then(Value::text),
    };
    Some((jwt, jwks))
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
    let mut server = Upstream::with_defaults("jwks_url".into(), value.place(), vec![(endpoint, 1)]);
    server.ca = table.get("ca").and_then(Value::path);
    if let Some(ca) = table.get("ca").filter(|_| !server.uses_tls()) {
        ca.mistake("`ca` is for an https `jwks_url`", "use `https://`, or leave it out");
    }
    let refresh = table.get("refresh").and_then(Value::duration);
    Some(Jwks { url, server, refresh: refresh.unwrap_or(Duration::from_secs(300)) })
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
