//! Checks the form of the directives that the translation reads, so that it can rely on it.

use super::directive::Directive;
use super::notes::Note;
use super::variables::{Piece, is_built_in, split};

/// Their overlaps are worked out pair by pair.
const MAX_ROUTING_DIRECTIVES: usize = 5_000;
const ANY: usize = usize::MAX;

/// The least and the most arguments, and the directives that take so many.
const ARITIES: [(usize, usize, &str); 9] = [
    (0, 0, "http internal least_conn break"),
    (0, ANY, "server"),
    (1, 1, WITH_ONE_ARGUMENT),
    (1, 2, "location return geo keepalive_timeout"),
    (1, 3, "limit_req"),
    (1, ANY, "listen server_name if limit_except"),
    (2, 2, "map set limit_conn limit_conn_zone proxy_set_header grpc_set_header auth_request_set"),
    (2, 3, "rewrite add_header"),
    (3, 4, "limit_req_zone"),
];
const WITH_ONE_ARGUMENT: &str = "allow deny auth_basic auth_request satisfy include upstream \
    proxy_pass grpc_pass proxy_hide_header grpc_hide_header limit_req_status limit_conn_status \
    limit_rate limit_rate_after proxy_limit_rate \
    limit_req_dry_run limit_conn_dry_run set_real_ip_from real_ip_header real_ip_recursive \
    ssl_certificate ssl_certificate_key ssl_verify_client ssl_verify_depth ssl_client_certificate \
    ssl_crl client_max_body_size \
    proxy_connect_timeout proxy_read_timeout grpc_connect_timeout grpc_read_timeout \
    client_header_timeout client_body_timeout send_timeout";

fn arity(name: &str) -> Option<(usize, usize)> {
    let row = ARITIES.iter().find(|(.., names)| names.split(' ').any(|known| known == name));
    row.map(|(least, most, _)| (*least, *most))
}

pub(super) fn is_known(name: &str) -> bool {
    arity(name).is_some()
}

/// Whether it belongs to `http` and defines a name for other directives.
pub(super) fn is_definition(name: &str) -> bool {
    ["map", "geo", "upstream", "limit_req_zone", "limit_conn_zone"].contains(&name)
}

/// Whether its block holds HTTP directives, as opposed to data or another module's settings.
pub(super) fn holds_directives(name: &str) -> bool {
    ["http", "server", "location", "if", "limit_except", "upstream"].contains(&name)
}

pub(super) fn check(top: &[Directive]) -> Result<(), Note> {
    let all = Directive::all_in(top);
    let routing = ["server", "location", "rewrite", "if"];
    let mut routing = all.iter().filter(|directive| routing.contains(&&*directive.name));
    if let Some(excess) = routing.nth(MAX_ROUTING_DIRECTIVES) {
        let cause = format!("more than {MAX_ROUTING_DIRECTIVES} servers, locations and rewrites");
        return Err(Note::new(&excess.at, cause));
    }
    check_block(top, "")
}

fn check_block(block: &[Directive], parent: &str) -> Result<(), Note> {
    for directive in block {
        if let Some(cause) = fault_in(directive, parent) {
            return Err(Note::new(&directive.at, cause));
        }
        if holds_directives(&directive.name) {
            check_block(directive.children(), &directive.name)?;
        }
    }
    Ok(())
}

fn fault_in(directive: &Directive, parent: &str) -> Option<String> {
    let name = &*directive.name;
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_name || (!is_known(name) && is_known(&name.to_lowercase())) {
        return Some(format!("`{name}` is not a directive"));
    }
    let (least, most) = arity(name)?;
    if let Some(blank) = directive.args.iter().find(|arg| is_quoted_blank(name, arg)) {
        return Some(format!("`{blank}` {UNFILLED}"));
    }
    let is_member = name == "server" && parent == "upstream";
    let takes_block = !is_member && (holds_directives(name) || ["map", "geo"].contains(&name));
    let parents: &[&str] = match name {
        "http" => &[""],
        "server" => &["", "http", "upstream"],
        "location" | "if" => &["", "server", "location"],
        _ if is_definition(name) => &["", "http"],
        _ => &[parent],
    };
    if !(least..=most).contains(&directive.args.len()) {
        Some(format!("`{name}` has the wrong number of arguments; is a `;` missing?"))
    } else if takes_block != directive.block.is_some() {
        Some(format!("`{name}` must be followed by `{}`", if takes_block { '{' } else { ';' }))
    } else if !parents.contains(&parent) {
        Some(format!("`{name}` cannot stand inside `{parent}`; is a `}}` missing?"))
    } else {
        None
    }
}

/// A template's blank where nginx takes no such text, which quotes or a `$` hid from the parser.
fn is_quoted_blank(name: &str, arg: &str) -> bool {
    let takes_no_variable = ["listen", "server", "server_name", "allow", "deny"].contains(&name);
    let takes_any_text = ["return", "set", "if"].contains(&name) || name.ends_with("_header");
    (takes_no_variable && arg.contains("${")) || (!takes_any_text && arg.contains("{{"))
}

/// envsubst's blanks look like variables, but are in capitals and defined nowhere.
pub(super) fn check_templates(top: &[Directive]) -> Result<(), Note> {
    let all = Directive::all_in(top);
    let defined = all.iter().filter_map(|directive| match &*directive.name {
        "map" | "geo" | "split_clients" => directive.args.last(),
        name if name.contains("set") && !name.ends_with("header") => directive.args.first(),
        _ => None,
    });
    let defined: Vec<_> = defined.map(|name| name.trim_start_matches('$').to_lowercase()).collect();
    let is_capture = |name: &str| {
        all.iter().flat_map(|found| &found.args).any(|arg| arg.contains(&format!("<{name}>")))
    };
    for directive in all.iter().filter(|directive| !directive.name.contains("lua")) {
        for word in directive.args.iter().chain([&directive.name]).filter(|w| w.contains('$')) {
            for piece in split(word) {
                let Piece::Variable(name) = piece else { continue };
                let is_blank = name.starts_with(|first: char| first.is_ascii_uppercase())
                    && !name.contains(|sign: char| sign.is_ascii_lowercase())
                    && (word.contains("${") || !is_built_in(&name));
                if (is_blank || name.contains(":-"))
                    && !defined.contains(&name.to_lowercase())
                    && !is_capture(&name)
                {
                    return Err(Note::new(&directive.at, format!("`${{{name}}}` {UNFILLED}")));
                }
            }
        }
    }
    Ok(())
}

pub(super) const UNFILLED: &str = "is an unfilled template; fill it in, then import the result";
