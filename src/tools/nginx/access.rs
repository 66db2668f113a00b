//! Who may use a location.

use super::addresses::Addresses;
use super::directive::{Directive, Scope};
use super::harm::Harm;
use crate::policy::parse_network;

/// Checks that the gateway cannot make.
pub(super) const GUARDS: [&str; 14] = [
    "auth_basic",
    "auth_jwt",
    "auth_oidc",
    "auth_digest",
    "auth_ldap",
    "auth_pam",
    "auth_gss",
    "secure_link_secret",
    "access_by_lua",
    "access_by_lua_block",
    "access_by_lua_file",
    "rewrite_by_lua",
    "rewrite_by_lua_block",
    "rewrite_by_lua_file",
];

/// The addresses that get in, and comments on those that no longer do. `asks` is the location's
/// `auth_request`, if it has one, with the reason if that cannot be carried over.
pub(super) fn read(
    scope: &Scope,
    asks: Option<(&Directive, Option<&str>)>,
) -> (Addresses, Vec<String>) {
    let (allowed, denied) = apply_rules(&scope.list(&["allow", "deny"]));
    let either_will_do = scope.one("satisfy").is_some_and(|satisfy| satisfy.arg(0) == "any");
    let guards = GUARDS.iter().filter_map(|name| scope.one(name));
    let mut guards: Vec<_> = guards.filter(|guard| guard.arg(0) != "off").collect();
    let can_be_skipped =
        either_will_do && guards.iter().all(|guard| guard.name.starts_with("auth_"));
    match asks {
        Some((request, None)) if can_be_skipped => {
            let text =
                "with `satisfy any`, the auth service is now asked about allowed addresses too";
            let mut comments = Vec::from_iter((!allowed.is_empty()).then(|| request.remark(text)));
            comments.extend(guards.iter().map(|it| it.left_out("only the auth service admits")));
            return (Addresses::all(), comments);
        }
        Some((request, Some(_))) => guards.push(request),
        _ => {}
    }
    if guards.is_empty() {
        return (denied.others(), Vec::new());
    }
    let (admitted, why) = match can_be_skipped && !allowed.is_empty() {
        true => (allowed, "only the allowed addresses get in"),
        false => (Addresses::default(), "its routes refuse every request"),
    };
    let left_out = |guard: &&Directive| match asks {
        Some((request, Some(cause))) if std::ptr::eq(request, *guard) => {
            guard.blocks(Harm::Refuses, &format!("{cause}, so {why}"))
        }
        _ => guard.blocks(Harm::Refuses, why),
    };
    (admitted, guards.iter().map(left_out).collect())
}

/// The addresses whose first matching rule allows them, and those that it denies.
fn apply_rules(rules: &[&Directive]) -> (Addresses, Addresses) {
    let (mut allowed, mut denied) = (Addresses::default(), Addresses::default());
    for run in rules.chunk_by(|one, next| one.name == next.name) {
        let networks = run.iter().filter(|rule| !rule.has("all") && !rule.has("unix:"));
        for rule in run.iter().filter(|rule| rule.has("unix:")) {
            rule.left_out("to the gateway, the clients of a Unix socket are 127.0.0.1");
        }
        let listed = Addresses::of(networks.filter_map(|rule| {
            rule.require(parse_network(rule.arg(0)), rule.arg(0), "an address, a network or `all`")
        }));
        let listed = if run.iter().any(|rule| rule.has("all")) { Addresses::all() } else { listed };
        if run.iter().any(|rule| rule.name == "allow") {
            allowed = allowed.or(&listed.without(&denied));
        } else {
            denied = denied.or(&listed.without(&allowed));
        }
    }
    (allowed, denied)
}
