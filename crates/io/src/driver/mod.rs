//! Socket operations, completion style, over either backend.
//!
//! An operation makes its system call itself while the slot says that one is worth trying, and
//! otherwise asks the [`Backend`] to wait. Events only change slots and wake tasks: the work is
//! done when the task is polled, so the work phase decides its order.

mod direct;
mod readiness;
mod slot;
pub(crate) mod uring;

use std::cell::RefCell;
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd, RawFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;

pub(crate) use slot::Token;
use slot::{Interest, Slot, Slots};

use crate::{Buffer, Outgoing, meter};
pub(crate) use crate::{DriverKind, Options};

/// One way of waiting for the kernel.
trait Backend {
    /// Hands over what is queued, and sleeps until there are events or `timeout` has passed.
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;

    /// Applies the events of the last wait to their slots.
    fn dispatch(&mut self, slots: &mut Slots);

    /// Arranges for the slot to be marked readable or writable when it is.
    fn arm(&mut self, slot: &mut Slot, interest: Interest);

    /// Arranges for the slot to be given input, or to be marked readable.
    fn await_input(&mut self, slot: &mut Slot) {
        self.arm(slot, Interest::READ);
    }

    /// Queues the slot's new send for the next wait, if the backend can do that.
    fn submit_send(&mut self, _slot: &mut Slot) {}

    /// Says that a task waits for a submitted send, so the next wait must not sleep on it.
    fn hurry(&mut self) {}

    /// Stops waiting on a descriptor that stays open.
    fn forget(&mut self, slot: &mut Slot);

    /// Stops waiting on a descriptor, and closes it.
    fn close(&mut self, slot: &mut Slot);

    /// Whether operations go to the kernel in batches, and hold their files open meanwhile.
    fn batches(&self) -> bool {
        false
    }
}

pub(crate) struct Driver {
    // Dropped before the slots, into which the kernel may have pointers.
    backend: Box<dyn Backend>,
    slots: Slots,
    options: Options,
    reads: direct::ReadBudget,
}

thread_local! {
    static DRIVER: RefCell<Option<Driver>> = const { RefCell::new(None) };
}

pub(crate) fn install(options: Options) -> io::Result<()> {
    let backend: Box<dyn Backend> = match options.driver {
        DriverKind::Uring => Box::new(uring::Uring::new(options.receive_size)?),
        _ => Box::new(readiness::Readiness::new(readiness::Epoll::new()?)),
    };
    let reads = direct::ReadBudget::default();
    DRIVER.set(Some(Driver {
        backend,
        slots: Slots::default(),
        options,
        reads,
    }));
    Ok(())
}

pub(crate) fn uninstall() {
    DRIVER.take();
}

#[inline]
pub(crate) fn with<T>(action: impl FnOnce(&mut Driver) -> T) -> T {
    DRIVER.with_borrow_mut(|driver| action(driver.as_mut().expect("this thread has an event loop")))
}

/// The loop's side.
impl Driver {
    pub fn options(&self) -> Options {
        self.options
    }

    pub fn holds_files(&self) -> bool {
        self.backend.batches()
    }

    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.backend.wait(timeout)
    }

    pub fn dispatch(&mut self) {
        meter::begin_turn();
        self.reads = direct::ReadBudget::default();
        self.backend.dispatch(&mut self.slots);
    }

    /// Begins to wait for input on a descriptor that the caller keeps open until it unwatches.
    pub fn watch(&mut self, fd: RawFd) -> Token {
        let token = self.slots.insert(fd).token;
        self.await_readable(token);
        token
    }

    pub fn unwatch(&mut self, token: Token) {
        self.backend.forget(&mut self.slots[token]);
        self.slots.remove(token);
    }

    pub fn is_readable(&self, token: Token) -> bool {
        self.slots[token].readable
    }

    pub fn await_readable(&mut self, token: Token) {
        let slot = &mut self.slots[token];
        slot.readable = false;
        self.backend.arm(slot, Interest::READ);
    }
}

/// A socket's side. [`crate::Socket`] says what each of these promises.
impl Driver {
    pub fn adopt(&mut self, fd: OwnedFd) -> Token {
        let slot = self.slots.insert(fd.into_raw_fd());
        // An accepted socket usually has its request already.
        slot.readable = !self.backend.batches();
        slot.token
    }

