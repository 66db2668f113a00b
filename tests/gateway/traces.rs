//! `[tracing]`, against a receiver that decodes with the official protocol definitions.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span, status};
use prost::Message;

use crate::proxy::kit::{Port, Script, Steps};
use crate::support::*;

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const CALLER: &str = "00000000000000a1";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-{CALLER}-{flags}")
}

fn config(api: &Api, collector: &str, settings: &str) -> String {
    format!(
        "admin.address = '127.0.0.1:0'
         tracing = {{ endpoint = '{collector}', {settings} }}
         log.access = 'stdout'
         route_defaults.upstream = '{}'
         limits.once = {{ rate = '1/h', key = 'header:X-Key' }}
         limits.paced = {{ rate = '2/s', burst = 1, queue = 5 }}
         routes = [
             {{ name = 'users', path = '/users/{{id}}', limits = ['once'] }},
             {{ path = '/paced', limits = ['paced'] }},
             {{ path = '/outside', request_headers.remove = ['traceparent'] }},
             {{ path = '/open' }},
         ]",
        api.url
    )
}

fn batches(collector: &Api) -> Vec<ResourceSpans> {
    let decode = |seen: Seen| {
        assert_eq!(seen.headers["content-type"], "application/x-protobuf");
        ExportTraceServiceRequest::decode(seen.body).unwrap().resource_spans
    };
    collector.seen().into_iter().flat_map(decode).collect()
}

fn spans(collector: &Api) -> Vec<Span> {
    batches(collector).into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
}

fn texts(attributes: &[KeyValue]) -> BTreeMap<&str, String> {
    let text = |attribute: &KeyValue| match attribute.value.clone().unwrap().value.unwrap() {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        Value::DoubleValue(number) => number.to_string(),
        other => panic!("{other:?}"),
    };
    attributes.iter().map(|attribute| (&*attribute.key, text(attribute))).collect()
}

fn passed_on(api: &Api) -> String {
    api.last().headers["traceparent"].to_str().unwrap().into()
}

#[tokio::test]
async fn a_span_joins_the_callers_trace_and_is_the_upstreams_parent() {
    let (api, collector) = (Api::start().await, Api::start().await);
    let gateway = Gateway::start(&config(&api, &collector.url, "sample = 0")).await;
    let call = gateway.get("/users/7").header("traceparent", traceparent("01"));
    call.header("tracestate", "a=1")
        .header("User-Agent", "tester")
        .header("Host", "shop.test:8443")
        .await;
    collector.wait_for(1).await;
    let [span] = &spans(&collector)[..] else { panic!("not one span") };
    assert_eq!((&*collector.last().method, &*collector.last().target), ("POST", "/v1/traces"));
    assert_eq!([hex::encode(&span.trace_id), hex::encode(&span.parent_span_id)], [TRACE, CALLER]);
    assert_eq!(passed_on(&api), format!("00-{TRACE}-{}-01", hex::encode(&span.span_id)));
    assert_ne!(span.span_id, span.parent_span_id);
    assert_eq!((&*span.trace_state, api.last().headers["tracestate"] == "a=1"), ("a=1", true));
    assert_eq!(
        (&*span.name, span.kind(), &span.status),
        ("GET /users/{id}", SpanKind::Server, &None)
    );
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    assert!((now - 60_000_000_000..span.end_time_unix_nano).contains(&span.start_time_unix_nano));
    let expected = [
        ("client.address", "127.0.0.1"),
        ("http.request.method", "GET"),
        ("http.response.status_code", "200"),
        ("http.route", "/users/{id}"),
        ("network.peer.address", "127.0.0.1"),
        ("network.protocol.version", "1.1"),
        ("server.address", "shop.test"),
        ("server.port", "8443"),
        ("sluicegate.decision", "allowed"),
        ("sluicegate.route", "users"),
        ("sluicegate.wait_seconds", "0"),
        ("url.path", "/users/7"),
        ("url.scheme", "http"),
        ("user_agent.original", "tester"),
    ];
    assert_eq!(texts(&span.attributes), expected.map(|(key, it)| (key, it.to_owned())).into());
}

