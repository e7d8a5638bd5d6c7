//! Receives and sends as plain non-blocking system calls, each bounded so that one busy socket
//! cannot keep a turn to itself.

use std::os::fd::RawFd;

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::file_sender::FileSender;
use super::slot::{Slot, Token};
use crate::buffer::{self, Buffer};
use crate::meter::{self, Call, Count};
use crate::outgoing::Gathered;

/// The most that one call of [`transmit`] sends: about 0.1 ms of work.
pub const MAX_SEND_BYTES: usize = 1 << 20;
/// The most receives that one socket makes in a row within a turn.
const MAX_READS_IN_A_ROW: u32 = 4;
/// After a shorter read, a socket goes back to small receive buffers.
const MIN_BULK_READ_BYTES: usize = 4096;

#[derive(Default)]
pub struct ReadBudget {
    socket: Option<Token>,
    spent: u32,
}

impl ReadBudget {
    pub fn spend(&mut self, socket: Token) -> bool {
        if self.socket.replace(socket) != Some(socket) {
            self.spent = 0;
        }
        self.spent += 1;
        self.spent <= MAX_READS_IN_A_ROW
    }
}

pub fn receive(slot: &mut Slot) {
    // A short read has emptied the socket, which saves the read that would say so.
    slot.readable = read(slot) == Read::Full || slot.readable && slot.hung_up;
}

/// Reads until a read would block, the input ends, or the budget is spent.
pub fn receive_all(slot: &mut Slot, budget: &mut ReadBudget) {
    while read(slot) != Read::Nothing && budget.spend(slot.token) {}
    slot.may_have_ended &= slot.readable;
    // The reads reached the end of the input, so the peer has hung up.
    slot.hung_up |= slot.input_end.is_some();
}

#[derive(PartialEq, Eq)]
enum Read {
    Full,
    Short,
    Nothing,
}

#[inline]
fn read(slot: &mut Slot) -> Read {
    let mut bytes = match slot.expects_bulk {
        true => buffer::take_large(),
        false => buffer::take(),
    };
    let result = meter::call(Call::Read, || {
        let room = spare_capacity(&mut bytes);
        rustix::net::recv(slot.borrow_fd(), room, RecvFlags::DONTWAIT)
    });
    let is_full = bytes.len() == bytes.capacity();
    let mut bytes = Buffer::new(bytes);
    if slot.expects_bulk {
        slot.expects_bulk = bytes.is_empty() || bytes.len() >= MIN_BULK_READ_BYTES;
        bytes.shrink();
    }
    slot.inbound.append(bytes);
    match result {
        Ok((0, _)) => slot.input_end = Some(Ok(())),
        Ok(_) if is_full => return Read::Full,
        Ok(_) => return Read::Short,
        Err(Errno::AGAIN) => {
            meter::add(Count::ReadsBlocked, 1);
            slot.readable = false;
        }
        Err(errno) => slot.input_end = Some(Err(errno)),
    }
    Read::Nothing
}

/// Sends until the slot's send is done or failed, the socket is full, or [`MAX_SEND_BYTES`] are
/// sent.
pub fn transmit(slot: &mut Slot, files: &mut FileSender) {
    let mut sent = 0;
    while slot.outgoing.is_some() && slot.writable && sent < MAX_SEND_BYTES {
        match meter::call(Call::Write, || send_front(slot, files)) {
            Ok(count) => {
                slot.on_sent(count);
                sent += count;
            }
            Err(Errno::INTR) => {}
            Err(errno) => {
                meter::add(Count::WritesBlocked, (errno == Errno::AGAIN).into());
                slot.on_send_error(errno);
            }
        }
    }
}

pub fn send_once(slot: &mut Slot, bytes: &[u8], corks: bool) -> usize {
    if !slot.writable || slot.send_error.is_some() {
        return 0;
    }
    let mut flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    flags.set(SendFlags::MORE, corks);
    let sent = meter::call(Call::Write, || {
        rustix::net::send(slot.borrow_fd(), bytes, flags)
    });
    match sent {
        Ok(count) => slot.on_sent(count),
        Err(Errno::AGAIN | Errno::INTR) => {}
        Err(errno) => slot.on_send_error(errno),
    }
    sent.unwrap_or(0)
}

fn send_front(slot: &mut Slot, files: &mut FileSender) -> Result<usize, Errno> {
    files.send(slot).unwrap_or_else(|| {
        let outgoing = slot.outgoing.as_mut().expect("a send in progress");
        // SAFETY: the slot's send is unchanged since it was gathered.
        unsafe { send_memory(slot.fd, outgoing.gather()) }
    })
}

/// # Safety
/// The pointers in `memory` must still hold.
pub unsafe fn send_memory(socket: RawFd, memory: Gathered) -> Result<usize, Errno> {
    let count = match memory.only {
        // SAFETY: the caller vouches for the vector.
        Some(only) => unsafe { libc::send(socket, only.iov_base, only.iov_len, memory.flags) },
        // SAFETY: and for the message and all of its vectors.
        None => unsafe { libc::sendmsg(socket, memory.message, memory.flags) },
    };
    usize::try_from(count).map_err(|_| last_errno())
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
