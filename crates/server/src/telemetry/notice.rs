//! Lines for the operator, on standard error.

use std::cell::Cell;
use std::fmt;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, OnceLock};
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

struct Printer {
    queue: SyncSender<Message>,
    messages: Mutex<Receiver<Message>>,
    has_thread: Mutex<bool>,
}

static PRINTER: OnceLock<Printer> = OnceLock::new();

/// Writes a line now, which may block. Not for a loop.
pub fn print(line: fmt::Arguments<'_>) {
    // With standard error gone there is nobody to tell.
    let _ = std::io::stderr().write_all(format!("highwater: {line}\n").as_bytes());
}

/// Has another thread write a line.
pub fn post(line: String) {
    let printer = PRINTER.get_or_init(|| {
        let (queue, messages) = mpsc::sync_channel(QUEUE);
        Printer {
            queue,
            messages: Mutex::new(messages),
            has_thread: Mutex::new(false),
        }
    });
    printer.send(Message::Line(line));
}

/// Waits a moment for the posted lines to be written.
pub fn flush() {
    let (mark, reached) = mpsc::sync_channel(0);
    if (PRINTER.get()).is_some_and(|printer| printer.send(Message::Mark(mark))) {
        let _ = reached.recv_timeout(FLUSH_PATIENCE);
    }
}

impl Printer {
    /// The first line often tells of a shortage. If no thread can start then, it waits for the next.
    fn send(&'static self, message: Message) -> bool {
        if let Ok(mut has_thread) = self.has_thread.lock()
            && !*has_thread
        {
            let thread = thread::Builder::new().name("notices".into());
            *has_thread = thread.spawn(|| self.print_all()).is_ok();
        }
        self.queue.try_send(message).is_ok()
    }

    fn print_all(&self) {
        for message in self.messages.lock().expect("it has one reader").iter() {
            if let Message::Line(line) = message {
                print(format_args!("{line}"));
            }
        }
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