    pub fn close(&mut self, token: Token) {
        let slot = &mut self.slots[token];
        self.backend.close(slot);
        slot.closed = true;
        if !slot.send_submitted {
            self.slots.remove(token);
        }
    }

    pub fn mark_outbound(&mut self, token: Token, connecting: bool) {
        let slot = &mut self.slots[token];
        slot.readable = false;
        slot.writable = !connecting;
    }

    pub fn poll_connected(&mut self, token: Token, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let slot = &mut self.slots[token];
        if !slot.writable {
            slot.writer = Some(cx.waker().clone());
            self.backend.arm(slot, Interest::WRITE);
            return Poll::Pending;
        }
        if slot.hung_up {
            rustix::net::sockopt::socket_error(slot.borrow_fd())??;
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_recv(
        &mut self,
        token: Token,
        cx: &Context<'_>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        let slot = &mut self.slots[token];
        if slot.readable && slot.inbound.is_empty() && slot.input_end.is_none() && !slot.receiving {
            if !self.reads.spend(token) {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            direct::receive(slot);
        }
        if !slot.inbound.is_empty() {
            return Poll::Ready(Ok(Some(std::mem::take(&mut slot.inbound))));
        }
        if let Some(end) = slot.input_end {
            return Poll::Ready(end.map(|()| None).map_err(io::Error::from));
        }
        slot.reader = Some(cx.waker().clone());
        if !slot.receiving {
            self.backend.await_input(slot);
        }
        Poll::Pending
    }

    pub fn has_input(&self, token: Token) -> bool {
        let slot = &self.slots[token];
        !slot.inbound.is_empty() || (slot.readable && !slot.hung_up)
    }

    pub fn start_send(&mut self, token: Token, outgoing: Outgoing) {
        let slot = &mut self.slots[token];
        assert!(slot.outgoing.is_none(), "one send at a time");
        if slot.send_error.is_some() || outgoing.is_empty() {
            return;
        }
        slot.outgoing = Some(outgoing);
        self.backend.submit_send(slot);
        if !slot.send_submitted {
            direct::transmit(slot);
        }
    }

    pub fn is_sending(&self, token: Token) -> bool {
        self.slots[token].outgoing.is_some()
    }

    pub fn is_send_blocked(&self, token: Token) -> bool {
        let slot = &self.slots[token];
        slot.outgoing.is_some() && !slot.send_submitted
    }

    pub fn bytes_sent(&self, token: Token) -> u64 {
        self.slots[token].bytes_sent
    }

    pub fn poll_flush(&mut self, token: Token, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let slot = &mut self.slots[token];
        if slot.send_submitted {
            slot.writer = Some(cx.waker().clone());
            self.backend.hurry();
            return Poll::Pending;
        }
        direct::transmit(slot);
        if slot.outgoing.is_none() {
            return Poll::Ready(
                slot.send_error
                    .map_or(Ok(()), |errno| Err(send_failure(errno))),
            );
        }
        if slot.writable {
            // It has had its share of this turn.
            cx.waker().wake_by_ref();
        } else {
            slot.writer = Some(cx.waker().clone());
            self.backend.arm(slot, Interest::WRITE);
        }
        Poll::Pending
    }

    pub fn poll_reply(
        &mut self,
        token: Token,
        cx: &Context<'_>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        let slot = &mut self.slots[token];
        let has_news = !slot.inbound.is_empty() || slot.input_end.is_some() || slot.readable;
        if slot.send_submitted && !has_news {
            slot.reader = Some(cx.waker().clone());
            slot.reader_follows_send = true;
            if !slot.receiving {
                self.backend.await_input(slot);
            }
            return Poll::Pending;
        }
        if slot.outgoing.is_some() || slot.send_error.is_some() {
            ready!(self.poll_flush(token, cx))?;
        }
        self.poll_recv(token, cx)
    }
}

fn send_failure(errno: Errno) -> io::Error {
    if errno == direct::FILE_SHRANK {
        io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "the file shrank while it was being sent",
        )
    } else {
        errno.into()
    }
}
