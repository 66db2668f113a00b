//! Opens the usage ledger.

use std::sync::Arc;

use tracing::info;

use crate::config::{Config, Report};
use crate::gateway::store::usage::{Ledger, Role};

/// A configuration that is not going to be used leaves no file behind.
pub(super) fn open(config: &Config, report: &Report) -> Option<Arc<Ledger>> {
    let file = config.usage_file.as_ref().filter(|_| !report.has_mistakes())?;
    let path = file.value.display();
    match Ledger::open(&file.value, Role::Gateway) {
        Ok(ledger) => {
            info!("keeping usage in {path}, as gateway {}", ledger.id);
            Some(Arc::new(ledger))
        }
        Err(error) => {
            let help = "name a file of the ledger's own, in a folder that the gateway can write to";
            report.mistake(file.place, format!("cannot keep usage in {path}: {error}"), help);
            None
        }
    }
}
