//! Texts with placeholders, and the headers that are made of them.

use http::{HeaderName, HeaderValue};

use super::auth;
use super::client_auth;
use super::directive::{Directive, Scope};
use super::lookup::Variables;
use super::route::Pattern;
use super::toml::{Entries, Value};
use super::units;
use super::variables::{self, Piece, constant};
use crate::config::FRAMING;
use crate::policy::{PathPattern, PathRegex, Template, is_forwarding_header};

/// The gateway's spelling of a text. Groups come from `pattern`.
pub(super) fn template(pieces: &[Piece], pattern: &Pattern) -> Result<String, String> {
    let has_group = |name: &str| match pattern {
        Pattern::Regex(text) => {
            PathRegex::new(text).is_ok_and(|r| PathPattern::Regex(r).has_param(name))
        }
        _ => false,
    };
    let spell = |piece: &Piece| match piece {
        Piece::Text(text) if Template::parse(text).is_ok_and(|t| t.sample() == *text) => {
            Ok(text.clone())
        }
        Piece::Text(_) => Err("the gateway would take its braces for a placeholder".to_owned()),
        Piece::Variable(name) => Ok(match &**name {
            "remote_addr" | "proxy_protocol_addr" => "{client_ip}".into(),
            "scheme" | "host" | "request_id" => format!("{{{name}}}"),
            "http_host" => "{host}".into(),
            "uri" | "document_uri" => "{path}".into(),
            "request_uri" => "{uri}".into(),
            "request_method" => "{method}".into(),
            "proxy_add_x_forwarded_for" => "{forwarded_for}".into(),
            "server_port" => "{port}".into(),
            "ssl_protocol" => "{tls_version}".into(),
            "ssl_server_name" => "{tls_server_name}".into(),
            _ if let Some(field) = client_auth::field(name) => format!("{{client_cert:{field}}}"),
            _ if has_group(name) => format!("{{param:{name}}}"),
            _ if let Some(sent) = variables::sent_part(name) => format!("{{{sent}}}"),
            _ => return Err(format!("the gateway has no placeholder for `${name}`")),
        }),
    };
    pieces.iter().map(spell).collect()
}

/// `text` as a template, with its constants filled in.
pub(super) fn resolve(
    directive: &Directive,
    text: &str,
    scope: &Scope,
    pattern: &Pattern,
) -> Result<String, String> {
    let text = text.replace("$uri$is_args$args", "$request_uri");
    let pieces = Variables::in_scope(scope).fixed(&text)?;
    if pieces.contains(&Piece::Variable("http_host".into())) {
        directive.warn("`$http_host` becomes `{host}`, which has no port");
    }
    template(&pieces, pattern)
}

pub(super) fn as_line(text: String) -> Result<String, String> {
    HeaderValue::from_str(&text).map(|_| text).map_err(|_| "it is not one line of text".into())
}

fn is_editable(directive: &Directive) -> bool {
    let name = directive.arg(0).parse::<HeaderName>();
    let is_editable = name.is_ok_and(|name| !FRAMING.contains(&name));
    if !is_editable {
        directive.left_out(&format!("the gateway cannot edit `{}`", directive.arg(0)));
    }
    is_editable
}

/// A table holds a name once, and a list in one line means the same as several lines.
fn append(entries: &mut Entries, directive: &Directive, text: String) {
    let name = directive.arg(0);
    match entries.0.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some(_) if name.eq_ignore_ascii_case("set-cookie") => {
            directive.left_out("the gateway adds only one cookie");
        }
        Some((_, Value::Text(known))) => known.extend([", ", &text]),
        _ => entries.0.push((name.into(), Value::Text(text))),
    }
}

/// The values that `of_request` looks up.
pub(super) fn request_texts<'c>(scope: &Scope<'c>) -> impl Iterator<Item = &'c str> + use<'c> {
    let is_own = |it: &&Directive| ["connection", "upgrade"].contains(&&*it.arg(0).to_lowercase());
    let has_grpc = scope.innermost().iter().any(|it| it.name == "grpc_pass");
    let all = scope.list(&[if has_grpc { "grpc_set_header" } else { "proxy_set_header" }]);
    all.into_iter().filter(move |it| !is_own(it)).map(|it| it.arg(1))
}

/// The same for `of_response`.
pub(super) fn response_texts<'c>(scope: &Scope<'c>) -> impl Iterator<Item = &'c str> + use<'c> {
    let expiry = scope.one("expires").map(|it| it.arg(0));
    scope.list(&["add_header"]).into_iter().map(|it| it.arg(1)).chain(expiry)
}

pub(super) struct RequestHeaders {
    pub(super) edits: Option<Value>,
    /// The upstream is to get the client's own `Host`.
    pub(super) preserves_host: bool,
}

