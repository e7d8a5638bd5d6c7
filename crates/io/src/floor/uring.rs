//! The floor on io_uring: a multishot accept, multishot receives, and sends that post no completion.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use io_uring::{cqueue, opcode};

use super::Canned;
use crate::driver::uring::provided::GROUP;
use crate::driver::uring::ring::{Completion, Ring};
use crate::{Options, buffer};

/// A receive's tag is its descriptor. These two are no descriptor.
const ACCEPT: u64 = u64::MAX;
const UNWATCHED: u64 = u64::MAX - 1;

pub fn serve(listener: OwnedFd, canned: Canned) -> io::Result<Infallible> {
    let options = Options::default();
    buffer::set_size(options.receive_size);
    let mut floor = Floor {
        ring: Ring::new(&options)?,
        listener,
        canned,
    };
    let mut completions = Vec::new();
    floor.accept();
    loop {
        floor.ring.enter(None, &mut completions)?;
        for completion in completions.drain(..) {
            floor.complete(&completion);
        }
    }
}

struct Floor {
    ring: Ring,
    listener: OwnedFd,
    canned: Canned,
}

impl Floor {
    fn complete(&mut self, completion: &Completion) {
        let (result, more) = (completion.result, cqueue::more(completion.flags));
        match completion.tag {
            UNWATCHED => {}
            ACCEPT => {
                if result >= 0 {
                    self.receive(result);
                }
                if !more {
                    self.accept();
                }
            }
            fd if result > 0 => {
                self.reply(fd as RawFd);
                if !more && !self.canned.then_close {
                    self.receive(fd as RawFd);
                }
            }
            fd if result == -libc::ENOBUFS => self.receive(fd as RawFd),
            fd => self.close(fd as RawFd),
        }
    }

    fn accept(&mut self) {
        self.push(
            opcode::AcceptMulti::new(Fd(self.listener.as_raw_fd()))
                .build()
                .user_data(ACCEPT),
        );
    }

    fn receive(&mut self, fd: RawFd) {
        let entry = if self.canned.then_close {
            opcode::Recv::new(Fd(fd), std::ptr::null_mut(), 0)
                .buf_group(GROUP)
                .build()
                .flags(Flags::BUFFER_SELECT)
        } else {
            opcode::RecvMulti::new(Fd(fd), GROUP).build()
        };
        self.push(entry.user_data(fd as u64));
    }

    fn reply(&mut self, fd: RawFd) {
        let Canned { reply, then_close } = self.canned;
        let more = if then_close { libc::MSG_MORE } else { 0 };
        let send = opcode::Send::new(Fd(fd), reply.as_ptr(), reply.len() as u32)
            .flags(libc::MSG_NOSIGNAL | libc::MSG_WAITALL | more)
            .build();
        let link = if then_close {
            Flags::IO_HARDLINK
        } else {
            Flags::empty()
        };
        self.push(send.flags(Flags::SKIP_SUCCESS | link).user_data(UNWATCHED));
        if then_close {
            self.close(fd);
        }
    }

    fn close(&mut self, fd: RawFd) {
        self.push(
            opcode::Close::new(Fd(fd))
                .build()
                .flags(Flags::SKIP_SUCCESS)
                .user_data(UNWATCHED),
        );
    }

    fn push(&mut self, entry: Entry) {
        // SAFETY: the only memory that an entry here points to is the static reply.
        unsafe { self.ring.push(entry) };
    }
}
