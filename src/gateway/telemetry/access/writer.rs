//! The buffers of the access log, and the thread that empties them. A process has one such log.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock, mpsc};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{error, info, warn};

use crate::config::{Destination, Report};
use crate::gateway::counters::{Counter, PerThread};

/// For each worker. Beyond it, lines are dropped.
const LARGEST_BUFFER: usize = 4 * 1024 * 1024;
const WAKE_AT: usize = 256 * 1024;
const WRITE_EVERY: Duration = Duration::from_millis(100);
const LONGEST_FLUSH: Duration = Duration::from_secs(3);
/// A longer write to a pipe can be split by another's, such as the main log's.
const PIPE_BUF: usize = 4096;

#[derive(Default)]
struct Log {
    lanes: PerThread<Mutex<Lane>>,
    unwritten: Counter,
    orders: Mutex<Orders>,
    writer: OnceLock<Thread>,
}

#[derive(Default)]
struct Lane {
    buffer: Vec<u8>,
    dropped: u64,
}

#[derive(Default)]
struct Orders {
    switch_to: Option<Option<Output>>,
    reopen: bool,
    flushed: Option<mpsc::Sender<()>>,
}

static LOG: LazyLock<Log> = LazyLock::new(Log::default);

pub(super) fn append(write: impl FnOnce(&mut Vec<u8>)) {
    let mut lane = LOG.lanes.mine().lock();
    let before = lane.buffer.len();
    if before >= LARGEST_BUFFER {
        lane.dropped += 1;
        return;
    }
    write(&mut lane.buffer);
    if before < WAKE_AT && lane.buffer.len() >= WAKE_AT {
        LOG.writer.get().inspect(|writer| writer.unpark());
    }
}

pub(crate) fn dropped_lines() -> u64 {
    LOG.unwritten.get() + LOG.lanes.all().map(|lane| lane.lock().dropped).sum::<u64>()
}

/// The thread starts with the first output.
pub(crate) fn switch_to(output: Option<Output>) {
    if output.is_some() && LOG.writer.get().is_none() {
        match thread::Builder::new().name("access-log".into()).spawn(keep_writing) {
            Ok(writer) => drop(LOG.writer.set(writer.thread().clone())),
            Err(cause) => error!("cannot start the access log: {cause}"),
        }
    }
    order(|orders| orders.switch_to = Some(output));
}

pub(crate) fn reopen() {
    order(|orders| orders.reopen = true);
}

/// Returns once all lines so far are written, or that has taken too long.
pub(crate) fn flush() {
    let (flushed, done) = mpsc::channel();
    order(|orders| orders.flushed = Some(flushed));
    if done.recv_timeout(LONGEST_FLUSH) == Err(mpsc::RecvTimeoutError::Timeout) {
        warn!("the access log is not being read, and its last lines are lost");
    }
}

fn order(give: impl FnOnce(&mut Orders)) {
    if let Some(writer) = LOG.writer.get() {
        give(&mut LOG.orders.lock());
        writer.unpark();
    }
}

fn keep_writing() {
    let (mut output, mut batch) = (None::<Output>, Vec::new());
    loop {
        thread::park_timeout(WRITE_EVERY);
        let Orders { switch_to, reopen, flushed } = std::mem::take(&mut *LOG.orders.lock());
        // A log that is turned off still gets what came before.
        let last = switch_to.and_then(|next| std::mem::replace(&mut output, next));
        let mut last = last.filter(|_| output.is_none());
        if let Some(output) = output.as_mut().filter(|_| reopen) {
            output.reopen();
        }
        for lane in LOG.lanes.all() {
            std::mem::swap(&mut lane.lock().buffer, &mut batch);
            if let Some(output) = output.as_mut().or(last.as_mut()).filter(|_| !batch.is_empty()) {
                output.write(&batch);
            }
            batch.clear();
            batch.shrink_to(2 * WAKE_AT);
        }
        drop(flushed);
    }
}

pub(crate) struct Output {
    file: File,
    /// None for standard output.
    path: Option<PathBuf>,
    largest_write: usize,
    is_failing: bool,
    /// The last write stopped within a line.
    is_torn: bool,
}

impl Output {
    pub(crate) fn open(destination: &Destination, report: &Report) -> Option<Self> {
        let (opened, named) = match destination {
            Destination::Stdout => {
                (io::stdout().as_fd().try_clone_to_owned().map(File::from), None)
            }
            Destination::File(path) => (open(&path.value), Some(path)),
        };
        let file = opened.inspect_err(|error| {
            let help = "name a file in a folder that the gateway can write to";
            report.mistake(
                named.map(|n| n.place),
                format!("cannot open the access log: {error}"),
                help,
            );
        });
        Some(Self::new(file.ok()?, named.map(|named| named.value.clone())))
    }

    fn new(file: File, path: Option<PathBuf>) -> Self {
        let is_regular = file.metadata().is_ok_and(|about| about.is_file());
        let largest_write = if is_regular { usize::MAX } else { PIPE_BUF };
        Self { file, path, largest_write, is_failing: false, is_torn: false }
    }

    fn reopen(&mut self) {
        let Some(path) = self.path.clone() else { return };
        match open(&path) {
            Ok(file) => {
                info!("reopened the access log {}", path.display());
                *self = Self::new(file, Some(path));
            }
            Err(cause) => {
                error!("cannot reopen {}, so the old file stays: {cause}", path.display())
            }
        }
    }

    fn write(&mut self, mut lines: &[u8]) {
        match self.write_lines(&mut lines) {
            Ok(()) if std::mem::take(&mut self.is_failing) => info!("the access log works again"),
            Ok(()) => {}
            Err(cause) => {
                LOG.unwritten.add(memchr::memchr_iter(b'\n', lines).count() as u64);
                if !std::mem::replace(&mut self.is_failing, true) {
                    error!("cannot write the access log, and its lines are dropped: {cause}");
                }
            }
        }
    }

    /// Leaves in `lines` what was not written.
    fn write_lines(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        if self.is_torn {
            self.file.write_all(b"\n")?;
            self.is_torn = false;
        }
        while !lines.is_empty() {
            let window = &lines[..lines.len().min(self.largest_write)];
            let whole = memchr::memrchr(b'\n', window).map_or(window, |end| &window[..=end]);
            match self.file.write(whole) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => {
                    (self.is_torn, *lines) = (lines[length - 1] != b'\n', &lines[length..])
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<File> {
    // Opened for writing alone, a named pipe would hold up a reload until it had a reader.
    let is_pipe = path.metadata().is_ok_and(|about| about.file_type().is_fifo());
    File::options().read(is_pipe).append(true).create(true).mode(0o640).open(path)
}