/// `module` is `proxy` or `grpc`, and `authority` the host as its `_pass` directive has it. Only
/// a route that `has_auth` can copy headers from an auth service's answer.
pub(super) fn of_request(
    module: &str,
    authority: &str,
    scope: &Scope,
    pattern: &Pattern,
    has_auth: bool,
) -> RequestHeaders {
    let (mut set, mut removed, mut preserves_host) = (Entries::default(), Vec::new(), false);
    let directives = scope.list(&[&format!("{module}_set_header")]);
    for directive in &directives {
        let (name, text) = (directive.arg(0).to_lowercase(), directive.arg(1));
        let copied = text.strip_prefix('$').and_then(variables::header_name);
        match (&*name, text) {
            ("host", "$http_host" | "$host:$server_port") => preserves_host = true,
            // The gateway does these by itself.
            ("connection" | "upgrade", _)
            | ("x-forwarded-proto", "$scheme")
            | ("x-forwarded-host", "$http_host") => {}
            ("content-length", "") => {}
            _ if has_auth && auth::copied_header(directive, scope).is_some() => {}
            _ if copied.is_some_and(|it| it.eq_ignore_ascii_case(&name))
                && !is_forwarding_header(&name) => {}
            _ if !is_editable(directive) => {}
            _ => {
                let text = text.replace("$proxy_host", authority);
                match resolve(directive, &text, scope, pattern).and_then(as_line) {
                    Ok(text) if text.is_empty() => removed.push(directive.arg(0)),
                    Ok(text) => append(&mut set, directive, text),
                    Err(why) if name == "host" => drop(directive.left_out(&why)),
                    // The upstream trusts it, so a client must not be able to supply it.
                    Err(why) => {
                        directive.left_out(&format!("{why}, so `{}` is removed", directive.arg(0)));
                        removed.push(directive.arg(0));
                    }
                }
            }
        }
    }
    if !directives.iter().any(|directive| directive.arg(0).eq_ignore_ascii_case("host")) {
        set.0.insert(0, ("Host".into(), authority.into()));
    }
    let edits =
        Entries::default().with_some("set", set.if_any()).with_some("remove", Value::list(removed));
    RequestHeaders { edits: edits.if_any().map(Value::from), preserves_host }
}

/// The headers that `expires` replaces.
fn of_expiry(expires: &Directive, scope: &Scope) -> Result<Entries, String> {
    let pieces = Variables::in_scope(scope).fixed(expires.arg(0))?;
    let time = constant(&pieces).ok_or("the request or the response gives its time")?;
    let (date, control) = match time {
        "off" | "" => return Ok(Entries::default()),
        "epoch" => ("Thu, 01 Jan 1970 00:00:01 GMT", "no-cache".into()),
        "max" => ("Thu, 31 Dec 2037 23:55:55 GMT", "max-age=315360000".into()),
        _ => {
            let length = units::milliseconds(time.trim_start_matches(['+', '-']));
            let seconds = length.ok_or("the gateway counts only from the response")? / 1000;
            // The gateway has no placeholder for a date, and caches go by `max-age` anyway.
            match time.starts_with('-') && seconds > 0 {
                true => ("", "no-cache".into()),
                false => ("", format!("max-age={seconds}")),
            }
        }
    };
    Ok(Entries::default().with("Cache-Control", &control).with("Expires", date))
}

/// `response_headers` and `success_headers`.
pub(super) fn of_response(scope: &Scope, pattern: &Pattern) -> [Option<Value>; 2] {
    // An error must not be cached or start a session. Other headers do no harm there.
    const FOR_SUCCESS: [&str; 4] = ["cache-control", "expires", "pragma", "set-cookie"];
    let expiry = scope.one("expires").and_then(|expires| {
        of_expiry(expires, scope).inspect_err(|why| drop(expires.left_out(why))).ok()
    });
    let (mut expiry, mut on_success) = (expiry.unwrap_or_default(), Entries::default());
    let has_no_date = expiry.0.pop_if(|(_, date)| *date == "".into()).is_some();
    let (mut added, mut media_type) = (Entries::default(), None);
    for directive in scope.list(&["add_header"]).into_iter().filter(|d| is_editable(d)) {
        // The gateway passes an auth service's cookies on by itself.
        let answered = auth::answered_header(directive.arg(1), scope);
        if answered
            .is_some_and(|it| it == "Set-Cookie" && it.eq_ignore_ascii_case(directive.arg(0)))
        {
            continue;
        }
        match resolve(directive, directive.arg(1), scope, pattern).and_then(as_line) {
            Ok(text) if text.is_empty() => {}
            // A response has only one type.
            Ok(text) if directive.arg(0).eq_ignore_ascii_case("content-type") => {
                media_type = Some(text)
            }
            Ok(text)
                if !directive.has("always")
                    && FOR_SUCCESS.contains(&&*directive.arg(0).to_lowercase()) =>
            {
                append(&mut on_success, directive, text)
            }
            Ok(text) => append(&mut added, directive, text),
            Err(why) => drop(directive.left_out(&why)),
        }
    }
    let hidden = [scope.list(&["proxy_hide_header"]), scope.list(&["grpc_hide_header"])].concat();
    let hidden = hidden.into_iter().filter(|d| is_editable(d)).map(|hide| hide.arg(0));
    let edits = Entries::default()
        .with_some("set", media_type.map(|text| Entries::default().with("Content-Type", &text)))
        .with_some("add", added.if_any())
        .with_some("remove", Value::list(hidden));
    let on_success = Entries::default()
        .with_some("set", expiry.if_any())
        .with_some("add", on_success.if_any())
        .with_some("remove", Value::list(has_no_date.then_some("Expires")));
    [edits, on_success].map(|edits| edits.if_any().map(Value::from))
}
