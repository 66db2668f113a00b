//! What `scripts/fuzz` runs. A target takes any bytes, and panics if a promise is broken.
//!
//! The targets that need a module's private parts are in that module.

#![allow(clippy::unwrap_used, clippy::panic, reason = "test code, which fails by panicking")]

mod bodies;
mod files;
mod requests;

use crate::config::{Config, Origin, Report};
use crate::gateway::server;
use crate::gateway::store;
use crate::gateway::tls;
use crate::gateway::upstream;
use crate::limit::{Nanos, SECOND};

type Target = fn(&[u8]);

/// Each has a folder in `tests/fuzz/seeds` and a dictionary in `tests/fuzz/words`.
const TARGETS: [(&str, Target); 14] = [
    ("config", files::config),
    ("forwarding", requests::forwarding),
    ("frames", server::fuzz_frames),
    ("hello", tls::fuzz_hello),
    ("host", requests::host),
    ("keys", requests::keys),
    ("log", files::log),
    ("metering", bodies::metering),
    ("nginx", files::nginx),
    ("path", requests::path),
    ("preface", server::fuzz_preface),
    ("response", upstream::fuzz_response),
    ("state", store::fuzz_state),
    ("units", files::units),
];

/// 2026-01-01T00:00:00Z.
pub(crate) const NOW: Nanos = 1_767_225_600 * SECOND;

#[cfg_attr(not(fuzzing), expect(unreachable_pub))]
pub fn fuzz_target(name: &str) -> Option<Target> {
    TARGETS.into_iter().find(|(known, _)| *known == name).map(|(_, target)| target)
}

/// The configuration if it has no mistake, or else the report of them.
fn check(text: &str, named: &str) -> Result<Config, String> {
    let report = Report::with_every_file(named);
    let config = Origin::Text { name: "the input", text: text.into() }.load(&report);
    let rendered = report.render(false);
    assert!(config.is_some() || report.has_mistakes());
    config.filter(|_| !report.has_mistakes()).ok_or(rendered)
}

/// A configuration that must have no mistake.
pub(crate) fn load(text: &str) -> Config {
    check(text, "").unwrap_or_else(|report| panic!("{report}{text}"))
}

/// Where to cut an input into reads. It follows from the input, so that a finding can be repeated.
pub(crate) fn steps(input: &[u8]) -> [usize; 2] {
    let sum: usize = input.iter().map(|byte| usize::from(*byte)).sum();
    [1 + input.len() / 256, 2 + sum % input.len().max(1)]
}

#[test]
fn every_target_keeps_its_promises_on_its_seeds() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz");
    let entries = |path| std::fs::read_dir(folder.join(path)).unwrap().map(Result::unwrap);
    assert_eq!(entries("seeds".into()).count(), TARGETS.len());
    for (name, _) in TARGETS {
        assert!(folder.join(format!("words/{name}.dict")).is_file(), "{name}");
        for seed in entries(format!("seeds/{name}")) {
            println!("{}", seed.path().display());
            fuzz_target(name).unwrap()(&std::fs::read(seed.path()).unwrap());
        }
    }
}
