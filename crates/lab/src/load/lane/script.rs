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

use super::pool::Ticket;
use super::user::User;
use crate::results::RunResult;
use crate::workload::{Call, Place};

#[derive(Default)]
pub struct Script {
    /// By number, from their release to their end.
    requests: RefCell<HashMap<u64, Request>>,
    /// The sessions that have requests to come.
    visits: RefCell<HashMap<u64, Visit>>,
}

struct Request {
    call: Call,
    counts: bool,
    page: Option<Rc<Page>>,
}

struct Visit {
    user: Rc<User>,
    session: Rc<Session>,
    /// The page that has requests to come.
    page: Option<Rc<Page>>,
}

#[derive(Default)]
struct Session {
    /// Whether its last request was due in the measured window.
    counts: Cell<bool>,
    failed: Cell<bool>,
}

struct Page {
    session: Rc<Session>,
    due: Instant,
    /// Whether its first request was due in the measured window.
    counts: bool,
    failed: Cell<bool>,
}

impl Script {
    /// Takes in a request that is due. Gives its user, if it has one.
    pub fn admit(&self, ticket: Ticket, call: Call, place: Option<Place>) -> Option<Rc<User>> {
        let (user, page) = place.map(|place| self.visit(ticket, place)).unzip();
        let counts = ticket.counts;
        let request = Request { call, counts, page };
        self.requests.borrow_mut().insert(ticket.number, request);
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
        let Some((Some(page), counts)) = request.map(|request| (request.page, request.counts))
        else {
            return;
        };
        if counts {
            page.failed.update(|failed| failed | !good);
            page.session.failed.update(|failed| failed | !good);
        }
        let Some(page) = Rc::into_inner(page) else {
            return;
        };
        result.pages.started += u64::from(page.counts);
        if page.counts && !page.failed.get() {
            result.pages.completed += 1;
            let took = now().saturating_duration_since(page.due);
            result.pages.latency.record(took);
        }
        record(page.session, result);
    }

    fn visit(&self, ticket: Ticket, place: Place) -> (Rc<User>, Rc<Page>) {
        let mut visits = self.visits.borrow_mut();
        let visit = visits.entry(place.session).or_insert_with(|| Visit {
            user: Rc::default(),
            session: Rc::default(),
            page: None,
        });
        let page = visit.page.take().unwrap_or_else(|| {
            Rc::new(Page {
                session: Rc::clone(&visit.session),
                due: ticket.due,
                counts: ticket.counts && place.starts_page,
                failed: Cell::new(false),
            })
        });
        visit.page = (!place.ends_page).then(|| Rc::clone(&page));
        let user = Rc::clone(&visit.user);
        if place.ends_session {
            visit.session.counts.set(ticket.counts);
            visits.remove(&place.session);
        }
        (user, page)
    }
}

fn record(session: Rc<Session>, result: &mut RunResult) {
    if let Some(session) = Rc::into_inner(session).filter(|session| session.counts.get()) {
        result.sessions.started += 1;
        result.sessions.completed += u64::from(!session.failed.get());
    }
}
