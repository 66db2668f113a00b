//! The main log. It starts before the file is read, so its level and format can be changed.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::{Format, Json, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::config;

static LEVEL: RwLock<Level> = RwLock::new(Level::INFO);
static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(crate) fn start(in_colour: bool) {
    let text = Format::default().with_target(false);
    let json = text.clone().json().flatten_event(true).with_span_list(false);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(in_colour);
    // A log that nobody reads any more is no reason to stop serving.
    log.log_internal_errors(false).event_format(Either { text, json }).init();
}

pub(crate) fn follow(settings: &config::Log) {
    *LEVEL.write() = settings.level;
    IS_JSON.store(settings.is_json, Relaxed);
}

struct Either {
    text: Format,
    json: Format<Json>,
}

impl<S, N> FormatEvent<S, N> for Either
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if *event.metadata().level() > *LEVEL.read() {
            Ok(())
        } else if IS_JSON.load(Relaxed) {
            self.json.format_event(context, out, event)
        } else {
            self.text.format_event(context, out, event)
        }
    }
}
