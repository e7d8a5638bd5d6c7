//! How the foreman is woken, and how the order to stop reaches everyone, in whichever process.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_io::fork;

#[derive(Clone)]
pub struct Orders {
    stopping: &'static AtomicU64,
    rope: Arc<UnixStream>,
}

/// Readable from when it is rung until it is silenced.
pub struct Bell(UnixStream);

impl Orders {
    pub fn new() -> io::Result<(Self, Bell)> {
        let (rope, bell) = UnixStream::pair()?;
        rope.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        let orders = Self {
            stopping: &fork::shared_atomics(1)[0],
            rope: Arc::new(rope),
        };
        Ok((orders, Bell(bell)))
    }

    pub fn stop(&self) {
        self.stopping.store(1, Ordering::SeqCst);
        self.ring();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst) != 0
    }

    pub fn ring(&self) {
        // Fails only if the bell is ringing already, or the foreman has gone.
        let _ = (&*self.rope).write(&[0]);
    }

    pub fn ring_on(&self, signal: i32) -> io::Result<()> {
        signal_hook::low_level::pipe::register(signal, self.rope.try_clone()?).map(drop)
    }
}

impl Bell {
    pub fn silence(&self) {
        let _ = (&self.0).read(&mut [0; 512]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
