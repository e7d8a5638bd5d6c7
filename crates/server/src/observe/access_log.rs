//! The access log's way to the disk. A worker gathers lines and hands them on in chunks, and one
//! thread writes those. Lines that cannot be written are dropped and counted; serving goes on.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::Context;

pub use super::log_line::Exchange;
use super::log_line::Formatter;
use super::notice::{self, Throttle};
use crate::config::{self, LogFormat};

const CHUNK_BYTES: usize = 64 * 1024;
/// So at most about 16 MiB wait for a slow disk.
const QUEUED_CHUNKS: usize = 256;
const LONGEST_DELAY: Duration = Duration::from_millis(100);
/// How long an exit waits for a log that does not take its last lines.
const FINISH_PATIENCE: Duration = Duration::from_secs(2);

/// One worker's lines.
pub struct AccessLog {
    formatter: Formatter,
    chunk: RefCell<Vec<u8>>,
    sink: Sink,
    warnings: Throttle,
}

impl AccessLog {
    pub fn new(sink: Sink) -> Self {
        Self {
            formatter: Formatter::new(sink.format),
            chunk: RefCell::default(),
            sink,
            warnings: Throttle::default(),
        }
    }

    pub fn record(self: &Rc<Self>, exchange: &Exchange<'_>) {
        let mut chunk = self.chunk.borrow_mut();
        if chunk.is_empty() {
            let log = Rc::clone(self);
            highwater_io::spawn(async move {
                highwater_io::sleep_until(highwater_io::now() + LONGEST_DELAY).await;
                log.hand_on();
            });
        }
        self.formatter.write(exchange, &mut chunk);
        if chunk.len() >= CHUNK_BYTES {
            drop(chunk);
            self.hand_on();
        }
    }

    fn hand_on(&self) {
        let chunk = self.chunk.take();
        let lines = count_lines(&chunk);
        if lines > 0 && self.sink.chunks.try_send(Some(chunk)).is_err() {
            self.sink
                .count_dropped(lines, &"it is not keeping up", &self.warnings);
        }
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.hand_on();
    }
}

/// Where workers send their chunks.
#[derive(Clone)]
pub struct Sink {
    format: LogFormat,
    /// `None` ends the writer.
    chunks: SyncSender<Option<Vec<u8>>>,
    dropped: Arc<AtomicU64>,
}

impl Sink {
    fn count_dropped(&self, lines: u64, cause: &dyn std::fmt::Display, warnings: &Throttle) {
        let total = self.dropped.fetch_add(lines, Ordering::Relaxed) + lines;
        warnings.post(format_args!(
            "cannot write the access log: {cause}; {total} line(s) dropped so far"
        ));
    }
}

/// The writing thread.
pub struct Writer {
    sink: Sink,
    /// Disconnects when the thread has ended.
    ended: Receiver<()>,
}

impl Writer {
    pub fn start(config: &config::AccessLog) -> anyhow::Result<Self> {
        let file = match &config.path {
            Some(path) => File::options()
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("cannot open the access log {}", path.display()))?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let (chunks, queue) = mpsc::sync_channel(QUEUED_CHUNKS);
        let sink = Sink {
            format: config.format,
            chunks,
            dropped: Arc::default(),
        };
        let (own_sink, (running, ended)) = (sink.clone(), mpsc::channel());
        let write = move || {
            write_chunks(file, &queue, &own_sink);
            drop(running);
        };
        thread::Builder::new()
            .name("access-log".into())
            .spawn(write)
            .context("cannot start a thread")?;
        Ok(Self { sink, ended })
    }

    pub fn sink(&self) -> Sink {
        self.sink.clone()
    }

    /// Writes what is queued, and says how many lines were lost in all.
    pub fn finish(self) {
        let _ = self.sink.chunks.try_send(None);
        if self.ended.recv_timeout(FINISH_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            notice::post("the access log is blocked: its last lines may be dropped".into());
        }
        if let dropped @ 1.. = self.sink.dropped.load(Ordering::Relaxed) {
            notice::post(format!("the access log dropped {dropped} line(s) in all"));
        }
    }
}

fn write_chunks(mut file: File, queue: &Receiver<Option<Vec<u8>>>, sink: &Sink) {
    let warnings = Throttle::default();
    let mut in_mid_line = false;
    while let Ok(Some(chunk)) = queue.recv() {
        // A line that a full disk cut short must not run into the next.
        if in_mid_line {
            in_mid_line = file.write_all(b"\n").is_err();
        }
        let mut rest = &chunk[..];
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
            sink.count_dropped(count_lines(rest), &error, &warnings);
            break;
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
