//! Lines for the operator, on standard error.

use std::cell::Cell;
use std::fmt;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

/// Lines that may wait for a slow reader. Further ones are dropped.
const QUEUE: usize = 256;
const THROTTLE: Duration = Duration::from_secs(10);
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Message {
    Line(String),
    /// Dropped when everything before it has been written.
    Mark(#[expect(dead_code)] SyncSender<()>),
}

static PRINTER: OnceLock<SyncSender<Message>> = OnceLock::new();

/// Writes a line now, which may block. Not for a loop.
pub fn print(line: fmt::Arguments<'_>) {
    // With standard error gone there is nobody to tell.
    let _ = std::io::stderr().write_all(format!("highwater: {line}\n").as_bytes());
}

/// Has another thread write a line.
pub fn post(line: String) {
    let printer = PRINTER.get_or_init(|| {
        let (printer, messages) = mpsc::sync_channel(QUEUE);
        let _ = thread::Builder::new()
            .name("notices".into())
            .spawn(move || {
                for message in messages {
                    if let Message::Line(line) = message {
                        print(format_args!("{line}"));
                    }
                }
            });
        printer
    });
    let _ = printer.try_send(Message::Line(line));
}

/// Waits a moment for the posted lines to be written.
pub fn flush() {
    let (mark, reached) = mpsc::sync_channel(0);
    if PRINTER
        .get()
        .is_some_and(|printer| printer.try_send(Message::Mark(mark)).is_ok())
    {
        let _ = reached.recv_timeout(FLUSH_PATIENCE);
    }
}

/// Lets through one line in ten seconds, for a warning that could flood.
#[derive(Default)]
pub struct Throttle {
    last: Cell<Option<Instant>>,
}

impl Throttle {
    pub fn post(&self, line: fmt::Arguments<'_>) {
        let now = highwater_io::now();
        if self.last.get().is_none_or(|last| now - last >= THROTTLE) {
            self.last.set(Some(now));
            post(line.to_string());
        }
    }
}
