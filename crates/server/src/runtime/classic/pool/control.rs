//! The stop flag, in shared memory, and the socket pair that wakes the manager.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_io::fork;

#[derive(Clone)]
pub struct Control {
    stopping: &'static AtomicU64,
    sender: Arc<UnixStream>,
}

/// The manager's end. It is readable from a `notify` until it is cleared.
pub struct Notifier(UnixStream);

impl Control {
    pub fn new() -> io::Result<(Self, Notifier)> {
        let (sender, notifier) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        notifier.set_nonblocking(true)?;
        let control = Self {
            stopping: &fork::shared_atomics(1)[0],
            sender: Arc::new(sender),
        };
        Ok((control, Notifier(notifier)))
    }

    pub fn stop(&self) {
        self.stopping.store(1, Ordering::SeqCst);
        self.notify();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst) != 0
    }

    pub fn notify(&self) {
        // Fails only if a notification is already pending, or the manager has exited.
        let _ = (&*self.sender).write(&[0]);
    }

    pub fn notify_on(&self, signal: i32) -> io::Result<()> {
        signal_hook::low_level::pipe::register(signal, self.sender.try_clone()?).map(drop)
    }
}

impl Notifier {
    pub fn clear(&self) {
        let _ = (&self.0).read(&mut [0; 512]);
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
