//! Socket operations, completion style, over either backend.
//!
//! An operation makes its system call itself while the slot says that one is worth trying, and
//! otherwise asks the [`Backend`] to wait. Events only change slots and wake tasks: the work is
//! done when the task is polled, so the work phase decides its order.

mod direct;
mod file_sender;
mod readiness;
mod slot;
pub(crate) mod uring;

use std::cell::RefCell;
use std::io;
use std::os::fd::{IntoRawFd, OwnedFd, RawFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;

use file_sender::{FILE_CHANGED, FileSender};
use readiness::{Epoll, Hybrid, Readiness, Rtsig, Select, Trigger};
pub(crate) use slot::Token;
use slot::{FirstAck, Interest, Slot, Slots};

use crate::{Buffer, Eagerness, Outgoing, meter};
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

    /// Arranges for the slot to be marked writable when it is, though no write has found it full.
    fn await_room(&mut self, slot: &mut Slot) {
        self.arm(slot, Interest::WRITE);
    }

    /// Says that other loops may watch the slot's open file, before it is first armed.
    fn share(&mut self, _slot: &Slot) {}

    /// Queues the slot's new send for the next wait, if the backend can do that.
    fn submit_send(&mut self, _slot: &mut Slot) {}

    /// Says that a task waits for a submitted send, so the next wait must not sleep on it.
    fn skip_next_sleep(&mut self) {}

    /// Stops waiting on a descriptor that stays open.
    fn forget(&mut self, slot: &mut Slot);

    /// Stops waiting on a descriptor, and closes it.
    fn close(&mut self, slot: &mut Slot);

    /// Whether operations go to the kernel in batches, and hold their files open meanwhile.
    fn batches(&self) -> bool {
        false
    }

    /// Whether every event is true when it is reported, and tells a failure from readiness.
    fn is_exact(&self) -> bool {
        true
    }
}

pub(crate) struct Driver {
    // Dropped before the slots, into which the kernel may have pointers.
    backend: Box<dyn Backend>,
    slots: Slots,
    options: Options,
    reads: direct::ReadBudget,
    files: FileSender,
}

thread_local! {
    static DRIVER: RefCell<Option<Driver>> = const { RefCell::new(None) };
}

