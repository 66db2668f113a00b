//! Which blocks of a server can ask the gateway in place of their `limit_req`.
//!
//! `auth_request` runs later than `limit_req`, among the checks of access, and a block has only
//! one. Where that would change who is limited or who gets in, the limit stays in nginx.

use crate::tools::nginx::access::GUARDS;
use crate::tools::nginx::conditions::Subject;
use crate::tools::nginx::directive::{Directive, Scope};
use crate::tools::nginx::limits::{self, Limits};
use crate::tools::nginx::toml::Value;
use crate::tools::nginx::variables::{self, Piece};
use crate::tools::nginx::{auth, client_auth, handlers, keys, locations};

/// The question to the gateway has its own.
const REPLACED_HEADERS: &str = "Connection Content-Length X-Forwarded-For X-Forwarded-Host \
    X-Forwarded-Method X-Forwarded-Proto";

/// The variables that the gateway lacks, each with the header of the question that can hold it.
const IN_HEADERS: [(&str, &str); 2] = [
    ("request_uri", "http_x_forwarded_uri"),
    ("http_x_forwarded_for", "http_x_sluicegate_forwarded_for"),
];

/// A `server`, or a `location` at any depth.
pub(super) struct Block<'c> {
    pub(super) directive: &'c Directive,
    pub(super) scope: Scope<'c>,
    /// Its position among the server's blocks.
    pub(super) parent: Option<usize>,
    /// Its own `limit_req`s, or those that it inherits.
    pub(super) uses: Vec<&'c Directive>,
    pub(super) fate: Fate,
    /// The entries of its route's `limits`.
    pub(super) limits: Vec<Value>,
    /// The route that it must name, since the URL does not tell.
    pub(super) route: Option<String>,
    /// A limit of its reads the client's own `X-Forwarded-For`.
    pub(super) reads_forwarded_for: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Fate {
    Unlimited,
    /// It answers with `return`, which comes before any limit.
    Returns,
    /// With the reason, unless it only inherits the limit.
    Stays(Option<String>),
    Asks,
}

impl<'c> Block<'c> {
    pub(super) fn zones(&self) -> impl Iterator<Item = &'c Directive> {
        self.uses.iter().filter_map(|usage| limits::zone_of(usage, &self.scope))
    }
}

/// The server comes first, and each block before those inside it.
pub(super) fn of_server<'c>(
    server: &'c Directive,
    http: &Scope<'c>,
    limits: &mut Limits,
) -> Vec<Block<'c>> {
    let all = Directive::all_in(server.children()).into_iter().chain(http.http());
    let leads = Vec::from_iter(
        all.filter(|it| ["auth_request", "mirror", "error_page"].contains(&&*it.name)),
    );
    let mut blocks: Vec<Block> = Vec::new();
    let mut waiting = vec![(server, http.inside(server), None)];
    while let Some((directive, scope, parent)) = waiting.pop() {
        let uses = scope.list(&["limit_req"]);
        // An `error_page` can lead from a server's `return` to a named location.
        let is_named = directive.arg(0).starts_with('@');
        let fate = match parent.map(|at: usize| &blocks[at].fate) {
            _ if uses.is_empty() => Fate::Unlimited,
            Some(Fate::Stays(_)) => inside_staying(directive),
            _ if (always_returns(server) && !is_named) || always_returns(directive) => {
                Fate::Returns
            }
            _ => obstacle(directive, &scope, &leads)
                .or_else(|| uses.iter().find_map(|usage| key_scope(usage, &scope).err()))
                .map_or(Fate::Asks, |why| Fate::Stays(Some(why))),
        };
        let inner = directive.children().iter().rev().filter(|it| it.name == "location");
        waiting.extend(inner.map(|it| (it, scope.inside(it), Some(blocks.len()))));
        blocks.push(Block {
            directive,
            scope,
            parent,
            uses,
            fate,
            limits: Vec::new(),
            route: None,
            reads_forwarded_for: false,
        });
    }
    stay_before_staying(&mut blocks);
    for block in blocks.iter_mut().filter(|it| it.fate == Fate::Asks) {
        for usage in &block.uses {
            let Ok(scope) = key_scope(usage, &block.scope) else { continue };
            block.limits.extend(limits.add_use(usage, &scope, 0).into_iter().flatten());
            block.reads_forwarded_for |= scope.known.len() == IN_HEADERS.len();
        }
    }
    blocks
}

