//! Waits for input on a descriptor that is not a socket, such as a pipe or a pidfd.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::task::{Context, Poll};

use rustix::io::Errno;

use crate::driver::{self, Token};

/// Dropping it closes the descriptor.
pub struct Watched {
    token: Token,
    fd: RawFd,
}

impl Watched {
    pub fn new(fd: OwnedFd) -> Self {
        Self {
            fd: fd.as_raw_fd(),
            token: driver::with(|driver| driver.adopt_other(fd)),
        }
    }

    /// Makes a call that does not block. If it fails with `EAGAIN`, the task is woken by input.
    pub fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        call: impl FnOnce(BorrowedFd<'_>) -> Result<T, Errno>,
    ) -> Poll<io::Result<T>> {
        // SAFETY: the driver closes the descriptor only when this is dropped.
        match call(unsafe { BorrowedFd::borrow_raw(self.fd) }) {
            Err(Errno::AGAIN) => {
                driver::with(|driver| driver.wake_on_input(self.token, cx)).map(Err)
            }
            result => Poll::Ready(Ok(result?)),
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        driver::with(|driver| driver.close(self.token));
    }
}
