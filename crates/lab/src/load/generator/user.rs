//! The connections of one simulated user, which no other user's requests take.
//!
//! A request goes to one that has room, or else opens another, so it never waits for a reply.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use highwater_io::spawn;
use highwater_io::task::{self, TaskId};

use super::pool::Pending;
use super::{Group, worker};

#[derive(Default)]
pub struct User {
    /// Their workers end only once the user has left, and then this is empty.
    free: RefCell<Vec<(TaskId, Inbox)>>,
    has_left: Cell<bool>,
}

type Inbox = Rc<Cell<Option<Pending>>>;

/// A worker's tie to its user.
pub struct UserHandle {
    user: Rc<User>,
    inbox: Inbox,
}

impl User {
    pub fn send(self: &Rc<Self>, group: &Rc<Group>, pending: Pending) {
        if let Some((worker, inbox)) = self.free.borrow_mut().pop() {
            inbox.set(Some(pending));
            return worker.wake();
        }
        let owner = UserHandle {
            user: Rc::clone(self),
            inbox: Rc::new(Cell::new(Some(pending))),
        };
        spawn(worker::run(Rc::clone(group), Some(owner)));
    }

    /// Has each connection closed, once it has nothing more to do.
    pub fn leave(&self) {
        self.has_left.set(true);
        for (worker, _) in self.free.take() {
            worker.wake();
        }
    }
}

impl UserHandle {
    pub fn take(&self) -> Option<Pending> {
        self.inbox.take()
    }

    pub fn expects_more(&self) -> bool {
        !self.user.has_left.get() || self.inbox.get().is_some()
    }

    /// Has the current task woken when the user has a request for it, or leaves.
    pub fn wait_for_request(&self) {
        let mut free = self.user.free.borrow_mut();
        let listed = free.iter().any(|(_, inbox)| Rc::ptr_eq(inbox, &self.inbox));
        if !listed && !self.user.has_left.get() && self.inbox.get().is_none() {
            free.push((task::current(), Rc::clone(&self.inbox)));
        }
    }
}