#[tokio::test]
async fn spans_tell_of_refusals_waits_and_errors_and_hold_no_secret() {
    let (api, collector) = (Api::start().await, Api::start().await);
    let mut gateway = Gateway::start(&config(&api, &collector.url, "sample = 1")).await;
    let call = gateway.get("/users/7;session=SECRET?key=SECRET").header("X-Key", "SECRET");
    let call = call.header("Authorization", "Bearer SECRET").header("Cookie", "id=SECRET");
    assert_eq!(call.statuses(2).await, [200, 429]);
    gateway.get("/open").header("X-Status", 500).await;
    Call::new(gateway.address, "PURGE", "/none").await;
    assert_eq!(gateway.get("/paced").passes_at_once(5).await, 5);
    gateway.stop().await;

    let spans = spans(&collector);
    assert!(spans.len() == 9 && !format!("{spans:?}").contains("SECRET"), "{spans:?}");
    let with = |key: &str, value: &str| {
        let has = |span: &&Span| texts(&span.attributes).get(key).is_some_and(|it| it == value);
        spans.iter().find(has).unwrap_or_else(|| panic!("no {key} = {value}"))
    };
    let refused = with("sluicegate.limit", "once");
    assert_eq!(
        (&*texts(&refused.attributes)["sluicegate.decision"], &refused.status),
        ("limited", &None)
    );
    assert!(
        gateway.log().contains(&format!("\"trace_id\":\"{}\"", hex::encode(&refused.trace_id)))
    );
    assert_eq!(
        with("error.type", "500").status.as_ref().unwrap().code(),
        status::StatusCode::Error
    );
    assert_eq!(with("http.request.method_original", "PURGE").name, "HTTP");
    let waited =
        |span: &Span| texts(&span.attributes)["sluicegate.wait_seconds"].parse::<f64>().unwrap();
    assert!(spans.iter().any(|span| (0.1..30.0).contains(&waited(span))));
}

#[tokio::test]
async fn a_key_in_the_path_reaches_no_span_whatever_its_route() {
    let (api, collector) = (Api::start().await, Api::start().await);
    let text = config(&api, &collector.url, "sample = 1").replace("header:X-Key", "param:id");
    let mut gateway = Gateway::start(&text).await;
    for path in ["/users/SECRET", "/open/SECRET", "/user/SECRET"] {
        gateway.get(path).await;
    }
    gateway.stop().await;
    let spans = spans(&collector);
    assert!(spans.len() == 3 && !format!("{spans:?}").contains("SECRET"), "{spans:?}");
}

#[tokio::test]
async fn an_auth_service_gets_the_same_context_as_the_upstream() {
    let (api, collector, service) = (Api::start().await, Api::start().await, Api::start().await);
    let text = config(&api, &collector.url, "sample = 0, max_caller_spans = 0");
    let auth = format!("auth.app.url = '{}'\nroute_defaults.auth = 'app'", service.url);
    let gateway = Gateway::start(&format!("{auth}\n{text}")).await;
    gateway.get("/open").header("traceparent", traceparent("01")).await;
    assert_eq!([passed_on(&service), passed_on(&api)], ["00"; 2].map(traceparent));
}

#[tokio::test]
async fn the_upstream_learns_each_decision_and_callers_cannot_force_it() {
    let (api, collector) = (Api::start().await, Api::start().await);
    let settings = "sample = 0, max_caller_spans = 0";
    let mut gateway = Gateway::start(&config(&api, &collector.url, settings)).await;
    for flags in ["00", "01"] {
        gateway.get("/open").header("traceparent", traceparent(flags)).await;
        assert_eq!(passed_on(&api), traceparent("00"));
    }
    let twice = gateway.get("/open").header("traceparent", traceparent("01"));
    twice.header("traceparent", traceparent("01")).header("tracestate", "a=1").await;
    let (fresh, headers) = (passed_on(&api), api.last().headers);
    assert!(fresh.len() == 55 && fresh.ends_with("-00") && !fresh.contains(TRACE), "{fresh}");
    assert!(
        headers.get_all("traceparent").iter().count() == 1 && !headers.contains_key("tracestate")
    );
    gateway.get("/outside").await;
    assert!(!api.last().headers.contains_key("traceparent"));
    gateway.stop().await;
    assert_eq!(collector.count(), 0);
}

