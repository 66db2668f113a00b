//! `[tracing]`, and OpenTelemetry's variables for what it leaves out.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::forms::{Fraction, Named, Number, Text, TextLike};
use super::listeners::{CLIENT_TLS, CertificateFiles, read_certificate};
use super::reader::{Table, Value};
use super::setting::section;
use super::units::parse_fraction;
use super::{Endpoint, FRAMING, Located, Upstream};

section!(TRACING + CLIENT_TLS {
    endpoint: TextLike(&["http://127.0.0.1:4318"]) = "http://localhost:4318" => "The collector, which must take OTLP over HTTP. A URL with no path gets `/v1/traces`.";
    sample: Fraction = 0.01 => "The share of requests that get a span, where the caller has not decided.";
    max_caller_spans: Number<u32>(0, 1_000_000) = 100 => "The most spans a second that callers get by asking for them. Beyond that, `sample` decides.";
    service_name: Text = "sluicegate" => "The `service.name` of the spans.";
    headers: Named(&Text) => "Headers for the collector, such as its API key.";
});

const TRACES_PATH: &str = "/v1/traces";
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const URL_HELP: &str = "write a URL such as `http://127.0.0.1:4318`";

#[derive(Clone)]
pub(crate) struct Tracing {
    pub(crate) collector: Upstream,
    /// The path and query.
    pub(crate) target: String,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) timeout: Duration,
    pub(crate) sample: f64,
    /// None if the caller's decision counts for nothing.
    pub(crate) max_caller_spans: Option<u32>,
    /// What the spans say of the gateway.
    pub(crate) resource: Vec<(String, String)>,
}

/// One of OpenTelemetry's variables. No message shows its value, which may be a secret.
struct Variable {
    name: String,
    text: String,
}

impl Variable {
    fn get(name: &str) -> Option<Self> {
        let name = format!("OTEL_{name}");
        let text = std::env::var(&name).ok()?.trim().to_owned();
        (!text.is_empty()).then_some(Self { name, text })
    }

