//! `ssl_verify_client` and its kin. nginx has them for each server, and the gateway for each
//! listener. So a listener takes the certificates of all its servers, and routes choose among them.

use std::path::Path;

use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::toml::{Entries, Value};

/// The most intermediate certificates: nginx's default, and the gateway's limit.
const USUAL_DEPTH: i64 = 1;
const MAX_DEPTH: i64 = 6;

/// What one server asks of its clients.
pub(super) struct ClientAuth<'c> {
    pub(super) verify: &'c Directive,
    is_required: bool,
    authorities: Vec<&'c Directive>,
    revocations: Option<&'c Directive>,
    depth: i64,
}

/// None if the server verifies no certificates. The error says why it must refuse every request.
pub(super) fn read<'c>(scope: &Scope<'c>) -> Result<Option<ClientAuth<'c>>, String> {
    let Some(verify) = scope.one("ssl_verify_client") else { return Ok(None) };
    let mode = verify.arg(0).to_lowercase();
    let is_known = ["on", "off", "optional", "optional_no_ca"].contains(&&*mode).then_some(());
    verify.require(is_known, verify.arg(0), "`on`, `off`, `optional` or `optional_no_ca`");
    if mode == "off" {
        return Ok(None);
    }
    let names = ["ssl_client_certificate", "ssl_trusted_certificate"];
    let mut authorities: Vec<_> = names.iter().filter_map(|name| scope.one(name)).collect();
    // It is often a public CA's intermediate, for OCSP stapling. nginx would not take that for a root.
    if authorities.len() > 1
        && let Some(trusted) = authorities.pop()
    {
        trusted.left_out("if it holds CAs of clients, add it to `client_ca`");
    } else if let Some(trusted) = scope.one(names[1]) {
        trusted
            .warn("every CA in it is trusted for clients, even an intermediate without its root");
    }
    let (revocations, depth) = (scope.one("ssl_crl"), scope.one("ssl_verify_depth"));
    let refuse = |directive: &Directive, why| {
        Err(directive
            .blocks(Harm::Refuses, &format!("{why}, so this server refuses every request")))
    };
    if let Some(ocsp) = scope.one("ssl_ocsp").filter(|it| !it.arg(0).eq_ignore_ascii_case("off")) {
        return refuse(ocsp, "the gateway knows of revocations only from `client_crl`");
    }
    let is_odd = |it: &&&Directive| it.arg(0).contains('$') || it.arg(0).trim().is_empty();
    if let Some(odd) = authorities.iter().chain(&revocations).find(is_odd) {
        return refuse(odd, "it does not name one file");
    }
    match (&*mode, authorities.is_empty()) {
        ("optional_no_ca", true) => {
            verify.left_out("the gateway takes no unverified certificate, so it asks for none");
            return Ok(None);
        }
        ("optional_no_ca", false) => {
            verify.warn("`optional_no_ca` becomes `optional`: an unknown CA's clients are refused");
        }
        (_, true) => return refuse(verify, "no `ssl_client_certificate` names its CAs"),
        _ => {}
    }
    verify.warn(
        "client certificates must be X.509 version 3, and a client without a valid one gets a \
         failed handshake or 403 in place of 400",
    );
    revocations.inspect(|lists| {
        lists.warn(
            "if no CA in `client_ca` has a list in it, their clients pass; nginx refused them",
        );
    });
    let depth =
        depth.and_then(|it| it.require(it.arg(0).parse::<u32>().ok(), it.arg(0), "a number"));
    let depth = depth.map_or(USUAL_DEPTH, i64::from).min(MAX_DEPTH);
    Ok(Some(ClientAuth { verify, is_required: mode == "on", authorities, revocations, depth }))
}

fn files<'c>(all: impl IntoIterator<Item = &'c Directive>, folder: &Path) -> Option<Value> {
    let mut paths = Vec::from_iter(all.into_iter().map(|it| folder.join(it.arg(0))));
    paths.sort();
    paths.dedup();
    Value::one_or_list(paths.iter().map(|it| Value::Text(it.display().to_string())).collect())
}

impl ClientAuth<'_> {
    pub(super) fn authorities(&self, folder: &Path) -> Option<Value> {
        files(self.authorities.iter().copied(), folder)
    }

    /// The settings of its routes. `shares_cas` is whether every server has the same CAs.
    pub(super) fn of_routes(&self, shares_cas: bool, folder: &Path) -> Entries {
        let mode = if self.is_required { "required" } else { "optional" };
        let own = self.authorities(folder).filter(|_| !shares_cas);
        Entries::default().with("client_auth", mode).with_some("client_ca", own)
    }
}

/// The settings of a listener with TLS, from each of its servers.
pub(super) fn of_listener(servers: &[Option<ClientAuth>], folder: &Path) -> Entries {
    let asking = || servers.iter().flatten();
    let Some(depth) = asking().map(|it| it.depth).min() else { return Entries::default() };
    let revocations = files(asking().filter_map(|it| it.revocations), folder);
    for auth in asking() {
        if asking().count() < servers.len() {
            auth.verify
                .warn("the clients of this port's other servers are asked for a certificate too");
        }
        if auth.depth > depth {
            auth.verify
                .warn(format!("the port's lowest `ssl_verify_depth`, {depth}, holds here too"));
        }
        if files(auth.revocations, folder) != revocations {
            auth.verify.warn("the `ssl_crl` of this port's other servers holds here too");
        }
    }
    let is_required = servers.iter().all(|it| it.as_ref().is_some_and(|it| it.is_required));
    Entries::default()
        .with_some("client_ca", files(asking().flat_map(|it| it.authorities.clone()), folder))
        .with("client_auth", if is_required { "required" } else { "optional" })
        .with_some("client_crl", revocations)
        .with("client_depth", depth)
}

/// The field of `client_cert` that has a variable's value.
pub(super) fn field(variable: &str) -> Option<&'static str> {
    Some(match variable.strip_prefix("ssl_client_")? {
        "s_dn" => "subject",
        "i_dn" => "issuer",
        "serial" => "serial",
        "fingerprint" => "sha1",
        "escaped_cert" => "pem",
        "verify" => "verify",
        _ => return None,
    })
}

/// A variable's value in a server that verifies no certificate, though its listener may.
pub(super) fn unverified(variable: &str, scope: &Scope) -> Option<&'static str> {
    let value = if field(variable)? == "verify" { "NONE" } else { "" };
    (!matches!(read(scope), Ok(Some(_)))).then_some(value)
}
