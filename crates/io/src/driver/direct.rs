//! Receives and sends as plain non-blocking system calls, each bounded so that one busy socket
//! cannot keep a turn to itself.

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::slot::{Slot, Token};
use crate::buffer::{self, Buffer};

/// Stands for a file that ended before its range did. No socket call gives this error.
pub const FILE_SHRANK: Errno = Errno::NODATA;

/// The most that one call of [`transmit`] sends: about 0.1 ms of work.
const SEND_SHARE: usize = 1 << 20;
/// The most receives that one socket makes in a row within a turn.
const READ_SHARE: u32 = 4;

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
        self.spent <= READ_SHARE
    }
}

pub fn receive(slot: &mut Slot) {
    let mut bytes = buffer::take();
    let result = rustix::net::recv(
        slot.borrow_fd(),
        spare_capacity(&mut bytes),
        RecvFlags::DONTWAIT,
    );
    // A short read has emptied the socket, which saves the read that would say so.
    slot.readable = bytes.len() == bytes.capacity() || slot.hung_up;
    slot.inbound.append(Buffer::new(bytes));
    match result {
        Ok((0, _)) => slot.input_end = Some(Ok(())),
        Ok(_) => {}
        Err(Errno::AGAIN) => slot.readable = false,
        Err(errno) => slot.input_end = Some(Err(errno)),
    }
}

/// Sends until the slot's send is done or failed, the socket is full, or the share is spent.
pub fn transmit(slot: &mut Slot) {
    let mut sent = 0;
    while slot.outgoing.is_some() && slot.writable && sent < SEND_SHARE {
        match send_front(slot) {
            Ok(count) => {
                slot.on_sent(count);
                sent += count;
            }
            Err(Errno::INTR) => {}
            Err(errno) => slot.on_send_error(errno),
        }
    }
}

fn send_front(slot: &mut Slot) -> Result<usize, Errno> {
    if let Some((file, range)) = slot
        .outgoing
        .as_ref()
        .and_then(|outgoing| outgoing.next_file())
    {
        let count = SEND_SHARE.min((range.end - range.start) as usize);
        let mut offset = range.start;
        return match rustix::fs::sendfile(slot.borrow_fd(), file, Some(&mut offset), count)? {
            0 => Err(FILE_SHRANK),
            count => Ok(count),
        };
    }
    let memory = slot.outgoing.as_mut().expect("a send in progress").gather();
    let count = match memory.only {
        // SAFETY: the vector points into the slot's send, which is unchanged since `gather`.
        Some(only) => unsafe { libc::send(slot.fd, only.iov_base, only.iov_len, memory.flags) },
        // SAFETY: as above, for the message and all of its vectors.
        None => unsafe { libc::sendmsg(slot.fd, memory.message, memory.flags) },
    };
    usize::try_from(count).map_err(|_| last_errno())
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
