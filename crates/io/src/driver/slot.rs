//! What the loop remembers about each descriptor.
//!
//! Events name a slot and its generation, so a late one never reaches the slot's next owner.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::os::fd::{BorrowedFd, RawFd};
use std::task::Waker;

use rustix::io::Errno;

use crate::{Buffer, Outgoing};

/// A slot of this thread's driver. Not `Send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(u64, PhantomData<*const ()>);

impl Token {
    /// The bits above a token's, which a backend may use as it likes.
    pub const SPARE_SHIFT: u32 = 56;

    pub fn from_bits(bits: u64) -> Self {
        Self(bits & ((1 << Self::SPARE_SHIFT) - 1), PhantomData)
    }

    /// Names no slot.
    pub fn nobody() -> Self {
        Self::from_bits(u64::MAX)
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    fn index(self) -> usize {
        self.0 as u32 as usize
    }

    fn next_generation(self) -> Self {
        Self::from_bits(self.0 + (1 << 32))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    pub read: bool,
    pub write: bool,
}

impl Interest {
    pub const READ: Self = Self {
        read: true,
        write: false,
    };
    pub const WRITE: Self = Self {
        read: false,
        write: true,
    };
    pub const NONE: Self = Self {
        read: false,
        write: false,
    };

    pub fn and(self, more: Self) -> Self {
        Self {
            read: self.read | more.read,
            write: self.write | more.write,
        }
    }
}

/// `poll`'s event bits, which epoll and io_uring share.
#[derive(Clone, Copy, Debug)]
pub struct Events(pub u32);

impl Events {
    const BROKEN: u32 = (libc::POLLERR | libc::POLLHUP | libc::POLLNVAL) as u32;

    pub fn wanted_for(interest: Interest) -> Self {
        let read = if interest.read {
            libc::POLLIN | libc::POLLRDHUP
        } else {
            0
        };
        let write = if interest.write { libc::POLLOUT } else { 0 };
        Self((read | write) as u32)
    }

    pub fn readable(self) -> bool {
        self.0 & libc::POLLIN as u32 != 0 || self.hung_up()
    }

    pub fn writable(self) -> bool {
        self.0 & (libc::POLLOUT as u32 | Self::BROKEN) != 0
    }

    pub fn hung_up(self) -> bool {
        self.0 & (libc::POLLRDHUP as u32 | Self::BROKEN) != 0
    }
}

/// How far a socket has come with io_uring's receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Receives {
    /// Nothing received yet. Many connections need one receive only, and no cancelling.
    #[default]
    First,
    /// Alternates requests and replies with its peer, so one multishot receive is enough.
    Multishot,
    /// Has sent faster than its task reads, so each receive is asked for: back-pressure.
    OnDemand,
}

/// A listener may delay the ACK of a connection's first bytes, so that the reply carries it. A peer
/// that uses Nagle's algorithm would then hold the rest of its request back for 40 ms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstAck {
    NotOwed,
    Owed,
    Settled,
}

pub struct Slot {
    pub token: Token,
    pub fd: RawFd,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    pub inbound: Buffer,
    /// How the input ended, to be reported after `inbound`.
    pub input_end: Option<Result<(), Errno>>,
    pub outgoing: Option<Outgoing>,
    pub send_error: Option<Errno>,
    pub bytes_sent: u64,
    /// Whether a read may succeed without waiting for an event.
    pub readable: bool,
    pub writable: bool,
    /// The input ends after what the kernel holds, and no further event will say so.
    pub hung_up: bool,
    /// Merged events may hide a hang-up, so a short read does not prove that the socket is drained.
    pub may_have_ended: bool,
    /// What the backend is waiting for.
    pub armed: Interest,
    /// The kernel has pointers into `outgoing`.
    pub send_submitted: bool,
    /// The reader is to be woken only when the submitted send has been settled.
    pub reader_follows_send: bool,
    /// The owner has gone, and only the submitted send keeps the slot.
    pub closed: bool,
    pub receiving: bool,
    /// Its own reads take a large buffer.
    pub expects_bulk: bool,
    pub first_ack: FirstAck,
    pub receives: Receives,
}

