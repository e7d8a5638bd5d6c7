//! The connections of one simulated user, which no other user's requests take.
//!
//! A request goes to a connection that has room, or else opens another. At the limit it waits.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::rc::Rc;

use highwater_io::spawn;
use highwater_io::task::{self, TaskId};

use super::pool::Pending;
use super::{Group, worker};

#[derive(Default)]
pub struct User {
    /// The workers that have room. They end only once the user has left, and then this is empty.
    free: RefCell<Vec<(TaskId, Inbox)>>,
    /// Requests that found no free worker, when no more may be started.
    queue: RefCell<VecDeque<Pending>>,
    /// How many more workers may be started. `None` for any number.
    workers_left: Cell<Option<u32>>,
    has_left: Cell<bool>,
    source: Option<IpAddr>,
    /// Whether its request says `Connection: close`.
    announces_close: bool,
}

type Inbox = Rc<Cell<Option<Pending>>>;

/// What a worker holds of the user that it serves.
pub struct UserHandle {
    user: Rc<User>,
    inbox: Inbox,
}

impl User {
    pub fn with_limit(connections: u32, source: Option<IpAddr>) -> Rc<Self> {
        Rc::new(Self {
            workers_left: Cell::new(Some(connections)),
            source,
            ..Self::default()
        })
    }

    /// Sends one request on a connection of its own.
    pub fn send_one(group: &Rc<Group>, pending: Pending, source: Option<IpAddr>) {
        let user = Rc::new(Self {
            source,
            announces_close: true,
            ..Self::default()
        });
        user.send(group, pending);
        user.leave();
    }

    pub fn send(self: &Rc<Self>, group: &Rc<Group>, pending: Pending) {
        if let Some((worker, inbox)) = self.free.borrow_mut().pop() {
            inbox.set(Some(pending));
            return worker.wake();
        }
        if self.workers_left.get() == Some(0) {
            return self.queue.borrow_mut().push_back(pending);
        }
        self.workers_left.update(|left| Some(left? - 1));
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
    pub fn take(&self, group: &Group) -> Option<Pending> {
        self.inbox.take().or_else(|| {
            let mut queued = std::iter::from_fn(|| self.user.queue.borrow_mut().pop_front());
            queued.find(|pending| !group.drop_if_expiring(*pending))
        })
    }

    pub fn expects_more(&self) -> bool {
        !self.user.has_left.get() || self.inbox.get().is_some()
    }

    pub fn announces_close(&self) -> bool {
        self.user.announces_close
    }

    pub fn source(&self) -> Option<IpAddr> {
        self.user.source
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
