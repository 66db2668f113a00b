//! What a `[[routes]]` entry or `[route_defaults]` says, before the two are combined.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::uses::{self, LimitRef};
use crate::config::edits::{self, Params};
use crate::config::keys::Identities;
use crate::config::limits::LimitEntry;
use crate::config::reader::{Table, Value};
use crate::config::{Located, Upstream, addresses, conditions, cors, upstreams};
use crate::policy::{
    Action, AddressSet, Condition, Cors, HeaderEdits, HostPattern, PathPattern, PathRegex, Rewrite,
};

/// `None` is a setting that was not given. `Some(None)` is one that was given wrongly.
#[derive(Default)]
pub(super) struct Settings {
    pub(super) hosts: Option<Vec<HostPattern>>,
    pub(super) path: Option<Option<PathPattern>>,
    pub(super) methods: Option<Vec<Method>>,
    pub(super) when: Option<Vec<Condition>>,
    pub(super) unless: Option<Vec<Condition>>,
    pub(super) priority: Option<i64>,
    pub(super) action: Option<Option<Action>>,
    pub(super) limits: Vec<LimitRef>,
    pub(super) inherit_limits: Option<bool>,
    pub(super) cost: Option<Located<u32>>,
    pub(super) rewrite: Option<Located<Rewrite>>,
    pub(super) max_body: Option<u64>,
    pub(super) allow_ips: Option<Arc<AddressSet>>,
    pub(super) deny_ips: Option<Arc<AddressSet>>,
    pub(super) cors: Option<Cors>,
    pub(super) request_headers: HeaderEdits,
    pub(super) response_headers: HeaderEdits,
    pub(super) params: Params,
}

impl Settings {
    pub(super) fn read(
        table: &Table,
        limits: &[LimitEntry],
        identities: &Identities,
        upstreams: &mut Vec<Upstream>,
    ) -> Self {
        let mut params = Params::new();
        let address_set = |name| table.get(name).map(|list| Arc::new(addresses::read(list)));
        let action = table.one_of(&["upstream", "respond", "redirect", "usage"]);
        let rewrite = table.one_of(&["replace_prefix", "rewrite"]);
        Self {
            hosts: table.get("hosts").map(|_| table.list("hosts", read_host)),
            path: table.one_of(&["path", "path_exact", "path_regex"]).map(read_path),
            methods: table.get("methods").map(|list| list.some_items(Value::method)),
            when: conditions::read(table, "when", identities),
            unless: conditions::read(table, "unless", identities),
            priority: table.get("priority").and_then(|rank| rank.number(-1_000_000..=1_000_000)),
            action: action.map(|action| read_action(action, upstreams, &mut params)),
            limits: table.list("limits", |entry| uses::read(entry, limits)),
            inherit_limits: table.flag("inherit_limits"),
            cost: table.get("cost").and_then(uses::read_cost),
            rewrite: rewrite.and_then(|to| Some(to.located(edits::read_rewrite(to, &mut params)?))),
            max_body: table.get("max_body").and_then(Value::size),
            allow_ips: address_set("allow_ips"),
            deny_ips: address_set("deny_ips"),
            cors: table.get("cors").and_then(cors::read),
            request_headers: edits::read_header_edits(table.get("request_headers"), &mut params),
            response_headers: edits::read_header_edits(table.get("response_headers"), &mut params),
            params,
        }
    }
}

fn read_host(value: Value) -> Option<HostPattern> {
    let help = "write a name such as `api.example.com` or `*.example.com`, with no scheme";
    value.parsed("a host", help, HostPattern::parse)
}

fn read_path(value: Value) -> Option<PathPattern> {
    if value.name == "path_regex" {
        return conditions::read_regex(value, PathRegex::new).map(PathPattern::Regex);
    }
    let (text, is_prefix) = (value.text()?, value.name == "path");
    match PathPattern::fault_in(&text, is_prefix) {
        Some(help) => value.reject(format!("`{}` cannot be matched as written", value.name), help),
        None if is_prefix => Some(PathPattern::Prefix(text)),
        None => Some(PathPattern::Exact(text)),
    }
}

fn read_action(value: Value, upstreams: &mut Vec<Upstream>, params: &mut Params) -> Option<Action> {
    match value.name {
        "upstream" => upstreams::find_or_add(value, upstreams).map(Action::Forward),
        "respond" => {
            let table = value.table()?;
            let status = table.get("status").and_then(|status| status.status(200..=599));
            let content = edits::read_content(&table, params)?;
            Some(Action::Respond { status: status.unwrap_or(StatusCode::OK), content })
        }
        "redirect" => {
            let table = value.table()?;
            let status = table.get("status").and_then(|status| status.status(300..=308));
            let to = table.require("to", "`to = \"https://{host}{uri}\"`")?;
            let to = to.text().and_then(|_| edits::read_line(to, params))?;
            Some(Action::Redirect { status: status.unwrap_or(StatusCode::PERMANENT_REDIRECT), to })
        }
        _ if value.flag()? => Some(Action::Usage),
        _ => value.reject("`usage` can only be `true`", "leave it out"),
    }
}