impl Slot {
    fn new(token: Token, fd: RawFd) -> Self {
        Self {
            token,
            fd,
            reader: None,
            writer: None,
            inbound: Buffer::default(),
            input_end: None,
            outgoing: None,
            send_error: None,
            bytes_sent: 0,
            readable: false,
            writable: true,
            hung_up: false,
            may_have_ended: false,
            armed: Interest::default(),
            send_submitted: false,
            reader_follows_send: false,
            closed: false,
            receiving: false,
            expects_bulk: false,
            first_ack: FirstAck::NotOwed,
            receives: Receives::First,
        }
    }

    pub fn borrow_fd(&self) -> BorrowedFd<'_> {
        assert!(self.fd >= 0 && !self.closed);
        // SAFETY: a descriptor stays open while its slot is in use and not marked closed.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    /// Acknowledges the first bytes, if the task wants more of them before it replies.
    #[inline]
    pub fn settle_first_ack(&mut self) {
        if self.first_ack == FirstAck::Owed {
            self.first_ack = FirstAck::Settled;
            // A Unix socket refuses, and needs none.
            let _ = crate::tcp::set_quick_ack(self.borrow_fd(), true);
        }
    }

    pub fn on_events(&mut self, events: Events) {
        self.hung_up |= events.hung_up();
        if events.readable() {
            self.readable = true;
            self.wake_reader();
        }
        if events.writable() {
            self.writable = true;
            self.wake_writer();
        }
    }

    pub fn wake_reader(&mut self) {
        if let Some(waker) = self.reader.take() {
            waker.wake();
        }
    }

    pub fn wake_writer(&mut self) {
        if let Some(waker) = self.writer.take() {
            waker.wake();
        }
    }

    /// Notes that the kernel took `count` bytes of the send.
    pub fn on_sent(&mut self, count: usize) {
        self.bytes_sent += count as u64;
        match &mut self.outgoing {
            Some(outgoing) if outgoing.len() > count as u64 => outgoing.advance(count),
            _ => self.outgoing = None,
        }
    }

    pub fn on_send_error(&mut self, errno: Errno) {
        if errno == Errno::AGAIN {
            self.writable = false;
        } else {
            self.outgoing = None;
            self.send_error = Some(errno);
        }
        // We ran out of memory, not the peer, which would wait for ever for the lost bytes.
        if matches!(errno, Errno::NOBUFS | Errno::NOMEM) {
            self.input_end.get_or_insert(Err(errno));
            self.wake_reader();
        }
    }
}

#[derive(Default)]
pub struct Slots {
    table: Vec<Slot>,
    free: Vec<u32>,
}

impl Slots {
    pub fn insert(&mut self, fd: RawFd) -> &mut Slot {
        let index = self
            .free
            .pop()
            .map_or(self.table.len(), |index| index as usize);
        if index == self.table.len() {
            self.table
                .push(Slot::new(Token::from_bits(index as u64), fd));
        }
        let slot = &mut self.table[index];
        slot.fd = fd;
        slot
    }

    pub fn remove(&mut self, token: Token) {
        self[token] = Slot::new(token.next_generation(), -1);
        self.free.push(token.index() as u32);
    }

    /// The slot that an event names, unless the event is late.
    #[inline]
    pub fn get(&mut self, token: Token) -> Option<&mut Slot> {
        self.table
            .get_mut(token.index())
            .filter(|slot| slot.token == token)
    }
}

impl Index<Token> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, token: Token) -> &Slot {
        let slot = &self.table[token.index()];
        assert!(slot.token == token, "a socket outlived its loop");
        slot
    }
}

impl IndexMut<Token> for Slots {
    #[inline]
    fn index_mut(&mut self, token: Token) -> &mut Slot {
        self.get(token).expect("a socket outlived its loop")
    }
}
