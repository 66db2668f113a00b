//! `[rate_limit_headers]`.

use super::reader::{Table, Value};

#[derive(Clone, Copy)]
pub(crate) struct HeaderStyles {
    pub(crate) x_ratelimit: bool,
    pub(crate) ietf: bool,
    /// `X-RateLimit-Reset` is a number of seconds from now, not a Unix time.
    pub(crate) relative_reset: bool,
}

pub(super) fn read(root: &Table) -> HeaderStyles {
    let mut styles = HeaderStyles { x_ratelimit: true, ietf: false, relative_reset: false };
    let Some(table) = root.get("rate_limit_headers").and_then(Value::table) else { return styles };
    if table.get("styles").is_some() {
        let is_ietf = table
            .list("styles", |style| style.choice(&[("x-ratelimit", false), ("ietf-11", true)]));
        (styles.x_ratelimit, styles.ietf) = (is_ietf.contains(&false), is_ietf.contains(&true));
    }
    let reset = table.get("reset").and_then(|r| r.choice(&[("epoch", false), ("seconds", true)]));
    HeaderStyles { relative_reset: reset.unwrap_or(false), ..styles }
}
