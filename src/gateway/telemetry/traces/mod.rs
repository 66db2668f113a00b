//! OpenTelemetry traces: a span for each sampled request, and W3C context for the upstream.

mod export;
mod sampler;
mod span;
mod traceparent;

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::config::{self, Report};
use crate::gateway::clock;
use crate::limit::Nanos;
use crate::policy::{Attribute, Policy, Scope, Target};
use export::Exporter;
use sampler::Sampler;
use traceparent::{TRACEPARENT, TRACESTATE, TraceParent};

pub(crate) use span::Ending;

pub(crate) struct Tracer {
    sampler: Sampler,
    /// Some limit counts by a part of the path. That may be a key, whichever route it is sent to.
    hides_paths: bool,
    pub(crate) exporter: Arc<Exporter>,
}

/// The gateway's place in one request's trace.
#[derive(Clone)]
pub(crate) struct Trace {
    /// The `traceparent` for the upstream.
    header: [u8; TraceParent::LENGTH],
    has_parent: bool,
    sampled: Option<Box<Sampled>>,
}

#[derive(Clone)]
struct Sampled {
    own: TraceParent,
    parent: Option<TraceParent>,
    began: Nanos,
}

impl Tracer {
    pub(crate) fn new(settings: config::Tracing, policy: &Policy, report: &Report) -> Self {
        let sampler = Sampler::new(settings.sample, settings.max_caller_spans);
        let mut parts = policy.limits.iter().flat_map(|limit| &limit.key.parts);
        let hides_paths = parts.any(|part| matches!(part, Attribute::Param(_)));
        Self { sampler, hides_paths, exporter: Arc::new(Exporter::new(settings, report)) }
    }

    /// Takes over the spans that wait, and the counts.
    pub(crate) fn inherit(&mut self, old: &Self) {
        if let Some(exporter) = Arc::get_mut(&mut self.exporter) {
            exporter.queue = old.exporter.queue.clone();
        }
    }

    /// None if the caller's context goes on as it is.
    pub(crate) fn begin(&self, headers: &HeaderMap) -> Option<Trace> {
        let parent = TraceParent::of(headers);
        let is_sampled = self.sampler.decide(parent.map(TraceParent::is_sampled), clock::now);
        let own = match parent {
            None => TraceParent::root(),
            Some(parent) if is_sampled => parent.child(),
            // Or a caller could still make the services behind the gateway sample every request.
            Some(parent) if parent.is_sampled() => parent,
            Some(_) => return None,
        };
        let own = own.sampled(is_sampled);
        let sampled = is_sampled.then(|| Box::new(Sampled { own, parent, began: clock::now() }));
        Some(Trace { header: own.header(), has_parent: parent.is_some(), sampled })
    }

    pub(crate) fn end(&self, trace: &Trace, scope: Scope, target: Option<&Target>, ending: Ending) {
        if let Some(Sampled { own, parent, began }) = trace.sampled.as_deref() {
            self.exporter.queue.push(|| {
                span::of((*own, *parent), *began, scope, target, ending, self.hides_paths)
            });
        }
    }
}

impl Trace {
    pub(crate) fn is_sampled(&self) -> bool {
        self.sampled.is_some()
    }

    /// In hex.
    pub(crate) fn id(&self) -> &[u8] {
        &self.header[TraceParent::TRACE_ID]
    }

    /// Puts it in a request's fields. A `tracestate` belongs to the trace that it came with.
    pub(crate) fn pass_on<'a>(&'a self, fields: &mut Vec<(&'a HeaderName, Cow<'a, [u8]>)>) {
        fields
            .retain(|(name, _)| **name != TRACEPARENT && (self.has_parent || **name != TRACESTATE));
        fields.push((&TRACEPARENT, self.header[..].into()));
    }
}