#[tokio::test]
async fn spans_wait_through_an_outage_and_a_reload() {
    let (api, collector, port) = (Api::start().await, Api::start().await, Port::new());
    let text = config(&api, &port.url, "sample = 1");
    let gateway = Gateway::start(&text).await;
    assert_eq!(gateway.get("/open").statuses(3).await, [200; 3]);
    gateway.wait_for_log("the collector takes no spans: cannot connect").await;
    assert!(gateway.reload(&text).await);
    let _serving = port.serve(&collector, None);
    eventually("all arrive", async || gateway.metrics().await.count("spans_exported_total") == 3)
        .await;
    assert_eq!(spans(&collector).len(), 3);
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_no_request_and_no_stop() {
    let (api, collector) = (Api::start().await, Script::start().await);
    let mut gateway = Gateway::start(&config(&api, &collector.url, "sample = 1")).await;
    let (mut wire, request) = (Wire::connect(gateway.address).await, gateway.get("/open").text());
    wire.send(&request).await;
    let mut hung = collector.accept().await;
    hung.request_head().await;
    for _ in 0..4200 {
        assert_eq!(wire.answer().await.status, 200);
        wire.send(&request).await;
    }
    let dropped = async || gateway.metrics().await.count("spans_dropped_total") == 104;
    eventually("the spans beyond the queue are dropped", dropped).await;
    gateway.stop().await;
}

#[tokio::test]
async fn a_batch_that_is_rejected_is_counted_and_not_sent_again() {
    let (api, collector) = (Api::start().await, Api::start().await);
    let settings = "sample = 1, headers = { X-Status = '401', X-Key = 'SECRET' }";
    let mut gateway = Gateway::start(&config(&api, &collector.url, settings)).await;
    gateway.get("/open").await;
    gateway.wait_for_log("it answers 401").await;
    assert_eq!(gateway.metrics().await.count("spans_dropped_total"), 1);
    gateway.stop().await;
    assert!(collector.count() == 1 && !gateway.log().contains("SECRET"));
}

#[tokio::test]
async fn the_usual_variables_stand_in_for_the_settings() {
    let (api, collector) = (Api::start().await, Api::start().await);
    let folder = Folder::with_config(&format!("[tracing]\n[[routes]]\nupstream = '{}'", api.url));
    let command = |verb: &str, more: &[(&str, &str)]| {
        let mut command = folder.command(&[verb]);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/otlp/", collector.url));
        command.env("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=a%20b, x-team=7");
        command.env("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,region=north");
        command.env("OTEL_SERVICE_NAME", "edge").env("OTEL_TRACES_SAMPLER", "always_on");
        command.envs(more.iter().copied());
        command
    };
    let mut gateway = Gateway::spawn(&folder, command("run", &[])).await;
    gateway.get("/").header("traceparent", traceparent("00")).await;
    gateway.stop().await;
    let (seen, resource) = (collector.last(), batches(&collector).remove(0).resource.unwrap());
    assert_eq!((&*seen.target, seen.headers["x-key"] == "a b"), ("/otlp/v1/traces", true));
    let resource = texts(&resource.attributes);
    assert_eq!([&resource["service.name"], &resource["region"]], ["edge", "north"]);

    let gateway = Gateway::spawn(&folder, command("run", &[("OTEL_SDK_DISABLED", "TRUE")])).await;
    gateway.get("/").await;
    assert!(!api.last().headers.contains_key("traceparent"));

    for wrong in
        [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "SECRET")]
    {
        let said = String::from_utf8(command("check", &[wrong]).output().unwrap().stderr).unwrap();
        assert!(said.contains(wrong.0) && !said.contains("SECRET"), "{said}");
    }
}
