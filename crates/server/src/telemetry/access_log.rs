//! Writes the access logs. Each worker buffers lines and sends them in chunks to one writer thread.
//! Lines that cannot be written are dropped and counted, and serving goes on.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use rustix::fs::{Mode, OFlags, fcntl_setfl, open};
use rustix::io::Errno;

use super::counters::{Counter, Counters};
use super::error_log::{self, Throttle};
use super::log_line::Formatter;
pub use super::log_line::{LogEntry, Trace};
use crate::config::AccessLogs;

const CHUNK_BYTES: usize = 64 * 1024;
/// The most that is queued for a slow disk. It counts bytes, since a chunk can be a single line.
const MAX_QUEUED_BYTES: usize = 16 << 20;
const FLUSH_DELAY: Duration = Duration::from_millis(100);
/// How long an exit waits for a log that does not take its last lines.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// One worker's lines.
pub struct AccessLog {
    formatter: Formatter,
    /// By the index of their log.
    chunks: RefCell<HashMap<usize, Vec<u8>>>,
    sink: Sink,
}

impl AccessLog {
    pub fn new(sink: Sink) -> Self {
        Self {
            formatter: Formatter::default(),
            chunks: RefCell::default(),
            sink,
        }
    }

    pub fn record(self: &Rc<Self>, entry: &LogEntry<'_>) {
        let logs = &self.sink.logs;
        let Some(index) = logs.index_for(entry.request.map(|request| request.host)) else {
            return;
        };
        let mut chunks = self.chunks.borrow_mut();
        if chunks.is_empty() {
            let log = Rc::clone(self);
            highwater_io::spawn(async move {
                highwater_io::sleep_until(highwater_io::now() + FLUSH_DELAY).await;
                log.flush();
            });
        }
        let chunk = chunks.entry(index).or_default();
        self.formatter.write(logs.all[index].format, entry, chunk);
        if chunk.len() >= CHUNK_BYTES {
            self.sink.send(index, std::mem::take(chunk));
        }
    }

