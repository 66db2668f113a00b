//! `upstream` blocks, and the settings of a location that the gateway keeps with its upstream.

use std::path::PathBuf;

use super::directive::{Directive, Scope};
use super::listeners::file_in;
use super::lookup::Variables;
use super::toml::{Entries, Header, Section, Value, free_name};
use super::units;
use super::variables::constant;
use crate::config::Endpoint;

#[derive(Default)]
pub(super) struct Upstreams {
    pub(super) folder: PathBuf,
    /// Each with nginx's name for it, and its own.
    named: Vec<(String, String, Entries)>,
}

/// Where a `proxy_pass` or `grpc_pass` sends.
pub(super) struct Target<'t> {
    /// `proxy` or `grpc`.
    pub(super) module: &'t str,
    /// In the gateway's words.
    pub(super) scheme: &'t str,
    pub(super) authority: &'t str,
    pub(super) preserves_host: bool,
}

impl Upstreams {
    /// What a route's `upstream` says.
    pub(super) fn add(&mut self, target: &Target, scope: &Scope) -> Result<String, String> {
        let is_group = |found: &&Directive| {
            found.name == "upstream" && found.arg(0).eq_ignore_ascii_case(target.authority)
        };
        let group = scope.http().iter().find(is_group);
        let settings = self.settings(target, scope);
        let mut entries = match group {
            Some(group) => read_group(group.take(), target.scheme)?,
            None if settings.0.is_empty() => return url(target.scheme, target.authority),
            None => {
                let url = url(target.scheme, target.authority)?;
                Entries::default().with_some("servers", Value::list([&url]))
            }
        };
        entries.0.extend(settings.0);
        let same =
            self.named.iter().find(|(own, _, known)| own == target.authority && *known == entries);
        if let Some((_, name, _)) = same {
            return Ok(name.clone());
        }
        let host = target.authority.split(':').next().unwrap_or_default();
        let wanted = if host.starts_with(char::is_alphabetic) { host } else { "backend" };
        let name = free_name(wanted, |name| self.named.iter().any(|(_, known, _)| known == name));
        self.named.push((target.authority.into(), name.clone(), entries));
        Ok(name)
    }

    fn settings(&self, target: &Target, scope: &Scope) -> Entries {
        let setting = |name: &str| scope.one(&format!("{}_{name}", target.module));
        let time = |name| setting(name).and_then(|given| units::duration(given, given.arg(0)));
        let tries =
            setting("next_upstream_tries").and_then(|tries| tries.arg(0).parse::<i64>().ok());
        let mut retries = tries.filter(|tries| *tries > 0).map(|tries| (tries - 1).min(10));
        match setting("next_upstream") {
            Some(next) if next.has("off") => retries = Some(0),
            Some(next) if next.args.iter().any(|arg| arg != "error" && arg != "timeout") => {
                next.left_out("the gateway retries only when a connection fails");
            }
            _ => {}
        }
        let entries = Entries::default()
            .with_some("connect_timeout", time("connect_timeout").as_ref())
            .with_some("response_timeout", time("read_timeout").as_ref())
            .with_some("stream_timeout", time("read_timeout").as_ref())
            .with_some("retries", retries);
        if target.scheme != "https" {
            return entries;
        }
        // The gateway always sends the name.
        setting("ssl_server_name");
        let file = |name| setting(name).and_then(|given| file_in(given, &self.folder));
        let name = setting("ssl_name").and_then(|given| {
            let pieces = Variables::in_scope(scope).fixed(given.arg(0)).unwrap_or_default();
            let name =
                constant(&pieces).filter(|name| url("https", name).is_ok() && !name.contains(':'));
            if name.is_none() {
                given.left_out("the name is not a constant");
            }
            name.map(Value::from)
        });
        let cert = file("ssl_certificate");
        entries
            .with_some("preserve_host", target.preserves_host.then_some(Value::Flag(true)))
            .with_some("server_name", name)
            .with_some("ca", file("ssl_trusted_certificate"))
            .with_some("key", cert.as_ref().and_then(|_| file("ssl_certificate_key")))
            .with_some("cert", cert)
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section> {
        self.named.iter().map(|(_, name, entries)| Section {
            comments: Vec::new(),
            header: Header::Named("upstreams", name.clone()),
            entries: entries.clone(),
        })
    }
}

fn url(scheme: &str, authority: &str) -> Result<String, String> {
    let url = match authority.starts_with("unix:") {
        true if scheme != "http" => return Err("a Unix socket takes only plain HTTP/1".into()),
        true => authority.to_owned(),
        false => format!("{scheme}://{authority}"),
    };
    Endpoint::parse(&url)
        .map(|_| url)
        .map_err(|_| format!("`{authority}` is not a server's address"))
}

fn read_group(group: &Directive, scheme: &str) -> Result<Entries, String> {
    let scope = Scope::of(group.children());
    let mut members = scope.own("server");
    members.retain(|member| !member.has("down"));
    let has_primary = members.iter().any(|member| !member.has("backup"));
    let mut servers = Vec::new();
    for member in &members {
        // Here the port is 80 whatever the scheme.
        let has_port = member.arg(0).rsplit(']').next().is_some_and(|end| end.contains(':'));
        let port = if scheme == "https" && !has_port { ":80" } else { "" };
        let url = url(scheme, &format!("{}{port}", member.arg(0)))?;
        let is_backup = has_primary && member.has("backup");
        let entries = Entries::default()
            .with("url", &url)
            .with_some("weight", number(member, "weight").filter(|weight| *weight > 1))
            .with_some("backup", is_backup.then_some(Value::Flag(true)));
        servers.push(if entries.0.len() > 1 { entries.into() } else { Value::from(&url) });
        let carried = ["weight", "max_fails", "fail_timeout", "backup", "resolve"];
        for name in member.args.iter().skip(1).filter_map(|arg| arg.split('=').next()) {
            if !carried.contains(&name) {
                member.warn(format!("`{name}` is not carried over"));
            }
        }
    }
    let first_with = |name| {
        let first = members.iter().find(|member| member.option(name).is_some())?;
        if members.iter().any(|member| member.option(name) != first.option(name)) {
            first.warn(format!("this `{name}` applies to all servers of the upstream"));
        }
        Some(*first)
    };
    let eject_for = first_with("fail_timeout")
        .and_then(|member| units::duration(member, member.option("fail_timeout")?));
    let servers =
        Value::list(servers).ok_or(format!("`{}` has no server that is up", group.arg(0)))?;
    Ok(Entries::default()
        .with("servers", servers)
        .with_some("balance", scope.one("least_conn").map(|_| "least_in_flight"))
        .with_some("eject_after", first_with("max_fails").and_then(|m| number(m, "max_fails")))
        .with_some("eject_for", eject_for.as_ref()))
}

fn number(member: &Directive, name: &str) -> Option<i64> {
    const MOST: u32 = 1000;
    let text = member.option(name)?;
    let number: u32 = member.require(text.parse().ok(), text, &format!("a number for `{name}`"))?;
    if number > MOST {
        member.warn(format!("`{name}` is lowered to {MOST}, the gateway's most"));
    }
    Some(number.min(MOST).into())
}
