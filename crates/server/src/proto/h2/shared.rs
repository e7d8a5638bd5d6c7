//! What a connection's task shares with `h2` and with the tasks of its streams.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;

use bytes::Bytes;
use highwater_io::{Buffer, Outgoing};

use crate::proto::Context;

/// About how much content the streams of one connection keep ready between them.
const READY_BYTES: usize = 256 << 10;
/// Each may keep at least a whole frame ready. Larger pieces are mapped afresh by the allocator.
const PIECE_BYTES: std::ops::RangeInclusive<usize> = 16 << 10..=112 << 10;

pub struct Shared {
    pub context: Rc<Context>,
    /// Received, and not yet read by `h2`.
    pub input: RefCell<Buffer>,
    /// How much of that `h2` may still read in this turn.
    pub input_share: Cell<usize>,
    /// Written by `h2`, and not yet handed to the socket.
    pub output: RefCell<Option<Outgoing>>,
    /// Whether `h2` has more to write than the output took.
    pub is_backed_up: Cell<bool>,
    /// The content that `h2` last looked at, which is what it is about to write.
    pub offered: Cell<Option<Bytes>>,
    /// What `h2` holds of the content that the streams' tasks have fetched.
    pub waiting: Cell<usize>,
    /// Content that has moved, either way.
    pub moved: Cell<u64>,
    /// Responses, and pieces of streamed ones.
    pub messages: Cell<u64>,
    roles: [Cell<usize>; 4],
    connection: Waker,
}

/// What a stream is doing, as far as the connection's timeouts care.
#[derive(Clone, Copy)]
pub enum Role {
    /// It has a task.
    Exchange,
    /// A handler holds its request's body.
    Reader,
    /// It waits for the client to take content.
    Held,
    /// It waits for the client to send content.
    Starved,
}

/// Counts a stream in a role until it is dropped.
pub struct Mark(Rc<Shared>, Role);

impl Shared {
    pub fn new(context: Rc<Context>, connection: Waker) -> Self {
        Self {
            context,
            input: RefCell::default(),
            input_share: Cell::new(0),
            output: RefCell::default(),
            is_backed_up: Cell::new(false),
            offered: Cell::new(None),
            waiting: Cell::new(0),
            moved: Cell::new(0),
            messages: Cell::new(0),
            roles: Default::default(),
            connection,
        }
    }

    pub fn count(&self, role: Role) -> usize {
        self.roles[role as usize].get()
    }

    pub fn mark(self: &Rc<Self>, role: Role) -> Mark {
        self.roles[role as usize].update(|count| count + 1);
        if matches!(role, Role::Held | Role::Starved) {
            self.connection.wake_by_ref();
        }
        Mark(Rc::clone(self), role)
    }

    pub fn has_other_tasks(&self) -> bool {
        self.count(Role::Exchange) + self.count(Role::Reader) > 0
    }

    /// How much content one stream may have waiting in `h2` before it fetches more.
    pub fn piece_bytes(&self) -> usize {
        let room = READY_BYTES.saturating_sub(self.waiting.get());
        let share = room / self.count(Role::Exchange).max(1);
        share.clamp(*PIECE_BYTES.start(), *PIECE_BYTES.end())
    }

    pub fn count_moved(&self, bytes: usize) {
        self.moved.update(|moved| moved + bytes as u64);
    }

    pub fn count_message(&self) {
        self.messages.update(|count| count + 1);
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        let Self(shared, role) = self;
        shared.roles[*role as usize].update(|count| count - 1);
        if matches!(role, Role::Exchange) {
            shared.connection.wake_by_ref();
        }
    }
}
