//! What a location does with a request that no `return` has answered: limit, admit and forward it.

use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::import::Import;
use super::locations::{self, Location};
use super::lookup::Variables;
use super::paths::{Path, QUERY_PASSES, replaced_path, spelt_out_path};
use super::route::{Action, Pattern, Reach, Route};
use super::toml::{Entries, Value};
use super::upstreams::Target;
use super::variables::{Piece, constant, joined, plain};
use super::{access, auth, certbot, choices, expressions, headers, units};

/// A location as the request finds it.
#[derive(Clone, Copy)]
pub(super) struct Visit<'v> {
    /// The `location`, or the `server` if none matches.
    pub(super) block: &'v Directive,
    pub(super) scope: &'v Scope<'v>,
    /// The location's own pattern, which a `proxy_pass` with a path replaces.
    pub(super) matched: &'v Pattern,
    /// The requests in question.
    pub(super) reach: &'v Reach,
    /// All of the server's, which a `rewrite` may lead to.
    pub(super) locations: &'v [Location<'v>],
}

impl<'v> Visit<'v> {
    /// The same requests at another location.
    pub(super) fn at(self, location: &'v Location<'v>) -> Self {
        let Location { directive, scope, reach, .. } = location;
        Self { block: directive, scope, matched: &reach.pattern, ..self }
    }
}

/// One route, or one for each case of the variables that decide on its upstream and its headers.
pub(super) fn serve(visit: Visit, path: &Path, import: &mut Import) -> Vec<Route> {
    let scope =
        fallback(visit.scope).map_or(visit.scope.clone(), |(_, it)| visit.scope.beside(it.take()));
    let mut texts = Vec::from_iter(pass_in(visit, &scope).map(|pass| pass.arg(0)));
    if !texts.is_empty() {
        texts.extend(headers::request_texts(&scope).chain(headers::response_texts(&scope)));
    }
    let cases = choices::split(&texts, &scope, visit.reach);
    import.cases += cases.len();
    let route = |(scope, reach): (Scope, Reach)| {
        serve_case(Visit { reach: &reach, ..visit }, &scope, path.clone(), import)
    };
    cases.into_iter().map(route).collect()
}

fn pass_in<'c>(visit: Visit<'c>, scope: &Scope<'c>) -> Option<&'c Directive> {
    let is_pass = |found: &&Directive| ["proxy_pass", "grpc_pass"].contains(&&*found.name);
    // Inside `limit_except` and `if`, the location's own still applies.
    scope.innermost().iter().chain(visit.block.children()).find(is_pass).map(Directive::take)
}

/// Whether nginx has been told where files are, and so is likely to serve some.
fn has_files(scope: &Scope) -> bool {
    !scope.list(&["root", "alias"]).is_empty()
}

/// The route of a block that has no handler.
fn of_files(visit: Visit) -> Route {
    let Visit { block, scope, reach, .. } = visit;
    let path = block.args.last().map_or("", String::as_str);
    let is_error_page = || {
        let mut all = Directive::all_in(scope.server()).into_iter().chain(scope.http());
        all.any(|it| it.name == "error_page" && it.has(path))
    };
    let comment = if certbot::holds_challenges(block, scope) {
        "It held the challenges of an ACME client.".into()
    } else if has_files(scope) && !is_error_page()
        || block.has_child(&["try_files", "index"])
        || (block.name == "location" && path == "/")
    {
        let text = format!("`{}` serves files, and its route answers 404", block.written());
        block.blocker(Harm::Files, &text)
    } else if block.name == "server" {
        return Route::new(reach, Action::status(404));
    } else {
        block.remark("the gateway serves no files, so this location answers 404")
    };
    Route::answering(reach, 404, comment)
}

