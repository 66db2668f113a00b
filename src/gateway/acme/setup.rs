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

    /// A gateway that cannot store would order again at each start, until the CA refuses.
    pub(crate) fn open_storage(self, report: &Report) -> Option<Prepared> {
        let Acme { storage: named, place, .. } = &self.settings;
        let place = named.as_ref().map_or(*place, |named| named.place);
        let root = named.as_ref().map(|named| named.value.clone());
        let root = root.or_else(|| Some(default_folder()?.join("certificates")));
        let opened = root.ok_or_else(|| "without a home folder".to_owned()).and_then(|root| {
            let storage = Storage::open(&root, &self.settings);
            let prepared = storage.and_then(|storage| self.read(storage));
            prepared.map_err(|error| format!("in {}: {error}", root.display()))
        });
        let help = "set `storage` under `[acme]` to a folder that the gateway can read and write";
        let tell =
            |why: &String| report.mistake(place, format!("cannot keep certificates {why}"), help);
        opened.inspect_err(tell).ok()
    }

    fn read(self, storage: Storage) -> io::Result<Prepared> {
        let read = |name: &String| Ok(storage.record(name)?.unwrap_or_else(|| Record::new(name)));
        let records = self.settings.names.iter().map(read).collect::<io::Result<_>>()?;
        Ok(Prepared { account: storage.account()?, records, setup: self, storage })
    }
}