/// nginx has no `limit_req off`, by which a block could shed its parent's.
fn inside_staying(block: &Directive) -> Fate {
    let why = "it is inside a block whose limit stays";
    Fate::Stays(block.has_child(&["limit_req"]).then(|| why.into()))
}

/// nginx applies only the first `limit_req` that a request meets. If that one moved and the next
/// one stayed, the request would meet both.
fn stay_before_staying(blocks: &mut [Block]) {
    let stays = |block: &Block| matches!(block.fate, Fate::Stays(_));
    if !blocks.iter().any(stays) {
        return;
    }
    let all = locations::in_order(&blocks[0].scope);
    let fallback = |block: &Block| {
        let last = block.scope.own("try_files").pop()?.args.last()?;
        if last.starts_with('@') {
            return blocks.iter().position(|it| it.directive.arg(0) == last);
        }
        let path = last.split(['?', '$']).next().filter(|it| it.starts_with('/'))?;
        let location = locations::destination(&all, path)?;
        blocks.iter().position(|it| std::ptr::eq(it.directive, location.directive))
    };
    let fallbacks = Vec::from_iter(blocks.iter().map(fallback));
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (at, fallback) in fallbacks.iter().enumerate() {
            let block = &blocks[at];
            let is_staying = |other: &usize| stays(&blocks[*other]);
            let fate = match (&block.fate, fallback.filter(is_staying)) {
                (Fate::Stays(_), _) => continue,
                _ if block.parent.as_ref().is_some_and(is_staying) => {
                    inside_staying(block.directive)
                }
                (Fate::Asks, Some(next)) => {
                    let next = blocks[next].directive.written();
                    Fate::Stays(Some(format!(
                        "its `try_files` leads to `{next}`, whose limit stays and would count as well"
                    )))
                }
                _ => continue,
            };
            blocks[at].fate = fate;
            has_changed = true;
        }
    }
}

fn always_returns(block: &Directive) -> bool {
    let may_leave = |it: &Directive| it.name == "break" || it.name == "rewrite";
    let steps = block.children().iter().filter(|it| it.name != "location");
    steps.take_while(|step| !step.holds(&may_leave)).any(|step| step.name == "return")
}

/// Whether an `error_page` is for this status.
pub(super) fn is_page_for(page: &Directive, status: i64) -> bool {
    page.has(&status.to_string())
}

/// `leads` are the server's directives that lead to another location.
fn obstacle(block: &Directive, scope: &Scope, leads: &[&Directive]) -> Option<String> {
    let parts = block.children().iter().filter(|it| ["limit_except", "if"].contains(&&*it.name));
    let scopes =
        Vec::from_iter([scope.clone()].into_iter().chain(parts.clone().map(|it| scope.inside(it))));
    let passwords = GUARDS.iter().filter(|name| name.starts_with("auth_"));
    let mut guards = passwords.flat_map(|name| scopes.iter().filter_map(|scope| scope.one(name)));
    let module = block.children().iter().find_map(|it| it.name.strip_suffix("_pass"));
    let intercepts =
        module.is_some_and(|module| scope.is_on(&format!("{module}_intercept_errors")));
    let is_led_to_by = |name: &str| {
        let path = block.args.last().filter(|_| block.has_child(&["limit_req"]));
        leads.iter().any(|it| it.name == name && path.is_some() && it.args.last() == path)
    };
    Some(if auth::request_in(scope).is_some() {
        "it has an `auth_request` already, and nginx allows only one".into()
    } else if scope.one("satisfy").is_some_and(|it| it.has("any")) {
        "under `satisfy any`, the gateway's yes would let anyone in".into()
    } else if let Some(guard) = guards.find(|it| !it.has("off")) {
        format!(
            "`{}` runs before `auth_request`, so wrong guesses would not be counted",
            guard.name
        )
    } else if intercepts && !scope.list(&["error_page"]).iter().any(|it| is_page_for(it, 403)) {
        "it intercepts errors, so an `error_page 403` would replace the application's own 403s"
            .into()
    } else if parts.clone().any(|it| it.has_child(&["error_page"])) {
        "an `if` in it has its own `error_page`, under which a refusal would be a 403".into()
    } else if parts.into_iter().any(adds_to_refusals) {
        "an `if` in it has an `add_header` with `always`, which a refusal would lose".into()
    } else if let Some(requests) = newly_counted(block, scope, module) {
        format!("its `limit_conn` would count {requests} while nginx waits for the gateway")
    } else if is_led_to_by("auth_request") || is_led_to_by("mirror") {
        "it serves subrequests, for which nginx skips `auth_request`".into()
    } else if is_led_to_by("error_page") && !scope.is_on("recursive_error_pages") {
        "an `error_page` leads to it, after which a refusal would be a 403".into()
    } else {
        return None;
    })
}

