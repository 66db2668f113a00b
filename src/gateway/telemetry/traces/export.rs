//! Sends spans to the collector in batches, as OTLP over HTTP. No request waits for it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Method};
use http_body_util::{BodyExt, Limited};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::span::attribute;
use crate::config::{self, Report};
use crate::gateway::upstream::{Client, Outbound, Upstream};
use crate::http::RequestBody;

const MAX_WAITING: usize = 4096;
const BATCH: usize = 512;
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TIME_AT_STOP: Duration = Duration::from_secs(2);
const LARGEST_ANSWER: usize = 64 * 1024;

pub(crate) struct Exporter {
    settings: config::Tracing,
    collector: Arc<Upstream>,
    pub(crate) queue: Arc<Queue>,
}

/// It outlasts reloads.
#[derive(Default)]
pub(crate) struct Queue {
    spans: Mutex<VecDeque<Span>>,
    has_a_batch: Notify,
    /// Until the collector has answered it.
    batch: tokio::sync::Mutex<Option<Batch>>,
    pub(crate) exported: AtomicU64,
    pub(crate) dropped: AtomicU64,
}

struct Batch {
    body: Bytes,
    spans: u64,
}

enum Fault {
    /// The batch is worth sending again, and not before this time if the collector names one.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl Queue {
    pub(super) fn push(&self, make: impl FnOnce() -> Span) {
        if self.spans.lock().len() >= MAX_WAITING {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        let span = make();
        let mut spans = self.spans.lock();
        spans.push_back(span);
        if spans.len() == BATCH {
            self.has_a_batch.notify_one();
        }
    }

    fn take(&self) -> Vec<Span> {
        let mut spans = self.spans.lock();
        let count = spans.len().min(BATCH);
        spans.drain(..count).collect()
    }
}

impl Exporter {
    pub(super) fn new(settings: config::Tracing, report: &Report) -> Self {
        let collector = Arc::new(Upstream::new(settings.collector.clone(), report));
        Self { settings, collector, queue: Arc::default() }
    }

    pub(crate) fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        self.collector.watch(tasks);
        tasks.spawn_local(self.clone().keep_sending());
    }

    /// Sends what is left, as far as that is quick.
    pub(crate) async fn stop(&self) {
        let client = Client::new(self.collector.clone());
        let sending = async { while let Ok(1..) = self.send_next(&client).await {} };
        timeout(TIME_AT_STOP, sending).await.ok();
    }

    async fn keep_sending(self: Arc<Self>) {
        let (client, mut pause, mut complaint) =
            (Client::new(self.collector.clone()), INTERVAL, None);
        loop {
            if self.queue.spans.lock().len() < BATCH {
                timeout(INTERVAL, self.queue.has_a_batch.notified()).await.ok();
            }
            let (cause, asked) = match self.send_next(&client).await {
                Ok(0) => continue,
                Ok(_) => {
                    complaint.take().inspect(|_| info!("the collector takes spans again"));
                    pause = INTERVAL;
                    continue;
                }
                Err(Fault::Passing(cause, asked)) => (cause, asked),
                Err(Fault::Lasting(cause)) => (cause, None),
            };
            if complaint.replace(cause.clone()).is_none_or(|earlier| earlier != cause) {
                warn!("the collector takes no spans: {cause}");
            }
            sleep(asked.unwrap_or_default().clamp(pause, LONGEST_PAUSE)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Returns how many spans it has sent.
    async fn send_next(&self, client: &Client) -> Result<u64, Fault> {
        let mut batch = self.queue.batch.lock().await;
        *batch = batch.take().or_else(|| self.encode(self.queue.take()));
        let Some(Batch { body, spans }) = &*batch else { return Ok(0) };
        let late = |_| Err(Fault::Passing("it did not answer in time".into(), None));
        let answer = timeout(self.settings.timeout, self.post(client, body.clone())).await;
        let (answer, spans) = (answer.unwrap_or_else(late), *spans);
        let rejected = match &answer {
            Err(Fault::Passing(..)) => return answer,
            Err(Fault::Lasting(_)) => spans,
            Ok(rejected) => spans.min(*rejected),
        };
        *batch = None;
        self.queue.dropped.fetch_add(rejected, Relaxed);
        self.queue.exported.fetch_add(spans - rejected, Relaxed);
        answer.map(|_| spans)
    }

    fn encode(&self, spans: Vec<Span>) -> Option<Batch> {
        let count = Some(spans.len() as u64).filter(|count| *count > 0)?;
        let described = self.settings.resource.iter();
        let attributes = described.map(|(key, it)| attribute(key, Value::StringValue(it.clone())));
        let scope = InstrumentationScope { name: "sluicegate".into(), ..Default::default() };
        let resource_spans = vec![ResourceSpans {
            resource: Some(Resource { attributes: attributes.collect(), ..Resource::default() }),
            scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }],
            ..ResourceSpans::default()
        }];
        Some(Batch {
            body: ExportTraceServiceRequest { resource_spans }.encode_to_vec().into(),
            spans: count,
        })
    }

    /// Returns how many of the spans the collector has rejected.
    async fn post(&self, client: &Client, body: Bytes) -> Result<u64, Fault> {
        static MEDIA_TYPE: HeaderName = CONTENT_TYPE;
        let mut request =
            Outbound { method: &Method::POST, ..Outbound::get(&self.settings.target) };
        request.fields.push((&MEDIA_TYPE, b"application/x-protobuf".into()));
        let headers = self.settings.headers.iter();
        request.fields.extend(headers.map(|(name, value)| (name, value.as_bytes().into())));
        let response = client.send(&request, &mut RequestBody::of(body)).await;
        let response = response.map_err(|failure| Fault::Passing(failure.to_string(), None))?;
        let cause = format!("it answers {}", response.status);
        match response.status.as_u16() {
            200..=299 => {}
            429 | 502..=504 => {
                let asked = response.fields.get("retry-after").and_then(|it| it.parse().ok());
                return Err(Fault::Passing(cause, asked.map(Duration::from_secs)));
            }
            _ => return Err(Fault::Lasting(cause)),
        }
        let answer = Limited::new(response.body, LARGEST_ANSWER).collect().await.ok();
        let answer = answer.and_then(|it| ExportTraceServiceResponse::decode(it.to_bytes()).ok());
        Ok(answer.and_then(|it| it.partial_success?.rejected_spans.try_into().ok()).unwrap_or(0))
    }
}
