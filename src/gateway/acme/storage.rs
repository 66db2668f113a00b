//! The folder that holds one CA's records: `NAME.json` for each name, and `_account.json`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tracing::error;

use super::record::{self, AccountRecord, Record, Unreadable};
use crate::config::Acme;
use crate::policy::key_digest;

/// No name in a certificate has an underscore.
const ACCOUNT: &str = "_account";
/// A host name may be too long for a file's, with its endings.
const LONGEST_STEM: usize = 200;

#[derive(Clone)]
pub(super) struct Storage {
    pub(super) folder: PathBuf,
    directory: String,
}

impl Storage {
    /// Makes the folder.
    pub(super) fn open(root: &Path, settings: &Acme) -> io::Result<Self> {
        let directory = settings.directory.clone();
        let host = settings.authority().replace(['[', ']'], "").replace(':', "_");
        let tag = hex::encode(&key_digest(directory.as_bytes())[..6]);
        let folder = root.join(format!("{host}-{tag}"));
        let storage = Self { folder, directory };
        storage.make_folder()?;
        Ok(storage)
    }

    /// Closes the folder to others, and writes in it to learn now if that works.
    pub(super) fn probe(&self) -> io::Result<()> {
        if self.folder.metadata()?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(&self.folder, Permissions::from_mode(0o700))?;
        }
        fs::remove_file(self.draft("_probe", b"probe")?)
    }

    pub(super) fn record(&self, name: &str) -> io::Result<Option<Record>> {
        self.read(name, |bytes| Record::decode(&self.directory, name, bytes))
    }

    pub(super) fn account(&self) -> io::Result<Option<AccountRecord>> {
        self.read(ACCOUNT, |bytes| record::decode(&self.directory, bytes))
    }

    pub(super) fn save_record(&self, record: &Record) -> io::Result<()> {
        self.write(&record.name, &record::encode(&self.directory, record))
    }

    pub(super) fn save_account(&self, account: &AccountRecord) -> io::Result<()> {
        self.write(ACCOUNT, &record::encode(&self.directory, account))
    }

    fn make_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        let digest = (name.len() > LONGEST_STEM).then(|| hex::encode(key_digest(name.as_bytes())));
        self.folder.join(format!("{}.json", digest.as_deref().unwrap_or(name)))
    }

    /// A damaged file is set aside.
    fn read<T>(
        &self,
        name: &str,
        decode: impl Fn(&[u8]) -> Result<T, Unreadable>,
    ) -> io::Result<Option<T>> {
        let path = self.path(name);
        let failed =
            |why: &dyn std::fmt::Display| io::Error::other(format!("{}: {why}", path.display()));
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|error| failed(&error))?,
        };
        match decode(&bytes) {
            Ok(content) => Ok(Some(content)),
            Err(Unreadable::Newer) => Err(failed(&"a later release of Sluicegate wrote it")),
            Err(Unreadable::Damaged) => {
                let aside = path.with_added_extension(format!("damaged-{}", record::now() / 1000));
                fs::rename(&path, &aside)?;
                error!("{} is damaged, and is set aside as {}", path.display(), aside.display());
                Ok(None)
            }
        }
    }

    /// Replaces the file atomically.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.make_folder()?;
        let draft = self.draft(name, bytes)?;
        fs::rename(&draft, self.path(name)).inspect_err(|_| _ = fs::remove_file(&draft))?;
        File::open(&self.folder)?.sync_all()
    }

    /// Its name is random, since several gateways may use one folder.
    fn draft(&self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        let path = self.path(name).with_added_extension(format!("{:x}.new", fastrand::u64(..)));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let written = file.write_all(bytes).and_then(|()| file.sync_all());
        written.inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(path)
    }
}
