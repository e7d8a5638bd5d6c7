//! The io_uring backend: one `io_uring_enter` carries all of a turn's receives, sends and closes.
//!
//! A send is submitted with `MSG_DONTWAIT`, so the kernel is done with its memory when the enter
//! returns, and it posts a completion only if it fell short. What is left of it is then sent by
//! plain system calls. With a polling thread an enter proves nothing, so every send posts its
//! completion. Descriptors are ordinary ones, which keeps `sendfile` and `TCP_INFO` usable.

pub(crate) mod provided;
pub(crate) mod ring;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use io_uring::squeue::Flags;
use io_uring::types::Fd;
use io_uring::{cqueue, opcode};
use rustix::io::Errno;

use super::Backend;
use super::slot::{Events, Interest, Receives, Slot, Slots, Token};
use crate::meter::{self, Count};
use crate::{Buffer, Options};
use ring::{Completion, Ring};

/// `IORING_RECVSEND_POLL_FIRST`: skip the attempt that would find nothing.
const POLL_FIRST: u16 = 1;

/// A longer send is a plain system call, made at once: its copy dwarfs a system call, and bytes
/// that were just received are still in the processor's cache.
const MAX_BATCHED_SEND_BYTES: usize = 48 * 1024;

#[derive(Clone, Copy)]
enum Operation {
    Receive,
    Send,
    PollRead,
    PollWrite,
    /// A close or a cancel, whose result changes nothing.
    Ignored,
}

impl Operation {
    fn tag(self, token: Token) -> u64 {
        (self as u64) << Token::SPARE_SHIFT | token.bits()
    }

    fn of(tag: u64) -> Self {
        const ALL: [Operation; 4] = [
            Operation::Receive,
            Operation::Send,
            Operation::PollRead,
            Operation::PollWrite,
        ];
        ALL.get((tag >> Token::SPARE_SHIFT) as usize)
            .copied()
            .unwrap_or(Self::Ignored)
    }
}

pub struct Uring {
    ring: Ring,
    completions: Vec<Completion>,
    /// Sends that have succeeded unless a completion says otherwise.
    sends: Vec<Token>,
    /// Receives that found no buffer, oldest first.
    starved: VecDeque<Token>,
    hurried: bool,
}

impl Uring {
    pub fn new(options: &Options) -> io::Result<Self> {
        Ok(Self {
            ring: Ring::new(options)?,
            completions: Vec::new(),
            sends: Vec::new(),
            starved: VecDeque::new(),
            hurried: false,
        })
    }

    fn complete(&mut self, completion: Completion, slots: &mut Slots) {
        let Completion {
            tag,
            result,
            flags,
            data,
        } = completion;
        let token = Token::from_bits(tag);
        let result = usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
        let Some(slot) = slots.get(token) else { return };
        match Operation::of(tag) {
            Operation::Send => settle_send(slots, token, Some(result)),
            _ if slot.closed => {}
            Operation::Receive => self.on_receive(slot, result, data, flags),
            Operation::PollRead => {
                slot.armed.read = false;
                slot.on_events(poll_events(result));
            }
            Operation::PollWrite => {
                slot.armed.write = false;
                slot.on_events(poll_events(result));
            }
            Operation::Ignored => {}
        }
    }

    fn on_receive(
        &mut self,
        slot: &mut Slot,
        result: Result<usize, Errno>,
        data: Buffer,
        flags: u32,
    ) {
        slot.receiving = cqueue::more(flags);
        meter::add(Count::Reads, usize::from(result.is_ok()));
        match result {
            Ok(0) => slot.input_end = Some(Ok(())),
            Ok(_) => {
                if slot.receives == Receives::First {
                    slot.receives = Receives::Multishot;
                } else if slot.receives == Receives::Multishot && !slot.inbound.is_empty() {
                    slot.receives = Receives::OnDemand;
                    self.cancel(Operation::Receive, slot.token);
                }
                slot.inbound.append(data);
                slot.readable = !slot.receiving && cqueue::sock_nonempty(flags);
            }
            Err(Errno::NOBUFS) => {
                slot.receiving = true;
                return self.starved.push_back(slot.token);
            }
            Err(Errno::CANCELED | Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => slot.input_end = Some(Err(errno)),
        }
        slot.wake_reader();
    }

    /// Resubmits only as many receives as there are buffers, or the rest would fail in every turn.
    fn feed_starved(&mut self, slots: &mut Slots) {
        for _ in 0..provided::COUNT {
            let Some(token) = self.starved.pop_front() else {
                return;
            };
            if let Some(slot) = slots.get(token).filter(|slot| !slot.closed) {
                self.await_input(slot);
            }
        }
        self.hurried = true;
    }

    fn cancel(&mut self, operation: Operation, token: Token) {
        let entry = opcode::AsyncCancel::new(operation.tag(token))
            .build()
            .flags(Flags::SKIP_SUCCESS);
        // SAFETY: a cancel points to no memory.
        unsafe {
            self.ring
                .push(entry.user_data(Operation::Ignored.tag(token)))
        };
    }

    fn poll(&mut self, slot: &Slot, operation: Operation, interest: Interest) {
        let entry = opcode::PollAdd::new(Fd(slot.fd), Events::wanted_for(interest).0).build();
        // SAFETY: a poll points to no memory.
        unsafe { self.ring.push(entry.user_data(operation.tag(slot.token))) };
    }
}

impl Backend for Uring {
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = if std::mem::take(&mut self.hurried) {
            Some(Duration::ZERO)
        } else {
            timeout
        };
        self.ring.enter(timeout, &mut self.completions)
    }