fn adds_to_refusals(branch: &Directive) -> bool {
    !always_returns(branch) && branch.holds(&|it| it.name == "add_header" && it.has("always"))
}

/// `limit_conn` runs after `limit_req` and before `auth_request`. So requests that it has hardly
/// seen would fill its places. `module` is the one that passes them on, such as `proxy`.
fn newly_counted(block: &Directive, scope: &Scope, module: Option<&str>) -> Option<&'static str> {
    if scope.one("limit_conn").is_none() || scope.is_on("limit_conn_dry_run") {
        return None;
    }
    let serves_files = match &*block.name {
        "server" => scope.one("root").is_some() && !locations::has_catch_all(scope),
        _ => !block.children().iter().any(handlers::is_handler),
    };
    let cache = module.and_then(|module| scope.one(&format!("{module}_cache")));
    if limits::queue_places(scope) > 0 {
        Some("delayed requests")
    } else if serves_files {
        Some("requests for files")
    } else {
        cache.filter(|it| !it.has("off")).map(|_| "requests for cached pages")
    }
}

/// The scope in which to read a zone's key. It has as few of `IN_HEADERS` as will do.
fn key_scope<'c>(usage: &Directive, scope: &Scope<'c>) -> Result<Scope<'c>, String> {
    let Some(why) = unknown_key(usage, scope) else { return Ok(scope.clone()) };
    let mut scope = scope.clone();
    for (variable, header) in IN_HEADERS {
        scope.known.push((variable.into(), vec![Piece::Variable(header.into())]));
        if unknown_key(usage, &scope).is_none() {
            return Ok(scope);
        }
    }
    Err(why)
}

/// Why the gateway could not count as this zone does.
fn unknown_key(usage: &Directive, scope: &Scope) -> Option<String> {
    let Some(zone) = limits::zone_of(usage, scope) else {
        return Some("no file here defines its zone, so import the whole configuration".into());
    };
    let is_replaced = |name: &str| {
        REPLACED_HEADERS.split(' ').any(|it| it.eq_ignore_ascii_case(name))
            || (name == "X-Forwarded-Uri" && scope.known.is_empty())
    };
    let is_client = scope.one("real_ip_header").is_some_and(|it| it.has("proxy_protocol"));
    let is_untold = |piece: &Piece| match piece {
        Piece::Variable(name) => {
            variables::header_name(name).is_some_and(|it| is_replaced(&it))
                || client_auth::field(name).is_some()
                || (name == "proxy_protocol_addr" && !is_client)
        }
        Piece::Text(_) => false,
    };
    // What an earlier reading has said of the zone is not true of this one.
    zone.warnings.take();
    keys::read(zone, scope).into_iter().find_map(|key| {
        let tests_untold = key.filter.subjects().any(|on| match on {
            Subject::Path => false,
            Subject::Header(name) => is_replaced(name),
            Subject::Cert(_) | Subject::AnyCert => true,
        });
        let has_ports =
            key.filter.when.iter().chain(&key.filter.unless).any(|it| !it.ports.is_empty());
        let why = match key.doubt {
            Some(doubt) => doubt,
            None if tests_untold || has_ports || key.value.iter().any(is_untold) => {
                "the gateway is not told what it reads".into()
            }
            None => return None,
        };
        Some(format!("the key `{}` would change ({why})", zone.arg(0)))
    })
}