    fn flush(&self) {
        for (index, chunk) in self.chunks.borrow_mut().drain() {
            if !chunk.is_empty() {
                self.sink.send(index, chunk);
            }
        }
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Where workers send their chunks.
#[derive(Clone)]
pub struct Sink {
    logs: Arc<AccessLogs>,
    send: Arc<dyn Fn(usize, Vec<u8>) + Send + Sync>,
}

impl Sink {
    /// A custom sink, such as the socket from a forked worker to the supervisor.
    pub fn through(
        logs: &AccessLogs,
        send: impl Fn(usize, Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            logs: Arc::new(logs.clone()),
            send: Arc::new(send),
        }
    }

    /// Takes whole lines, for the log with this index.
    pub fn send(&self, index: usize, chunk: Vec<u8>) {
        (self.send)(index, chunk);
    }
}

type Chunk = (Arc<Destination>, Vec<u8>);

/// The chunks that wait for the writing thread.
struct Queue {
    /// `None` ends the writer.
    chunks: Sender<Option<Chunk>>,
    bytes: AtomicUsize,
    counters: Counters,
    warnings: Mutex<Throttle>,
}

impl Queue {
    fn push(&self, destination: &Arc<Destination>, chunk: Vec<u8>) {
        if self.bytes.load(Ordering::Relaxed) < MAX_QUEUED_BYTES {
            self.bytes.fetch_add(chunk.capacity(), Ordering::Relaxed);
            let _ = self.chunks.send(Some((Arc::clone(destination), chunk)));
        } else {
            self.count_dropped(count_lines(&chunk), &"it is not keeping up");
        }
    }

    fn dropped(&self) -> u64 {
        self.counters.count(Counter::LogLinesDropped)
    }

    fn count_dropped(&self, lines: u64, cause: &dyn std::fmt::Display) {
        self.counters.add(Counter::LogLinesDropped, lines);
        let total = self.dropped();
        // Whoever holds the lock is giving the same warning.
        let Ok(warnings) = self.warnings.try_lock() else {
            return;
        };
        warnings.post(format_args!(
            "cannot write the access log: {cause}; {total} line(s) dropped so far"
        ));
    }
}

/// A log's file. Lines go to the one that was configured when they were made.
struct Destination {
    /// `None` is standard output.
    path: Option<PathBuf>,
    /// `None` while the path is a FIFO that nobody reads.
    file: Mutex<Option<Arc<File>>>,
}

/// The writing thread, which starts with the first log.
pub struct Writer {
    queue: Arc<Queue>,
    /// `Some` until the writer thread starts.
    waiting: Option<Receiver<Option<Chunk>>>,
    /// Disconnects when the thread has ended.
    ended: Option<Receiver<()>>,
    opened: Vec<Weak<Destination>>,
}

impl Writer {
    pub fn new(counters: Counters) -> Self {
        let (chunks, waiting) = mpsc::channel();
        let queue = Arc::new(Queue {
            chunks,
            bytes: AtomicUsize::new(0),
            counters,
            warnings: Mutex::default(),
        });
        Self {
            queue,
            waiting: Some(waiting),
            ended: None,
            opened: Vec::new(),
        }
    }

    pub fn open(&mut self, logs: &AccessLogs) -> anyhow::Result<Sink> {
        let destinations = logs
            .all
            .iter()
            .map(|log| Destination::open(log.path.clone()));
        let destinations = destinations.collect::<anyhow::Result<Vec<_>>>()?;
        if let Some(waiting) = self.waiting.take() {
            let (queue, (running, ended)) = (Arc::clone(&self.queue), mpsc::channel());
            let write = move || {
                write_chunks(&waiting, &queue);
                drop(running);
            };
            thread::Builder::new()
                .name("access-log".into())
                .spawn(write)
                .context("cannot start a thread")?;
            self.ended = Some(ended);
        }
        self.opened.retain(|old| old.strong_count() > 0);
        self.opened.extend(destinations.iter().map(Arc::downgrade));
        let queue = Arc::clone(&self.queue);
        let send = move |index: usize, lines| queue.push(&destinations[index], lines);
        Ok(Sink::through(logs, send))
    }

    /// Reopens each log by its path, after rotation. If that fails, the old file stays in use.
    pub fn reopen(&self) {
        for log in self.opened.iter().filter_map(Weak::upgrade) {
            match log.path.as_deref().map(open_to_append) {
                Some(Ok(file)) => *log.file() = file,
                Some(Err(error)) => {
                    error_log::post(format!("{error:#}; still writing to the old file"))
                }
                None => {}
            }
        }
    }

    /// Writes what is queued, and says how many lines were lost in all.
    pub fn finish(self) {
        let _ = self.queue.chunks.send(None);
        let ended = self.ended.map(|ended| ended.recv_timeout(FINISH_TIMEOUT));
        if ended == Some(Err(mpsc::RecvTimeoutError::Timeout)) {
            error_log::post("the access log is blocked: its last lines may be dropped".into());
        }
        if let dropped @ 1.. = self.queue.dropped() {
            error_log::post(format!("the access log dropped {dropped} line(s) in all"));
        }
    }
}

impl Destination {
    fn open(path: Option<PathBuf>) -> anyhow::Result<Arc<Self>> {
        let file = Mutex::new(match &path {
            Some(path) => open_to_append(path)?,
            None => Some(Arc::new(io::stdout().as_fd().try_clone_to_owned()?.into())),
        });
        Ok(Arc::new(Self { path, file }))
    }

    /// The file, after another try at a FIFO that had no reader.
    fn open_file(&self) -> Option<Arc<File>> {
        let mut file = self.file();
        if file.is_none() {
            *file = open_to_append(self.path.as_ref()?).ok()?;
        }
        file.clone()
    }

    fn file(&self) -> MutexGuard<'_, Option<Arc<File>>> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `None` for a FIFO without a reader, for which a plain `open` would wait.
fn open_to_append(path: &Path) -> anyhow::Result<Option<Arc<File>>> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC;
    let opened = open(path, flags | OFlags::NONBLOCK, Mode::from(0o666));
    let is_fifo = || path.metadata().is_ok_and(|it| it.file_type().is_fifo());
    match opened.and_then(|file| fcntl_setfl(&file, flags).map(|()| file)) {
        Ok(file) => Ok(Some(Arc::new(file.into()))),
        Err(Errno::NXIO) if is_fifo() => Ok(None),
        Err(error) => Err(error).context(format!("cannot open the access log {}", path.display())),
    }
}

fn write_chunks(waiting: &Receiver<Option<Chunk>>, queue: &Queue) {
    let mut cut_short = HashSet::default();
    while let Ok(Some((destination, chunk))) = waiting.recv() {
        queue.bytes.fetch_sub(chunk.capacity(), Ordering::Relaxed);
        let Some(mut file) = destination.open_file() else {
            queue.count_dropped(count_lines(&chunk), &"its FIFO has no reader");
            continue;
        };
        // A line that a full disk cut short must not run into the next.
        if cut_short.contains(&destination.path)
            && let Err(error) = file.write_all(b"\n")
        {
            queue.count_dropped(count_lines(&chunk), &error);
            continue;
        }
        cut_short.remove(&destination.path);
        let (mut in_mid_line, mut rest) = (false, &chunk[..]);
        while !rest.is_empty() {
            let error = match file.write(rest) {
                Ok(0) => io::ErrorKind::WriteZero.into(),
                Ok(count) => {
                    (in_mid_line, rest) = (rest[count - 1] != b'\n', &rest[count..]);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => error,
            };
            queue.count_dropped(count_lines(rest), &error);
            cut_short.extend(in_mid_line.then(|| destination.path.clone()));
            break;
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
