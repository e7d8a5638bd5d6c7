//! The requests under way of a workload whose requests do not follow from their number, and the
//! pages and sessions that they belong to.
//!
//! A request holds its page, and a page its session. Each is recorded when the last holder ends,
//! so what the end of the run cuts short is left out.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use highwater_io::now;

use super::pool::Pending;
use super::user::User;
use crate::results::RunResult;
use crate::workload::{Call, SessionPosition};

#[derive(Default)]
pub struct CallTable {
    /// By number, from their release to their end.
    requests: RefCell<HashMap<u64, Request>>,
    /// The sessions that have requests to come.
    sessions: RefCell<HashMap<u64, ActiveSession>>,
}

struct Request {
    call: Call,
    is_measured: bool,
    page: Option<Rc<Page>>,
}

struct ActiveSession {
    user: Rc<User>,
    session: Rc<Session>,
    /// The page that has requests to come.
    page: Option<Rc<Page>>,
}

#[derive(Default)]
struct Session {
    /// Whether its last request was due in the measured window.
    is_measured: Cell<bool>,
    failed: Cell<bool>,
}

struct Page {
    session: Rc<Session>,
    due: Instant,
    /// Whether its first request was due in the measured window.
    is_measured: bool,
    failed: Cell<bool>,
}

impl CallTable {
    /// Takes in a request that is due. Gives its user, if it has one.
    pub fn admit(
        &self,
        pending: Pending,
        call: Call,
        position: Option<SessionPosition>,
    ) -> Option<Rc<User>> {
        let (user, page) = position
            .map(|position| self.join_session(pending, position))
            .unzip();
        let is_measured = pending.is_measured;
        let request = Request {
            call,
            is_measured,
            page,
        };
        self.requests.borrow_mut().insert(pending.number, request);
        user
    }

    pub fn with_call<T>(&self, number: u64, read: impl FnOnce(&Call) -> T) -> T {
        read(&self.requests.borrow()[&number].call)
    }

    pub fn is_idle(&self) -> bool {
        self.requests.borrow().is_empty()
    }

    pub fn end(&self, number: u64, good: bool, result: &mut RunResult) {
        let request = self.requests.borrow_mut().remove(&number);
        let Some((Some(page), is_measured)) =
            request.map(|request| (request.page, request.is_measured))
        else {
            return;
        };
        if is_measured {
            page.failed.update(|failed| failed | !good);
            page.session.failed.update(|failed| failed | !good);
        }
        let Some(page) = Rc::into_inner(page) else {
            return;
        };
        result.pages.started += u64::from(page.is_measured);
        if page.is_measured && !page.failed.get() {
            result.pages.completed += 1;
            let took = now().saturating_duration_since(page.due);
            result.pages.latency.record(took);
        }
        record(page.session, result);
    }

    fn join_session(&self, pending: Pending, position: SessionPosition) -> (Rc<User>, Rc<Page>) {
        let mut sessions = self.sessions.borrow_mut();
        let active = sessions
            .entry(position.session)
            .or_insert_with(|| ActiveSession {
                user: Rc::default(),
                session: Rc::default(),
                page: None,
            });
        let page = active.page.take().unwrap_or_else(|| {
            Rc::new(Page {
                session: Rc::clone(&active.session),
                due: pending.due,
                is_measured: pending.is_measured && position.starts_page,
                failed: Cell::new(false),
            })
        });
        active.page = (!position.ends_page).then(|| Rc::clone(&page));
        let user = Rc::clone(&active.user);
        if position.ends_session {
            active.session.is_measured.set(pending.is_measured);
            sessions.remove(&position.session);
        }
        (user, page)
    }
}

fn record(session: Rc<Session>, result: &mut RunResult) {
    if let Some(session) = Rc::into_inner(session).filter(|session| session.is_measured.get()) {
        result.sessions.started += 1;
        result.sessions.completed += u64::from(!session.failed.get());
    }
}