pub(crate) fn install(options: Options) -> io::Result<()> {
    let batch = options.signal_batch.get();
    let backend: Box<dyn Backend> = match options.driver {
        DriverKind::Uring => Box::new(uring::Uring::new(&options)?),
        DriverKind::Epoll => Readiness::boxed(Epoll::new(Trigger::Edge)?),
        DriverKind::EpollLevel => Readiness::boxed(Epoll::new(Trigger::Level)?),
        DriverKind::Poll => Readiness::boxed(readiness::Poll::default()),
        DriverKind::Select => Readiness::boxed(Select::default()),
        DriverKind::Rtsig => Readiness::boxed(Rtsig::new(batch)?),
        DriverKind::Hybrid => Readiness::boxed(Hybrid::new(batch)?),
    };
    let reads = direct::ReadBudget::default();
    DRIVER.set(Some(Driver {
        backend,
        slots: Slots::default(),
        options,
        reads,
        files: FileSender::new(options.send)?,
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

/// What the event loop calls.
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

    /// Like [`Self::watch`], for an open file that other loops may watch as well.
    pub fn watch_shared(&mut self, fd: RawFd) -> Token {
        let slot = self.slots.insert(fd);
        self.backend.share(slot);
        self.backend.arm(slot, Interest::READ);
        slot.token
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

/// What a [`crate::Watched`] calls.
impl Driver {
    /// Marks the descriptor as shared so that the signal drivers poll it: a pidfd sends no signals.
    pub fn adopt_other(&mut self, fd: OwnedFd) -> Token {
        let slot = self.slots.insert(fd.into_raw_fd());
        self.backend.share(slot);
        slot.token
    }

    /// Ready only if the descriptor cannot be watched.
    pub fn wake_on_input(&mut self, token: Token, cx: &Context<'_>) -> Poll<io::Error> {
        self.slots[token].reader = Some(cx.waker().clone());
        self.await_readable(token);
        match self.slots[token].input_end {
            Some(Err(errno)) => Poll::Ready(errno.into()),
            _ => Poll::Pending,
        }
    }
}

/// What a [`crate::Socket`] calls. Its methods of the same names have the documentation.
impl Driver {
    pub fn set_eagerness(&mut self, read: Eagerness, write: Eagerness) {
        (self.options.eager_read, self.options.eager_write) = (read, write);
    }

    pub fn adopt(&mut self, fd: OwnedFd) -> Token {
        let slot = self.slots.insert(fd.into_raw_fd());
        slot.readable = match self.options.eager_read {
            // An accepted socket usually has its request already.
            Eagerness::Auto => !self.backend.batches(),
            eagerness => eagerness == Eagerness::On,
        };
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
        if slot.writable && !self.backend.is_exact() {
            let events = readiness::probe(slot.fd, Interest::WRITE);
            (slot.writable, slot.hung_up) = (events.writable(), events.hung_up());
        }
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
            if self.options.full_read || slot.may_have_ended {
                direct::receive_all(slot, &mut self.reads);
            } else {
                direct::receive(slot);
            }
        }
        if !slot.inbound.is_empty() {
            if slot.first_ack == FirstAck::NotOwed {
                slot.first_ack = FirstAck::Owed;
            }
            return Poll::Ready(Ok(Some(std::mem::take(&mut slot.inbound))));
        }
        if let Some(end) = slot.input_end {
            return Poll::Ready(end.map(|()| None).map_err(io::Error::from));
        }
        slot.settle_first_ack();
        slot.reader = Some(cx.waker().clone());
        self.await_input(token);
        Poll::Pending
    }

    #[inline]
    fn await_input(&mut self, token: Token) {
        let slot = &mut self.slots[token];
        if self.options.full_read || (slot.expects_bulk && !slot.receiving) {
            // Only reads that the loop makes itself can be large, or go on until one would block.
            self.backend.arm(slot, Interest::READ);
        } else if !slot.receiving {
            self.backend.await_input(slot);
        }
    }

    pub fn has_input(&self, token: Token) -> bool {
        let slot = &self.slots[token];
        !slot.inbound.is_empty() || (slot.readable && !slot.hung_up)
    }

    pub fn start_send(&mut self, token: Token, mut outgoing: Outgoing) {
        let slot = &mut self.slots[token];
        assert!(slot.outgoing.is_none(), "one send at a time");
        if slot.send_error.is_some() || outgoing.is_empty() {
            return;
        }
        slot.first_ack = FirstAck::Settled;
        outgoing.set_cork(self.options.cork);
        slot.outgoing = Some(outgoing);
        match self.options.eager_write {
            Eagerness::Auto => self.backend.submit_send(slot),
            Eagerness::On => {}
            Eagerness::Off => {
                slot.writable = false;
                self.backend.await_room(slot);
            }
        }
        if !slot.send_submitted {
            direct::transmit(slot, &mut self.files);
        }
    }

    pub fn try_send(&mut self, token: Token, bytes: &[u8], has_more: bool) -> usize {
        let slot = &mut self.slots[token];
        assert!(slot.outgoing.is_none(), "one send at a time");
        direct::send_once(slot, bytes, has_more && self.options.cork)
    }

    pub fn expect_input(&mut self, token: Token) {
        let slot = &mut self.slots[token];
        slot.readable |= !slot.receiving;
    }

    pub fn expect_bulk(&mut self, token: Token) {
        self.slots[token].expects_bulk = true;
    }

    pub fn is_sending(&self, token: Token) -> bool {
        self.slots[token].outgoing.is_some()
    }

    pub fn is_send_blocked(&self, token: Token) -> bool {
        let slot = &self.slots[token];
        slot.outgoing.is_some() && !slot.send_submitted
    }

    pub fn bytes_unsent(&self, token: Token) -> u64 {
        self.slots[token].outgoing.as_ref().map_or(0, Outgoing::len)
    }

    pub fn peer_has_closed(&self, token: Token) -> bool {
        let slot = &self.slots[token];
        slot.hung_up || slot.input_end.is_some()
    }

    pub fn bytes_sent(&self, token: Token) -> u64 {
        self.slots[token].bytes_sent
    }

    pub fn poll_flush(&mut self, token: Token, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let slot = &mut self.slots[token];
        if slot.send_submitted {
            slot.writer = Some(cx.waker().clone());
            self.backend.skip_next_sleep();
            return Poll::Pending;
        }
        direct::transmit(slot, &mut self.files);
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
            self.await_input(token);
            return Poll::Pending;
        }
        if slot.outgoing.is_some() || slot.send_error.is_some() {
            ready!(self.poll_flush(token, cx))?;
        }
        self.poll_recv(token, cx)
    }
}

fn send_failure(errno: Errno) -> io::Error {
    if errno == FILE_CHANGED {
        io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "the file changed while it was being sent",
        )
    } else {
        errno.into()
    }
}
