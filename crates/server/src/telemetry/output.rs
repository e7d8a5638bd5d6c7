//! Last writes at exit, to an output whose reader may have stopped.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A file on a hung disk always polls as writable, so the wait needs a bound of its own.
const MAX_CHECKS: usize = 10;

/// Writes `line` to standard output, or gives up if that is blocked.
pub fn print(line: String) -> io::Result<()> {
    let (report, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || report.send(writeln!(io::stdout(), "{line}")))?;
    let blocked = || Err(io::Error::other("standard output is blocked"));
    wait_for_writer(io::stdout(), &outcome).unwrap_or_else(blocked)
}

/// Waits for a thread that writes to `output`, for as long as `output` takes more. So a busy
/// machine loses no line, and a full pipe delays an exit by only a second.
pub fn wait_for_writer<T>(output: impl AsFd, done: &Receiver<T>) -> Option<T> {
    for _ in 0..MAX_CHECKS {
        match done.recv_timeout(CHECK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) if is_writable(&output) => {}
            outcome => return outcome.ok(),
        }
    }
    None
}

pub fn is_writable(output: impl AsFd) -> bool {
    let mut watched = [PollFd::new(&output, PollFlags::OUT)];
    poll(&mut watched, Some(&Timespec::default())) != Ok(0)
}
