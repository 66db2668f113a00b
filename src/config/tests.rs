use super::*;
use crate::limit::{Period, Rate};

const LISTENER: &str = "listeners = [{ address = '127.0.0.1:0' }]\n";
const ROUTE: &str = "\n[[routes]]\nupstream = 'http://127.0.0.1:1'\n";

fn findings(text: &str) -> (bool, String) {
    let report = Report::default();
    Origin::Text { name: "gateway.toml", text: format!("{LISTENER}{text}") }.load(&report);
    (report.has_mistakes(), report.render(false))
}

#[track_caller]
fn assert_one_mistake(text: &str, expected: &str) {
    let (_, rendered) = findings(text);
    let is_located = rendered.contains("--> gateway.toml:");
    assert!(rendered.matches("error: ").count() == 1 && is_located, "{text}\n{rendered}");
    assert!(rendered.contains(expected), "{text}\n{rendered}");
}

#[test]
fn peoples_spellings_of_a_rate_mean_the_same() {
    let per = |count, seconds| Ok(Rate { count, period: Period::Seconds(seconds) });
    for text in [
        "100/min",
        "100/minute",
        "100 / min",
        "100/m",
        "100r/m",
        "100/MIN",
        "100 per minute",
        "100/60s",
    ] {
        assert_eq!(parse_rate(text), per(100, 60), "{text}");
    }
    for (text, seconds) in [
        ("5/s", 1),
        ("5/sec", 1),
        ("5/10min", 600),
        ("5/h", 3600),
        ("5/2 hours", 7200),
        ("5/day", 86_400),
        ("5/week", 604_800),
    ] {
        assert_eq!(parse_rate(text), per(5, seconds), "{text}");
    }
    assert_eq!(parse_rate("1_000/Month"), Ok(Rate { count: 1000, period: Period::Month }));
    for text in [
        "",
        "100",
        "0/s",
        "-1/s",
        "0.5/s",
        "1/0s",
        "1/100ms",
        "1/2months",
        "1/year",
        "1/",
        "/s",
        "1/s/s",
        "1/99999days",
    ] {
        assert!(parse_rate(text).is_err(), "{text}");
    }
}

#[test]
fn a_setting_that_makes_no_sense_for_its_limit_is_a_located_mistake() {
    for (limit, expected) in [
        ("", "`rate` is missing"),
        ("rate = 100", "COUNT/PERIOD"),
        ("rate = '1/s'\nalgorithm = 'tokenbucket'", "did you mean `token_bucket`?"),
        ("rate = '1/s'\nalgorithm = 'fixed_window'\nburst = 2", "`burst` is for buckets"),
        ("rate = '1/s'\nmax = 2", "`max` is for `concurrency`"),
        ("algorithm = 'concurrency'", "`max` is missing"),
        ("algorithm = 'concurrency'\nmax = 1\nrate = '1/s'", "has no rate"),
        ("algorithm = 'concurrency'\nmax = 1\ncount_statuses = [401]", "charges nothing"),
        ("rate = '1/month'", "only `fixed_window`"),
        ("rate = '1/s'\nburst = 0", "from 1 to"),
        ("rate = '1/day'\nburst = 4000000000", "100 years"),
        ("rate = '1/s'\nmax_wait = '1s'", "without a `queue`"),
        ("rate = '1/s'\nqueue = 1\nmax_wait = 5", "a number and a unit"),
        ("rate = '1/s'\nkey = 'hedaer:X'", "did you mean `header:NAME`?"),
        ("rate = '1/s'\nkey = []", "`key` is empty"),
        ("rate = '1/s'\nkey = 'consumer'", "add `[consumers]`"),
        ("rate = '1/s'\nkey = 'jwt:sub'", "add a `[jwt]`"),
        ("rate = '1/s'\nkey = 'param:id'", "which `/` lacks"),
        ("rate = '1/s'\nkey = 'global'\nipv6_prefix = 48", "never counts by address"),
        ("rate = '1/s'\nkey = 'route'\nban = { after = 1, duration = '1s' }", "all clients share"),
        ("rate = '1/s'\nban = { after = 1, duration = '2h', max_duration = '1h' }", "shorter"),
        ("rate = '1/s'\nban = { after = 1 }", "`duration` is missing"),
        ("rate = '1/s'\ncount_statuses = '6xx'", "a class"),
        ("rate = '1/s'\nstatus = 200", "from 400 to 599"),
        ("rate = '1/s'\nplans.anonymous = 'free'", "unlimited"),
        ("rate = '1/s'\nunless = {}", "condition is empty"),
        ("rate = '1/s'\nunless = { ips = ['10.0.0.0/33'] }", "not an address"),
        ("rate = '1/s'\nwhen = { path_regex = '(' }", "unclosed group"),
    ] {
        assert_one_mistake(&format!("[limits.a]\n{limit}{ROUTE}limits = ['a']"), expected);
    }
}

