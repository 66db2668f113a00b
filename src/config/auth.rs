//! `[auth.NAME]`, and a route's `auth`.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST};
use http::uri::PathAndQuery;
use http::{HeaderName, Uri};

use super::edits::{self, FRAMING, HEADER_EDITS, Params};
use super::forms::{
    Either, Flag, List, Named, Nested, Number, PerPeriod, Size, Text, TextLike, Time, TimeOrZero,
};
use super::reader::{Read, Table, Value};
use super::report::{Located, suggest};
use super::setting::section;
use super::upstreams::{self, Upstreams};
use super::{Endpoint, MaxInFlight, Upstream};
use crate::http::is_hop_by_hop;
use crate::limit::{Nanos, Unit};
use crate::policy::{AuthService, Source};

section!(AUTH {
    url: TextLike(&["http://127.0.0.1:3000/internal/whoami"]), for_serving() => "The URL to [ask who a request is](customers.md#ask-your-application). Give this, or `upstream`.";
    upstream: Text, for_serving() => "Asks this upstream's servers, with its balancing and its TLS settings.";
    path: TextLike(&["/internal/whoami"]) = "/", for_serving() => "The path and query to ask `upstream` for.";
    consumer_header: Text = "X-Consumer" => "The header of its answer that names the consumer.";
    plan_header: Text = "X-Plan" => "The header of its answer that names the plan.";
    copy_headers: Either(&List(&Text), &Named(&Text)) => "Headers of its answer that the upstream gets: `[\"X-User\"]`, or `{ X-User = \"X-Auth-Request-User\" }` to rename one. A client's own copies never pass.";
    request_headers: Nested(HEADER_EDITS.section), for_serving() => "Changes the headers that the service gets.";
    timeout: Time = "5s" => "How long a lookup may take, with its wait for a turn. Then the client gets 503.";
    cache: Time => "How long [a 2xx holds](customers.md#caching) for its key, on every host, path and method.";
    stale: TimeOrZero = "5min" => "While the service fails, a cached answer is used up to this age.";
    cache_size: Size(1024) = "64MiB" => "The memory for cached answers, and for knowing the keys that were admitted.";
    max_in_flight: Number<usize>(4, 100_000) = 256 => "The most lookups in progress at once. Others wait.";
    max_refusals: PerPeriod = "300/s" => "The most [lookups of unknown keys](customers.md#floods-of-made-up-keys) that may be refused or fail.";
    max_refusals_per_ip: PerPeriod = "50/10s" => "The same for one address.";
});

/// All but the headers that the gateway sets itself, and those that say how to read the body.
pub(crate) fn can_be_copied(name: &HeaderName) -> bool {
    let forwarding = ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"];
    !(FRAMING.contains(name)
        || is_hop_by_hop(name)
        || [HOST, CONTENT_TYPE, CONTENT_ENCODING].contains(name)
        || forwarding.contains(&name.as_str()))
}

pub(super) fn read(
    value: Value,
    key_sources: &[Source],
    upstreams: &mut Upstreams,
) -> Option<Located<AuthService>> {
    let (name, table) = (value.name, value.table(AUTH.section)?);
    // The name goes into URLs and Redis as it is.
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.is_empty() || !name.bytes().all(in_name) {
        table.mistake("a service cannot have this name", "use letters, digits, `_`, `-` and `.`");
    }
    let (upstream, target) = read_address(&table, name, upstreams).unzip();
    let mut params = Params::new();
    let request_headers = edits::read_header_edits(table.get(&AUTH.request_headers), &mut params);
    for Located { place, .. } in params {
        table.report().mistake(place, "an auth service has no path parameters", "use `{path}`");
    }
    let cache = table.read(&AUTH.cache);
    let mut service = AuthService {
        name: name.into(),
        upstream,
        target: target.unwrap_or_default(),
        identity: String::new(),
        request_headers,
        consumer_header: table.value_by(&AUTH.consumer_header, |it| it.header_name()),
        plan_header: table.value_by(&AUTH.plan_header, |it| it.header_name()),
        copy_headers: read_copies(&table),
        timeout: table.duration(&AUTH.timeout),
        cache,
        stale: read_stale(&table, cache),
        cache_size: table.value(&AUTH.cache_size).try_into().unwrap_or(usize::MAX),
        max_in_flight: table.value(&AUTH.max_in_flight),
        max_refusals: table.value_by(&AUTH.max_refusals, |it| it.rate(Unit::Requests)),
        max_refusals_per_ip: table
            .value_by(&AUTH.max_refusals_per_ip, |it| it.rate(Unit::Requests)),
    };
    service.identity = identity(&service, key_sources, upstreams);
    Some(Located { value: service, place: table.place })
}

