//! The file of a Unix listener.

use std::cell::Cell;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

const LOCK_TRIES: u32 = 20;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(5);

/// Removed when dropped, unless another file has taken its place.
pub(super) struct SocketFile {
    path: PathBuf,
    /// Its device and inode.
    pub(super) identity: (u64, u64),
    /// In an upgrade, only the process that serves may remove it.
    pub(super) is_ours: Cell<bool>,
}

impl SocketFile {
    /// Listens at `path`, in place of any socket there that nobody listens on.
    pub(super) fn listen(path: &Path, mode: u32, backlog: i32) -> io::Result<(Socket, Self)> {
        let (socket, address) = (unbound()?, SockAddr::unix(path)?);
        let _turn = lock_folder(path);
        match socket.bind(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                remove_stale(path, &address)?;
                socket.bind(&address)?;
            }
            bound => bound?,
        }
        let file = Self { path: path.into(), identity: identity(path)?, is_ours: true.into() };
        // Nobody can connect before `listen`, so the mode that it was made with lets nobody in.
        file.set_mode(mode)?;
        socket.listen(backlog)?;
        Ok((socket, file))
    }

    pub(super) fn inherit(path: &Path, identity: (u64, u64)) -> Self {
        Self { path: path.into(), identity, is_ours: false.into() }
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        identity(path).is_ok_and(|found| found == self.identity)
    }

    pub(super) fn set_mode(&self, mode: u32) -> io::Result<()> {
        if !self.is_at(&self.path) {
            return Err(ErrorKind::NotFound.into());
        }
        fs::set_permissions(&self.path, Permissions::from_mode(mode))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_ours.get() && self.is_at(&self.path) {
            fs::remove_file(&self.path).ok();
        }
    }
}

fn unbound() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true).map(|()| socket)
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    path.symlink_metadata().map(|file| (file.dev(), file.ino()))
}

/// A socket looks stale between `bind` and `listen`, so gateways that start together take turns.
fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?.join(".")).ok()?;
    for _ in 0..LOCK_TRIES {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE_BETWEEN_TRIES),
            locked => return locked.ok().map(|()| folder),
        }
    }
    None
}

fn remove_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    if !path.symlink_metadata()?.file_type().is_socket() {
        return Err(io::Error::new(ErrorKind::AlreadyExists, "a file that is no socket is there"));
    }
    match unbound()?.connect(address).map_err(|error| (error.kind(), error)) {
        Err((ErrorKind::ConnectionRefused, _)) => fs::remove_file(path),
        Err((ErrorKind::PermissionDenied, error)) => Err(error),
        _ => Err(io::Error::new(ErrorKind::AddrInUse, "a program is listening there")),
    }
}
