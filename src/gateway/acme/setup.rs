//! `[acme]`, made ready: first as `check` does, then with the storage opened.

use std::io;
use std::sync::Arc;

use super::record::{AccountRecord, Record};
use super::storage::Storage;
use crate::config::{Acme, Report};
use crate::gateway::store::default_folder;
use crate::gateway::tls::Connector;

#[derive(Clone)]
pub(crate) struct Setup {
    pub(super) settings: Acme,
    pub(super) connector: Arc<Connector>,
}

/// With what was stored when the file was loaded.
pub(crate) struct Prepared {
    pub(super) setup: Setup,
    pub(super) storage: Storage,
    /// One for each name.
    pub(super) records: Vec<Record>,
    pub(super) account: Option<AccountRecord>,
}

impl Setup {
    /// Reads `ca`, and touches nothing.
    pub(crate) fn new(settings: &Acme, report: &Report) -> Option<Self> {
        let connector = Connector::new(&settings.server, report)?.into();
        Some(Self { settings: settings.clone(), connector })
    }

    /// A gateway that cannot store would order again at each start, until the CA refuses. But a
    /// full disk must not keep it from serving the certificates that it has.
    pub(crate) fn open_storage(self, report: &Report) -> Option<Prepared> {
        let Acme { storage: named, place, .. } = &self.settings;
        let place = named.as_ref().map_or(*place, |named| named.place);
        let root = named.as_ref().map(|named| named.value.clone());
        let root = root.or_else(|| Some(default_folder()?.join("certificates")));
        let help = "set `storage` under `[acme]` to a folder that the gateway can read and write";
        let Some(root) = root else {
            report.mistake(place, "cannot keep certificates without a home folder", help);
            return None;
        };
        let cause = |error| format!("cannot keep certificates in {}: {error}", root.display());
        let opened = Storage::open(&root, &self.settings).and_then(|storage| self.read(storage));
        let prepared = opened.map_err(|error| report.mistake(place, cause(error), help)).ok()?;
        if let Err(error) = prepared.storage.probe() {
            if prepared.records.iter().all(|record| record.certificate.is_none()) {
                report.mistake(place, cause(error), help);
                return None;
            }
            report.warn(place, cause(error), help);
        }
        Some(prepared)
    }

    fn read(self, storage: Storage) -> io::Result<Prepared> {
        let read = |name: &String| Ok(storage.record(name)?.unwrap_or_else(|| Record::new(name)));
        let records = self.settings.names.iter().map(read).collect::<io::Result<_>>()?;
        Ok(Prepared { account: storage.account()?, records, setup: self, storage })
    }
}