/// `scope` is that of the block which has the handler.
fn serve_case(visit: Visit, scope: &Scope, path: Path, import: &mut Import) -> Route {
    let (reach, fallback, scope) = (visit.reach, fallback(visit.scope), scope.clone());
    let requests = [visit.scope, &scope].map(auth::request_in);
    let service = match requests {
        [Some(one), Some(other)] if one.arg(0) != other.arg(0) => {
            Some(Err("a route has only one auth service".into()))
        }
        [one, other] => other.or(one).map(|request| service(request, visit, &scope, import)),
    };
    let fault = service.as_ref().and_then(|service| service.as_ref().err()).map(String::as_str);
    let (mut admitted, mut comments) = access::read(visit.scope, requests[0].map(|it| (it, fault)));
    if let Some((try_files, fallback)) = fallback {
        let why = format!("every request goes on to `{}`", fallback.arg(0));
        let may_find = has_files(visit.scope) && try_files.args.iter().any(|it| it.contains('$'));
        comments.push(match may_find {
            true => try_files.blocks(Harm::Files, &why),
            false => try_files.left_out(&why),
        });
        let (also_admitted, more) = access::read(&scope, requests[1].map(|it| (it, fault)));
        admitted = admitted.and(&also_admitted);
        comments
            .extend(more.into_iter().filter(|text| !comments.contains(text)).collect::<Vec<_>>());
    }

    let auth = service.and_then(Result::ok).map(Value::Text);
    let other_handler = visit.block.children().iter().find(|it| is_handler(it));
    let mut route = match (pass_in(visit, &scope), other_handler) {
        (Some(pass), _) => {
            forward(pass, Visit { scope: &scope, ..visit }, path, auth.is_some(), import)
                .unwrap_or_else(|why| {
                    let why = format!("{why}, so its route answers 502");
                    Route::answering(reach, 502, pass.blocks(Harm::Fails, &why))
                })
        }
        (None, _) if admitted.is_empty() => {
            return finish(Route::refusing(reach, comments), &scope);
        }
        (None, Some(handler)) => {
            let why = "its route answers 501 until it has an upstream";
            let comment = match &*handler.name {
                "stub_status" => handler.left_out("the admin listener has the gateway's metrics"),
                _ => handler.blocks(Harm::Fails, why),
            };
            Route::answering(reach, 501, comment)
        }
        (None, None) => of_files(visit),
    };
    comments.append(&mut route.comments);
    // If nobody gets in, limits would only charge other spellings of the path.
    let mut limits = match admitted.is_empty() {
        true => Vec::new(),
        false => import.limits.along(&[visit.scope, &scope]),
    };
    if route.forwards() && !admitted.is_empty() {
        limits.extend(import.limits.speeds(&scope));
    }
    let compresses =
        route.forwards() && ["gzip", "brotli", "zstd"].map(|it| scope.is_on(it)).contains(&true);
    let compress = compresses.then_some(Value::Flag(true));
    finish(Route { admitted, comments, limits, auth, compress, ..route }, &scope)
}

/// Whether it answers in place of the files.
pub(super) fn is_handler(directive: &Directive) -> bool {
    let name = &directive.name;
    name.ends_with("_pass")
        || name.contains("content") && !name.contains("type")
        || ["stub_status", "empty_gif", "perl"].contains(&&**name)
}

/// The name of the auth service that does what this `auth_request` does for the location `guarded`.
fn service(
    request: &Directive,
    visit: Visit,
    guarded: &Scope,
    import: &mut Import,
) -> Result<String, String> {
    let target = request.arg(0);
    if !target.starts_with('/') || target.contains(['$', '?', '{']) {
        return Err(format!("`{target}` is not a plain path"));
    }
    let may_rewrite = |it: &Directive| {
        let expression = || expressions::translate(it.arg(0), false);
        it.name == "rewrite" && expression().is_none_or(|it| expressions::matches(&it, target))
    };
    if visit.scope.server().iter().any(may_rewrite) {
        return Err(format!("the server may rewrite `{target}`"));
    }
    let location = locations::destination(visit.locations, target);
    let location = location.ok_or(format!("no location is sure to take `{target}`"))?;
    let own = location.directive.children();
    let has_script = |block: &[Directive]| {
        block.iter().any(|it| ["return", "rewrite", "if", "try_files"].contains(&&*it.name))
    };
    let pass = own.iter().find(|it| it.name == "proxy_pass").filter(|_| !has_script(own));
    let pass = pass.ok_or(format!("the location of `{target}` does more than `proxy_pass`"))?;

    // The subrequest is one that has been rewritten to the target, and asks no service itself.
    let (reach, scope) = (&Reach::of(Pattern::Exact(target.into())), &location.scope);
    let asked = Visit { reach, ..visit.at(location) };
    let route = forward(pass.take(), asked, Path::Rematched(plain(target)), false, import)?;
    let path = route.new_path.map_or(target.into(), |(_, path)| path);
    let sent = scope.list(&["proxy_set_header"]);
    let has_own_path =
        |it: &&Directive| it.arg(1).contains("$uri") || it.arg(1).contains("$document_uri");
    let (Action::Forward(upstream), false) = (route.action, path.contains(['{', '$'])) else {
        return Err(format!("the request chooses the path that `{target}` asks for"));
    };
    if sent.iter().any(has_own_path) {
        return Err(format!("the location of `{target}` sends its own `$uri`"));
    }
    request.warn(
        "the client gets the auth service's own 3xx or 4xx and its cookies, and 503 if it fails; \
         nginx passed on only the status of a 401 or 403, and answered 500 for the rest",
    );
    for directive in own {
        match (&*directive.name, directive.arg(0)) {
            ("proxy_pass_request_body", _) | ("proxy_method", "GET") => _ = directive.take(),
            ("proxy_method" | "proxy_set_body", _) | ("proxy_pass_request_headers", "off") => {
                directive.left_out("an auth service gets a GET with the client's headers");
            }
            (name, _) if name.starts_with("proxy_cache") => {
                directive.left_out("set the auth service's `cache`, which goes by the key alone");
            }
            _ => {}
        }
    }
    let module =
        if guarded.innermost().iter().any(|it| it.name == "grpc_pass") { "grpc" } else { "proxy" };
    let timeout = scope.one("proxy_read_timeout").and_then(|it| units::duration(it, it.arg(0)));
    let entries = match upstream.contains("://") {
        true => Entries::default().with("url", &format!("{upstream}{path}")),
        false => Entries::default().with("upstream", &upstream).with("path", &path),
    };
    let entries = (entries.with_some("timeout", timeout.as_ref()))
        .with_some("copy_headers", auth::copies(module, guarded))
        .with_some("request_headers", route.request_headers);
    Ok(import.auth.add(target, entries))
}

