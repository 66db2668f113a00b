//! Who may use the admin listener.

use std::net::IpAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::StatusCode;
use http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;

use super::answer::Problem;
use crate::policy::key_digest;

pub(super) fn check_token(head: &Parts, wanted: &[u8; 32]) -> Result<(), Problem> {
    let line = head.headers.get(AUTHORIZATION).and_then(|line| line.to_str().ok());
    let sent = line.and_then(|line| line.trim().split_once(' '));
    let detail = match sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) => {
            match verify_slices_are_equal(&key_digest(token.trim().as_bytes()), wanted) {
                Ok(()) => return Ok(()),
                Err(_) => "the token is wrong",
            }
        }
        None => "send the token as `Authorization: Bearer TOKEN`",
    };
    let problem = Problem::new(StatusCode::UNAUTHORIZED, detail).in_field("Authorization");
    Err(problem.with_header(WWW_AUTHENTICATE, "Bearer"))
}

/// Without a token, any page in a browser on this machine could send requests: directly, which
/// shows in `Origin`, or under its own name once that points here, which shows in `Host`.
pub(super) fn check_browser(head: &Parts, is_tls: bool) -> Result<(), Problem> {
    let forbid = |field, detail| Err(Problem::new(StatusCode::FORBIDDEN, detail).in_field(field));
    let mut hosts = head.headers.get_all(HOST).iter();
    let host = hosts.next().filter(|_| hosts.next().is_none()).and_then(|host| host.to_str().ok());
    let in_target = head.uri.authority().map(Authority::as_str);
    let Some(host) = host.filter(|host| is_local(host) && in_target.is_none_or(is_local)) else {
        return forbid("Host", "without a token, `Host` must be localhost or a loopback address");
    };
    let own = format!("{}://{host}", if is_tls { "https" } else { "http" });
    let mut origins = head.headers.get_all(ORIGIN).iter();
    if origins.any(|origin| !origin.as_bytes().eq_ignore_ascii_case(own.as_bytes())) {
        return forbid("Origin", "without a token, no other site's page may call this listener");
    }
    Ok(())
}

fn is_local(authority: &str) -> bool {
    authority.parse().is_ok_and(|parsed: Authority| {
        let name = parsed.host().trim_matches(['[', ']']);
        let is_loopback = name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
        !authority.contains('@') && (is_loopback || name.eq_ignore_ascii_case("localhost"))
    })
}
