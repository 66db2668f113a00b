//! What a location does with a request that no `return` has answered: limit, admit and forward it.

use super::directive::{Directive, Scope};
use super::import::Import;
use super::lookup::Variables;
use super::notes::Notes;
use super::paths::{Path, QUERY_PASSES, replaced_path, spelt_out_path};
use super::route::{Action, Pattern, Reach, Route};
use super::toml::Value;
use super::upstreams::Target;
use super::variables::{Piece, constant, joined};
use super::{access, headers, units};

/// A location as the request finds it.
#[derive(Clone, Copy)]
pub(super) struct Visit<'v> {
    /// The `location`, or the `server` if none matches.
    pub(super) block: &'v Directive,
    pub(super) scope: &'v Scope<'v>,
    /// The location's own pattern, which a `proxy_pass` with a path replaces.
    pub(super) matched: &'v Pattern,
}

pub(super) fn serve(visit: Visit, reach: &Reach, path: Path, import: &mut Import) -> Route {
    let notes = import.notes;
    let (mut admitted, mut comments) = access::read(visit.scope, notes);

    let mut scope = visit.scope.clone();
    if let Some((try_files, fallback)) = fallback(visit.scope) {
        let why = format!("every request goes on to `{}`", fallback.arg(0));
        comments.push(notes.left_out(try_files, &why));
        scope = visit.scope.beside(fallback.take());
        let (also_admitted, more) = access::read(&scope, notes);
        admitted = admitted.and(&also_admitted);
        comments
            .extend(more.into_iter().filter(|text| !comments.contains(text)).collect::<Vec<_>>());
    }

    let is_pass = |found: &&Directive| ["proxy_pass", "grpc_pass"].contains(&&*found.name);
    // Inside `limit_except`, the location's own still applies.
    let pass =
        scope.innermost().iter().chain(visit.block.children()).find(is_pass).map(Directive::take);
    let other_handler = visit.block.children().iter().find(|directive| {
        let name = &directive.name;
        name.ends_with("_pass")
            || name.contains("content") && !name.contains("type")
            || name == "stub_status"
    });
    let mut route = match (pass, other_handler) {
        (Some(pass), _) => forward(pass, Visit { scope: &scope, ..visit }, reach, path, import)
            .unwrap_or_else(|why| {
                unserved(
                    reach,
                    502,
                    notes.left_out(pass, &format!("{why}, so its route answers 502")),
                )
            }),
        (None, _) if admitted.is_empty() => {
            return finish(Route::refusing(reach, comments), &scope, notes);
        }
        (None, Some(handler)) => unserved(
            reach,
            501,
            notes.left_out(handler, "its route answers 501 until it has an upstream"),
        ),
        (None, None) if visit.block.name == "server" => Route::new(reach, Action::status(404)),
        (None, None) => {
            let text = "the gateway serves no files, so this location answers 404";
            unserved(reach, 404, notes.remark(&visit.block.at, text))
        }
    };
    comments.append(&mut route.comments);
    // If nobody gets in, limits would only charge other spellings of the path.
    let limits = match admitted.is_empty() {
        true => Vec::new(),
        false => import.limits.along(&[visit.scope, &scope], notes),
    };
    finish(Route { admitted, comments, limits, ..route }, &scope, notes)
}

fn unserved(reach: &Reach, status: i64, comment: String) -> Route {
    Route { comments: vec![comment], ..Route::new(reach, Action::status(status)) }
}

/// Adds what holds for every answer of a block.
pub(super) fn finish(route: Route, scope: &Scope, notes: &Notes) -> Route {
    const USUAL_MAX_BODY: u64 = 1 << 20;
    let size = scope.one("client_max_body_size").and_then(|given| {
        notes.require(units::bytes(given.arg(0)), given, given.arg(0), "a size such as `10m`")
    });
    let size = Some(size.unwrap_or(USUAL_MAX_BODY)).filter(|size| *size > 0);
    Route {
        max_body: size.map(|size| Value::Text(units::size_in_words(size))),
        response_headers: headers::of_response(scope, &route.reach.pattern, notes),
        ..route
    }
}

/// A `try_files` that ends in a named location which only proxies.
fn fallback<'c>(scope: &Scope<'c>) -> Option<(&'c Directive, &'c Directive)> {
    let try_files = scope.innermost().iter().find(|directive| directive.name == "try_files")?;
    let name = try_files.args.last().filter(|name| name.starts_with('@'))?;
    let named = scope.server().iter().find(|found| found.name == "location" && found.has(name))?;
    let has = |names: &[&str]| named.children().iter().any(|found| names.contains(&&*found.name));
    let only_proxies = has(&["proxy_pass"]) && !has(&["rewrite", "return", "if", "limit_except"]);
    only_proxies.then_some((try_files, named))
}

fn forward(
    pass: &Directive,
    visit: Visit,
    reach: &Reach,
    path: Path,
    import: &mut Import,
) -> Result<Route, String> {
    let (notes, scope) = (import.notes, visit.scope);
    let module = pass.name.trim_end_matches("_pass");
    let pieces = Variables::in_scope(scope, notes).fixed(pass.arg(0))?;
    let Some((Piece::Text(url), tail)) = pieces.split_first() else {
        return Err("the request chooses its server".into());
    };
    let (scheme, rest) = match (module, url.split_once("://")) {
        ("proxy", Some((scheme @ ("http" | "https"), rest))) => (scheme, rest),
        ("grpc", Some(("grpcs", rest))) => ("https", rest),
        ("grpc", Some(("grpc", rest))) => ("h2c", rest),
        ("grpc", None) => ("h2c", &**url),
        _ => {
            notes.mistake(&pass.at, format!("`{}` needs a URL, not `{url}`", pass.name));
            return Err(String::new());
        }
    };
    let (authority, uri) = match rest.strip_prefix("unix:") {
        Some(socket) => {
            socket.split_once(':').map_or((rest, ""), |(file, uri)| (&rest[..5 + file.len()], uri))
        }
        None => rest.split_at(rest.find('/').unwrap_or(rest.len())),
    };
    if authority.is_empty() {
        return Err("the request chooses its server".into());
    }
    let uri = joined([Piece::Text(uri.into())].into_iter().chain(tail.iter().cloned()));
    let (mut comments, reach) = (Vec::new(), &mut reach.clone());
    let new_path = if pass.arg(0).contains('$') && !uri.is_empty() {
        let (new_path, keeps_query) = spelt_out_path(uri, path, reach)?;
        if !keeps_query {
            comments.push(notes.remark(&pass.at, QUERY_PASSES));
        }
        new_path
    } else {
        replaced_path(constant(&uri).unwrap_or_default(), visit.matched, path, reach)?
    };

    let host = if authority.starts_with("unix:") { "localhost" } else { authority };
    let edits = headers::of_request(module, host, scope, &reach.pattern, notes);
    let target = Target { module, scheme, authority, preserves_host: edits.preserves_host };
    let action = Action::Forward(import.upstreams.add(&target, scope, notes)?);
    if scheme == "https" && !scope.is_on(&format!("{module}_ssl_verify")) {
        let text = "the gateway verifies this upstream's certificate, which nginx did not";
        comments.push(notes.remark(&pass.at, text));
    }
    Ok(Route { comments, new_path, request_headers: edits.edits, ..Route::new(reach, action) })
}
