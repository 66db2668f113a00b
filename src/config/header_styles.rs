//! `[rate_limit_headers]`.

use super::forms::{Choice, List};
use super::reader::{Read, Table};
use super::setting::section;

section!(HEADERS {
    styles: List(&IS_IETF) = ["x-ratelimit"] => "The headers to send. `\"ietf-11\"` adds that draft's fields. `[]` sends only `Retry-After`.";
    reset: Choice<bool>(&[("epoch", false), ("seconds", true)]) = "epoch" => "`epoch` makes `X-RateLimit-Reset` a Unix time, and `seconds` makes it count from now.";
});
const IS_IETF: Choice<bool> = Choice(&[("x-ratelimit", false), ("ietf-11", true)]);

#[derive(Clone, Copy)]
pub(crate) struct HeaderStyles {
    pub(crate) x_ratelimit: bool,
    pub(crate) ietf: bool,
    /// `X-RateLimit-Reset` is a number of seconds from now, not a Unix time.
    pub(crate) relative_reset: bool,
}

pub(super) fn read(table: &Table) -> HeaderStyles {
    let is_ietf = table.value_by(&HEADERS.styles, |list| Some(list.each(|it| IS_IETF.read(it))));
    let (x_ratelimit, ietf) = (is_ietf.contains(&false), is_ietf.contains(&true));
    HeaderStyles { x_ratelimit, ietf, relative_reset: table.value(&HEADERS.reset) }
}
