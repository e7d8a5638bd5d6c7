//! The connections of one simulated user, which no other user's requests take.
//!
//! A request goes to one that has room, or else opens another, so it never waits for a reply.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use highwater_io::spawn;
use highwater_io::task::{self, TaskId};

use super::pool::Ticket;
use super::{Lane, worker};

#[derive(Default)]
pub struct User {
    /// Their workers end only once the user has left, and then this is empty.
    free: RefCell<Vec<(TaskId, Inbox)>>,
    has_left: Cell<bool>,
}

type Inbox = Rc<Cell<Option<Ticket>>>;

/// A worker's tie to its user.
pub struct Seat {
    user: Rc<User>,
    inbox: Inbox,
}

impl User {
    pub fn send(self: &Rc<Self>, lane: &Rc<Lane>, ticket: Ticket) {
        if let Some((worker, inbox)) = self.free.borrow_mut().pop() {
            inbox.set(Some(ticket));
            return worker.wake();
        }
        let seat = Seat {
            user: Rc::clone(self),
            inbox: Rc::new(Cell::new(Some(ticket))),
        };
        spawn(worker::run(Rc::clone(lane), Some(seat)));
    }

    /// Has each connection closed, once it has nothing more to do.
    pub fn leave(&self) {
        self.has_left.set(true);
        for (worker, _) in self.free.take() {
            worker.wake();
        }
    }
}

impl Seat {
    pub fn take(&self) -> Option<Ticket> {
        self.inbox.take()
    }

    pub fn expects_more(&self) -> bool {
        !self.user.has_left.get() || self.inbox.get().is_some()
    }

    /// Has the current task woken when the user has a request for it, or leaves.
    pub fn offer_room(&self) {
        let mut free = self.user.free.borrow_mut();
        let listed = free.iter().any(|(_, inbox)| Rc::ptr_eq(inbox, &self.inbox));
        if !listed && !self.user.has_left.get() && self.inbox.get().is_none() {
            free.push((task::current(), Rc::clone(&self.inbox)));
        }
    }
}