/// The position of the upstream, and the path and query. A URL makes an upstream of its own.
fn read_address(table: &Table, name: &str, upstreams: &mut Upstreams) -> Option<(usize, String)> {
    let path = table.value_by(&AUTH.path, |path| {
        let parse = |text: &str| text.parse().ok().filter(|_| text.starts_with('/'));
        path.parsed::<PathAndQuery>("a path", "start it with `/`", parse)
    });
    let Some(given) = table.one_of(&[&AUTH.url, &AUTH.upstream]) else {
        table.mistake("`url` is missing", "add `url = \"http://127.0.0.1:3000/whoami\"`");
        return None;
    };
    if given.is(&AUTH.upstream) {
        return Some((upstreams::find_or_add(given, upstreams)?, path.to_string()));
    }
    if let Some(path) = table.get(&AUTH.path) {
        path.mistake("`path` goes with `upstream`", "put the path in `url`");
    }
    let help = "write a URL such as `http://127.0.0.1:3000/whoami`, or use `upstream` and `path`";
    let Ok(url) = given.text()?.parse::<Uri>() else {
        return given.reject("this is not a URL", help);
    };
    let endpoint =
        Endpoint::of(&url).map_or_else(|help| given.reject("this is not a URL", help), Some)?;
    let own_name = format!("auth:{name}");
    if upstreams.contains_key(&own_name) {
        return given.reject(format!("an upstream is named `{own_name}`"), "rename that one");
    }
    let mut own = Upstream::with_defaults(own_name.clone(), given.place(), endpoint);
    own.max_in_flight = MaxInFlight::Off;
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some((upstreams.insert_full(own_name, own).0, format!("{}{query}", url.path())))
}

fn read_copies(table: &Table) -> Vec<(HeaderName, HeaderName)> {
    let checked = |written: Value, name: HeaderName, in_answer| {
        if !can_be_copied(&name) {
            return written.reject(format!("`{name}` cannot be copied"), "leave it out");
        }
        Some((name, in_answer))
    };
    let mut copies = if table.get(&AUTH.copy_headers).is_some_and(Value::is_table) {
        let entries = table.named(&AUTH.copy_headers).into_iter();
        entries.filter_map(|it| checked(it, it.key_as_header_name()?, it.header_name()?)).collect()
    } else {
        table.list(&AUTH.copy_headers, |it| {
            it.header_name().and_then(|name| checked(it, name.clone(), name))
        })
    };
    copies.sort_by(|one, other| one.0.as_str().cmp(other.0.as_str()));
    copies.dedup();
    copies
}

fn read_stale(table: &Table, cache: Option<Nanos>) -> Nanos {
    let stale = table.value(&AUTH.stale);
    match (table.get(&AUTH.stale), cache) {
        (Some(given), _) if !table.has(&AUTH.cache) => {
            given.mistake("without `cache` there is no answer to fall back on", "add `cache`");
        }
        (Some(given), Some(cache)) if (1..=cache).contains(&stale) => {
            let cause = "`stale` is an answer's whole age, and this is no longer than `cache`";
            given.mistake(cause, "make it longer, or write \"0s\" to use no old answer");
        }
        _ => {}
    }
    stale
}

fn identity(service: &AuthService, key_sources: &[Source], upstreams: &Upstreams) -> String {
    let AuthService { target, consumer_header, plan_header, copy_headers, cache_size, .. } =
        service;
    let servers = service.upstream.iter().flat_map(|at| &upstreams[*at].servers);
    let edits = &service.request_headers;
    let added = edits
        .added
        .iter()
        .map(|(name, text)| (name, text.sample(), Vec::from_iter(text.attributes())));
    format!(
        "{:?}",
        (
            (Vec::from_iter(servers.map(|server| &server.endpoint)), target),
            (key_sources, Vec::from_iter(added), &edits.dropped),
            (consumer_header, plan_header, copy_headers),
            (service.cache.is_some(), cache_size),
        )
    )
}

/// The position of the service that a route names. `false` names none.
pub(super) fn find(value: Value, services: &[Located<AuthService>]) -> Option<usize> {
    if !value.is_text() {
        if Flag.read(value)? {
            value.mistake("`auth` cannot be `true`", "name an `[auth.NAME]`, or write `false`");
        }
        return None;
    }
    let (name, names) = (value.text()?, || services.iter().map(|it| &*it.value.name));
    names().position(|known| known == name).or_else(|| {
        value.reject(format!("no auth service is named `{name}`"), suggest(&name, names()))
    })
}