/// Adds what holds for every answer of a block.
pub(super) fn finish(route: Route, scope: &Scope) -> Route {
    const USUAL_MAX_BODY: u64 = 1 << 20;
    let size = scope.one("client_max_body_size").and_then(|given| {
        given.require(units::bytes(given.arg(0)), given.arg(0), "a size such as `10m`")
    });
    let size = Some(size.unwrap_or(USUAL_MAX_BODY)).filter(|size| *size > 0);
    let max_body = size.map(|size| Value::Text(units::size_in_words(size)));
    let [response_headers, success_headers] = headers::of_response(scope, &route.reach.pattern);
    Route { max_body, response_headers, success_headers, ..route }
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
    path: Path,
    has_auth: bool,
    import: &mut Import,
) -> Result<Route, String> {
    let Visit { scope, reach, .. } = visit;
    let module = pass.name.trim_end_matches("_pass");
    let pieces = Variables::in_scope(scope).fixed(pass.arg(0))?;
    // What a `map` with no default gives.
    if constant(&pieces).is_some_and(|url| ["", "http://", "https://"].contains(&url)) {
        return Ok(Route::answering(reach, 500, "nginx has no server for these either.".into()));
    }
    let Some((Piece::Text(url), tail)) = pieces.split_first() else {
        return Err("the request chooses its server".into());
    };
    let (scheme, rest) = match (module, url.split_once("://")) {
        ("proxy", Some((scheme @ ("http" | "https"), rest))) => (scheme, rest),
        ("grpc", Some(("grpcs", rest))) => ("https", rest),
        ("grpc", Some(("grpc", rest))) => ("h2c", rest),
        ("grpc", None) => ("h2c", &**url),
        _ if pass.arg(0).contains('$') => return Err("it does not come to a URL".into()),
        _ => {
            pass.mistake(format!("`{}` needs a URL, not `{url}`", pass.name));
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
        let (new_path, keeps_query) = spelt_out_path(uri.clone(), path, reach)?;
        if !keeps_query {
            comments.push(pass.remark(QUERY_PASSES));
        }
        new_path
    } else {
        replaced_path(constant(&uri).unwrap_or_default(), visit.matched, path, reach)?
    };

    for rule in scope.list(&["proxy_redirect"]).into_iter().filter(|it| it.args.len() == 2) {
        rule.left_out("the gateway rewrites an upstream's redirects to itself, and no others");
    }
    let maps_back =
        !pass.arg(0).contains('$') && scope.one("proxy_redirect").is_none_or(|it| !it.has("off"));
    if maps_back
        && !uri.is_empty()
        && matches!(new_path, Some(("rewrite", _)))
        && matches!(visit.matched, Pattern::Prefix(_))
    {
        comments.push(
            pass.remark("the upstream's redirects keep its own path, which nginx mapped back"),
        );
    }

    let host = if authority.starts_with("unix:") { "localhost" } else { authority };
    let edits = headers::of_request(module, host, scope, &reach.pattern, has_auth);
    let target = Target { module, scheme, authority, preserves_host: edits.preserves_host };
    let action = Action::Forward(import.upstreams.add(&target, scope)?);
    if scheme == "https" && !scope.is_on(&format!("{module}_ssl_verify")) {
        let text = "the gateway verifies this upstream's certificate, which nginx did not";
        comments.push(pass.remark(text));
    }
    Ok(Route { comments, new_path, request_headers: edits.edits, ..Route::new(reach, action) })
}
