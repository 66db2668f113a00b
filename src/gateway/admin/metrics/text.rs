//! Prometheus's text format.

use std::fmt::{Display, Write};

use crate::gateway::counters::Histogram;
use crate::limit::SECOND;

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Page(pub(super) String);

/// One metric, whose samples follow.
pub(super) struct Family<'a> {
    out: &'a mut String,
    name: &'static str,
}

impl Page {
    pub(super) fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    pub(super) fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "histogram", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}").ok();
        Family { out: &mut self.0, name }
    }
}

impl Family<'_> {
    pub(super) fn only(mut self, value: impl Display) {
        self.sample(&[], value);
    }

    /// One sample for each value of one label.
    pub(super) fn by<'v>(
        mut self,
        label: &str,
        all: impl IntoIterator<Item = (&'v str, impl Display)>,
    ) {
        all.into_iter().for_each(|(name, value)| self.sample(&[(label, name)], value));
    }

    pub(super) fn sample(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub(super) fn buckets(&mut self, labels: Labels, histogram: &Histogram) {
        let bounds = Histogram::BOUNDS.iter().map(|at| (*at as f64 / SECOND as f64).to_string());
        let mut so_far = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(histogram.counts) {
            so_far += count;
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), so_far);
        }
        self.line("_sum", labels, histogram.seconds);
        self.line("_count", labels, so_far);
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: impl Display) {
        let out = &mut *self.out;
        out.extend([self.name, suffix]);
        for (position, (name, text)) in labels.iter().enumerate() {
            out.extend([if position == 0 { "{" } else { "," }, name, "=\""]);
            for character in text.chars() {
                match character {
                    '"' | '\\' => out.extend(['\\', character]),
                    '\n' => out.push_str("\\n"),
                    _ => out.push(character),
                }
            }
            out.push('"');
        }
        writeln!(out, "{} {value}", if labels.is_empty() { "" } else { "}" }).ok();
    }
}