    /// The one for traces goes before the one for all signals.
    fn of_exporter(name: &str) -> Option<Self> {
        Self::get(&format!("EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| Self::get(&format!("EXPORTER_OTLP_{name}")))
    }

    fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    fn parsed<T>(
        &self,
        table: &Table,
        help: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        parse(&self.text).or_else(|| {
            // Only a warning, as a platform may set it for all its programs.
            let cause = format!("the value of the variable {} cannot be used", self.name);
            table.report().warn(table.place, cause, help);
            None
        })
    }
}

/// None if a variable switches it off, or if there is no collector to send to.
pub(super) fn read(table: &Table) -> Option<Tracing> {
    let exporters = Variable::get("TRACES_EXPORTER");
    if Variable::get("SDK_DISABLED").is_some_and(|it| it.is("true"))
        || exporters.as_ref().is_some_and(|it| it.is("none"))
    {
        return None;
    }
    if let Some(exporters) = exporters {
        exporters
            .parsed(table, "spans go only to `otlp`", |text| text.contains("otlp").then_some(()));
    }
    let ((endpoint, target), (sample, max_caller_spans)) = (read_url(table)?, read_sampling(table));
    let mut collector = Upstream::with_defaults("tracing".into(), table.place, endpoint);
    let file = |name| {
        Variable::of_exporter(name).map(|it| Located { value: it.text.into(), place: table.place })
    };
    collector.ca = table.get(&CLIENT_TLS.ca).and_then(Value::path).or_else(|| file("CERTIFICATE"));
    collector.client_certificate = read_certificate(table).or_else(|| {
        let cert = file("CLIENT_CERTIFICATE")?;
        Some(CertificateFiles { key: file("CLIENT_KEY").unwrap_or_else(|| cert.clone()), cert })
    });
    for setting in table.given(&[&CLIENT_TLS.ca, &CLIENT_TLS.cert, &CLIENT_TLS.key]) {
        if !collector.uses_tls() {
            setting
                .mistake(format!("`{}` is for an https `endpoint`", setting.name), "leave it out");
        }
    }
    if let Some(protocol) =
        Variable::of_exporter("PROTOCOL").filter(|_| !table.has(&TRACING.endpoint))
    {
        let help = "set it to `http/protobuf`, or give the collector's HTTP port in `endpoint`";
        protocol.parsed(table, help, |text| text.starts_with("http/").then_some(()));
    }
    let timeout = Variable::of_exporter("TIMEOUT").and_then(|timeout| {
        timeout.parsed(table, "write milliseconds", |text| text.parse().ok().filter(|it| *it > 0))
    });
    let timeout = timeout.map_or(USUAL_TIMEOUT, Duration::from_millis);
    let (headers, resource) = (read_headers(table), read_resource(table));
    Some(Tracing { collector, target, headers, timeout, sample, max_caller_spans, resource })
}

fn read_url(table: &Table) -> Option<(Endpoint, String)> {
    let parse = |text: &str| {
        let url: Uri = text.parse().ok()?;
        let target = url.path_and_query()?.as_str();
        Some((Endpoint::of(&url).ok()?, target.to_owned()))
    };
    match Variable::of_exporter("ENDPOINT").filter(|_| !table.has(&TRACING.endpoint)) {
        Some(whole) if whole.name.contains("TRACES") => whole.parsed(table, URL_HELP, parse),
        Some(base) => base.parsed(table, URL_HELP, |text| {
            parse(&format!("{}{TRACES_PATH}", text.trim_end_matches('/')))
        }),
        None => {
            let read = |url: Value| url.parsed("a collector's URL", URL_HELP, parse);
            let (endpoint, target) = table.value_by(&TRACING.endpoint, read);
            Some((endpoint, if target == "/" { TRACES_PATH.into() } else { target }))
        }
    }
}

fn read_sampling(table: &Table) -> (f64, Option<u32>) {
    let (sample, of_callers) =
        (table.value(&TRACING.sample), table.value(&TRACING.max_caller_spans));
    let ratio = || {
        let help = "write a number from 0 to 1";
        Variable::get("TRACES_SAMPLER_ARG")
            .map_or(Some(1.0), |it| it.parsed(table, help, parse_fraction))
    };
    let sampler = Variable::get("TRACES_SAMPLER").filter(|_| !table.has(&TRACING.sample));
    let help = "write `always_on`, `always_off` or `traceidratio`, with or without `parentbased_`";
    let named = sampler.and_then(|sampler| {
        sampler.parsed(table, help, |text| {
            let name = text.to_ascii_lowercase();
            let own = name.strip_prefix("parentbased_");
            let sample = match own.unwrap_or(&name) {
                "always_on" => 1.0,
                "always_off" => 0.0,
                "traceidratio" => ratio().unwrap_or(sample),
                _ => return None,
            };
            Some((sample, own.map(|_| of_callers)))
        })
    });
    named.unwrap_or((sample, Some(of_callers)))
}

fn read_headers(table: &Table) -> Vec<(HeaderName, HeaderValue)> {
    let can_be_set = |name: &HeaderName| {
        !FRAMING.contains(name) && !["host", "content-type"].contains(&name.as_str())
    };
    if let Some(listed) = Variable::of_exporter("HEADERS").filter(|_| !table.has(&TRACING.headers))
    {
        let header = |(name, value): (String, String)| {
            Some((name.parse().ok().filter(can_be_set)?, value.parse().ok()?))
        };
        let parse = |text: &str| pairs(text)?.into_iter().map(header).collect();
        return listed.parsed(table, "write `name=value,name=value`", parse).unwrap_or_default();
    }
    let read = |header: Value| {
        let name = Some(header.key_as_header_name()?).filter(can_be_set);
        let both = name.zip(header.text()?.parse().ok());
        both.or_else(|| header.reject("this header cannot be sent", "leave it out"))
    };
    table.named(&TRACING.headers).into_iter().filter_map(read).collect()
}

fn read_resource(table: &Table) -> Vec<(String, String)> {
    let listed = Variable::get("RESOURCE_ATTRIBUTES");
    let listed = listed.and_then(|it| it.parsed(table, "write `name=value,name=value`", pairs));
    let chosen =
        table.read(&TRACING.service_name).or(Variable::get("SERVICE_NAME").map(|it| it.text));
    let usual = [
        ("service.name".into(), TRACING.service_name.default()),
        ("service.version".into(), env!("CARGO_PKG_VERSION").into()),
    ];
    let all = usual.into_iter().chain(listed.into_iter().flatten());
    let all = all.chain(chosen.map(|name| ("service.name".into(), name)));
    indexmap::IndexMap::<_, _>::from_iter(all).into_iter().collect()
}

/// `name=value,name=value`, percent-encoded.
fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let decoded = |part: &str| percent_decode_str(part.trim()).decode_utf8_lossy().into_owned();
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    items
        .map(|item| item.split_once('=').map(|(name, value)| (decoded(name), decoded(value))))
        .collect()
}