    fn dispatch(&mut self, slots: &mut Slots) {
        let all_submitted = self.ring.is_polled() || self.ring.is_settled();
        let mut completions = std::mem::take(&mut self.completions);
        meter::add(Count::Events, completions.len());
        for completion in completions.drain(..) {
            self.complete(completion, slots);
        }
        self.completions = completions;
        if all_submitted {
            self.sends
                .drain(..)
                .for_each(|token| settle_send(slots, token, None));
        } else {
            self.hurried = true;
        }
        self.feed_starved(slots);
    }

    fn arm(&mut self, slot: &mut Slot, interest: Interest) {
        if interest.read && !std::mem::replace(&mut slot.armed.read, true) {
            self.poll(slot, Operation::PollRead, Interest::READ);
        }
        if interest.write && !std::mem::replace(&mut slot.armed.write, true) {
            self.poll(slot, Operation::PollWrite, Interest::WRITE);
        }
    }

    fn await_input(&mut self, slot: &mut Slot) {
        let entry = if slot.receives == Receives::Multishot {
            opcode::RecvMulti::new(Fd(slot.fd), provided::GROUP).build()
        } else {
            // A socket that has just sent has no input yet, so the kernel polls before it tries.
            opcode::Recv::new(Fd(slot.fd), std::ptr::null_mut(), 0)
                .buf_group(provided::GROUP)
                .ioprio(if slot.send_submitted { POLL_FIRST } else { 0 })
                .build()
                .flags(Flags::BUFFER_SELECT)
        };
        slot.receiving = true;
        // SAFETY: the receive points to no memory: it takes a buffer that the ring owns.
        unsafe {
            self.ring
                .push(entry.user_data(Operation::Receive.tag(slot.token)))
        };
    }

    fn submit_send(&mut self, slot: &mut Slot) {
        let Some(outgoing) = &mut slot.outgoing else {
            return;
        };
        let memory = outgoing.gather();
        if memory.len as u64 != outgoing.len() || memory.len > MAX_BATCHED_SEND_BYTES {
            return;
        }
        // With `MSG_WAITALL` a short send counts as a failure, and so posts its completion.
        let flags = memory.flags | libc::MSG_WAITALL;
        let entry = match memory.only {
            Some(only) => opcode::Send::new(Fd(slot.fd), only.iov_base.cast(), only.iov_len as u32)
                .flags(flags)
                .build(),
            None => opcode::SendMsg::new(Fd(slot.fd), memory.message)
                .flags(flags as u32)
                .build(),
        };
        slot.send_submitted = true;
        meter::add(Count::Writes, 1);
        let mut entry = entry.user_data(Operation::Send.tag(slot.token));
        if !self.ring.is_polled() {
            self.sends.push(slot.token);
            entry = entry.flags(Flags::SKIP_SUCCESS);
        }
        // SAFETY: while `send_submitted` is set, the slot and its send are neither changed nor freed.
        unsafe { self.ring.push(entry) };
    }

    fn skip_next_sleep(&mut self) {
        self.hurried |= !self.ring.is_polled();
    }

    fn forget(&mut self, slot: &mut Slot) {
        let pending = [
            (slot.receiving, Operation::Receive),
            (slot.armed.read, Operation::PollRead),
            (slot.armed.write, Operation::PollWrite),
        ];
        for (_, operation) in pending.into_iter().filter(|(pending, _)| *pending) {
            self.cancel(operation, slot.token);
        }
    }

    fn close(&mut self, slot: &mut Slot) {
        // A pending operation would keep the socket open.
        self.forget(slot);
        let entry = opcode::Close::new(Fd(slot.fd))
            .build()
            .flags(Flags::SKIP_SUCCESS);
        // SAFETY: a close points to no memory, and the slot gives up the descriptor that it owns.
        unsafe {
            self.ring
                .push(entry.user_data(Operation::Ignored.tag(slot.token)))
        };
    }

    fn batches(&self) -> bool {
        true
    }
}

/// Ends a submitted send, with its completion's result or else as a success.
fn settle_send(slots: &mut Slots, token: Token, result: Option<Result<usize, Errno>>) {
    let Some(slot) = slots.get(token).filter(|slot| slot.send_submitted) else {
        return;
    };
    if slot.closed {
        return slots.remove(token);
    }
    slot.send_submitted = false;
    let whole = slot
        .outgoing
        .as_ref()
        .map_or(0, |outgoing| outgoing.len() as usize);
    match result.unwrap_or(Ok(whole)) {
        Ok(count) => slot.on_sent(count),
        Err(errno) => {
            meter::add(Count::WritesBlocked, usize::from(errno == Errno::AGAIN));
            slot.on_send_error(errno);
        }
    }
    slot.wake_writer();
    if std::mem::take(&mut slot.reader_follows_send)
        && result.is_some_and(|result| result != Ok(whole))
    {
        slot.wake_reader();
    }
}

fn poll_events(result: Result<usize, Errno>) -> Events {
    Events(result.map_or(libc::POLLERR as u32, |bits| bits as u32))
}