#[test]
fn a_mistake_in_a_route_is_located() {
    for (route, expected) in [
        ("path = 'api'", "start it with `/`"),
        ("path = '/a/*/b'", "`*` can only end"),
        ("path = '/a'\npath_exact = '/a'", "cannot go with"),
        ("respond = {}", "cannot go with"),
        ("hosts = ['https://a.example']", "no scheme"),
        ("limits = ['a']\ncost = 6", "never fits"),
        ("limits = [{ name = 'a', burst = 1 }]\ncost = 2", "never fits"),
        ("path_regex = '^/a'\nreplace_prefix = '/b'", "no prefix to replace"),
        ("path_regex = '^/(a)'\nrewrite = '/$2'", "has no parameter `2`"),
        ("request_headers.set.X = '{clientip}'", "did you mean `client_ip`?"),
        ("request_headers.set.Content-Length = '1'", "manages `content-length`"),
        ("response_headers.set.X = \"a\\nb\"", "one line"),
        ("cors = { origins = ['*'], credentials = true }", "no credentials"),
        ("max_body = 'big'", "not a size"),
        ("name = '${SLUICEGATE_UNSET}'", "`SLUICEGATE_UNSET` is not set"),
        ("path_regex = \"\\d\"", "single quotes"),
    ] {
        assert_one_mistake(&format!("limits.a.rate = '5/s'{ROUTE}{route}"), expected);
    }
    assert_one_mistake("[[routes]]\npath = '/'", "what to do");
    assert_one_mistake(
        "upstreams.api.servers = 'http://a'\n[[routes]]\nupstream = 'apj'",
        "did you mean `api`?",
    );
    assert_one_mistake("[[routes]]\nupstream = 'http://a/v1'", "leave out the path");
}

#[test]
fn a_limit_names_only_upstreams_and_routes_that_it_can_apply_to() {
    for (limit, expected) in [
        ("upstreams = ['apj']", "no upstream is named `apj`"),
        ("routes = ['shap']", "did you mean `shop`?"),
        ("routes = ['shop']\nkey = 'param:id'", "counts by `param:id`, which `/` lacks"),
    ] {
        let text = format!("[limits.a]\nrate = '5/s'\n{limit}{ROUTE}name = 'shop'");
        assert_one_mistake(&text, expected);
    }
}

#[test]
fn a_sign_that_only_looks_like_toml_is_named() {
    for (text, expected) in [
        ("[server]\rworkers = 1", "LF or CRLF"),
        ("log.level = “warn”", "straight quotes"),
        ("log.level\u{a0}= 'warn'", "no-break space"),
        ("log.level =\u{a0}'warn'", "no-break space"),
        ("log.level = 'warn'\u{a0}", "no-break space"),
        ("\u{a0}\u{a0}log.level = 'warn'", "no-break space"),
        ("log.level =\u{a0} 'warn'", "no-break space"),
        ("```toml\nlog.level = 'warn'\n```", "Markdown fence"),
        ("log.level = warn", "texts need quotes"),
    ] {
        assert_one_mistake(text, expected);
    }
}

#[test]
fn likely_mistakes_draw_a_warning_and_sound_files_none() {
    let limits = "limits.ip.rate = '9/s'\nlimits.key = { rate = '1/s', key = 'header:K' }\n\
                  route_defaults.upstream = 'http://a'\n";
    for (routes, expected) in [
        ("{ limits = ['ip', 'key'] }, { path = '/a', limits = ['key', 'ip'] }", ""),
        ("{ limits = ['ip', 'key'] }, { path = '/a', inherit_limits = false }", ""),
        ("{ limits = ['ip', 'key'] }, { path = '/a', respond = {} }", ""),
        ("{ limits = ['ip', 'key'] }, { path = '/a', allow_ips = [] }", ""),
        ("{ limits = ['ip'] }", "no route uses the limit `key`"),
        ("{ limits = ['ip'] }, { path = '/a', limits = ['key'] }", "a client can make up"),
        ("{ limits = ['ip', 'key'] }, { respond = {} }", "`/ #2` can never match"),
        (
            "{ path = '/a', limits = ['ip', 'key'] }, { priority = 1, respond = {} }",
            "`/a` can never match",
        ),
        ("{ path_regex = 'a', limits = ['ip', 'key'] }, { path_regex = 'a' }", "can never match"),
        (
            "{ path = '/login', limits = ['ip', 'key'] }, { hosts = ['a.example'] }",
            "takes requests from `/login`",
        ),
        (
            "{ path = '/login', limits = ['ip', 'key'] }, { path_regex = '^/l' }",
            "stricter limit `ip`",
        ),
    ] {
        let (has_mistakes, rendered) = findings(&format!("{limits}routes = [{routes}]"));
        assert!(!has_mistakes && rendered.contains(expected), "{routes}\n{rendered}");
        assert_eq!(rendered.is_empty(), expected.is_empty(), "{routes}\n{rendered}");
    }
}

#[test]
fn a_limit_that_names_its_routes_neither_causes_nor_hides_the_warning_of_a_looser_route() {
    for (scope, own, is_warned) in
        [("'login'", "", false), ("'login', 'site'", "'ip'", true), ("'site'", "'scoped'", false)]
    {
        let (has_mistakes, rendered) = findings(&format!(
            "limits = {{ ip.rate = '9/s', scoped = {{ rate = '1/s', routes = [{scope}] }} }}
             route_defaults.upstream = 'http://a'
             routes = [{{ name = 'login', path = '/login', limits = [{own}] }},
                       {{ name = 'site', hosts = ['a.example'] }}]"
        ));
        assert!(!has_mistakes, "{rendered}");
        assert_eq!(rendered.contains("stricter limit"), is_warned, "{scope}\n{rendered}");
    }
}

#[test]
fn a_weight_for_a_plan_that_nobody_has_draws_a_warning() {
    let with_weight_for = |plan| {
        findings(&format!(
            "consumers.list = {{ name = 'acme', plan = 'pro', keys = 'k' }}\n\
         upstreams.a = {{ servers = 'http://a', plan_weights.{plan} = 2 }}\n\
         routes.upstream = 'a'"
        ))
    };
    assert_eq!(with_weight_for("pro"), (false, String::new()));
    let (has_mistakes, rendered) = with_weight_for("proo");
    assert!(!has_mistakes && rendered.contains("did you mean `pro`?"), "{rendered}");
}

#[test]
fn an_empty_file_of_consumers_draws_a_warning() {
    let (report, text) =
        (Report::with_every_file(""), format!("{LISTENER}consumers.file = 'a'{ROUTE}"));
    Origin::Text { name: "gateway.toml", text }.load(&report);
    assert!(!report.has_mistakes() && report.causes() == ["this file lists no consumers"]);
}

#[test]
fn no_message_quotes_a_secret() {
    for text in [
        "jwt = { secret = 'hunter2', oops = 1 }",
        "[jwt]\nsecert = 'hunter2'",
        "[jwt]\nsecret = 'hunter2",
        "[jwt]\nsecret = hunter2",
        "[jwt]\nsecret 'hunter2'",
        "[jwt]\nsecret = 'hunter2'\nsecret = 'hunter2'",
        "[[consumers.list]]\nname = 'a'\nkeys = ['hunter2', 'sha256:é']",
        "[[routes]]\nrequest_headers = { set = { X-Key = 'hunter2', 'a b' = '' } }",
        "[[routes]]\nupstream = 'http://user:hunter2@a'",
    ] {
        let (has_mistakes, rendered) = findings(text);
        assert!(has_mistakes && !rendered.contains("hunter2"), "{rendered}");
    }
}
