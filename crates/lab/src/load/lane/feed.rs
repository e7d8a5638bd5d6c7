//! Where a worker's requests come from: the pool, its user, or the session that it has begun.

use std::collections::VecDeque;
use std::task::Poll;

use highwater_io::now;
use http::Method;

use super::Lane;
use super::pool::Ticket;
use super::user::Seat;
use crate::client::{Failure, Reply};
use crate::load::recorder::{Job, Link};
use crate::results::Outcome;

const SESSION_FAILED: Failure = Failure::new(
    Outcome::NotSent,
    "the rest of a session is not sent once its connection has failed",
);

pub struct Feed<'a> {
    pub lane: &'a Lane,
    /// Scheduled, and waiting for this worker's next connection.
    held_over: VecDeque<Job>,
    session: Option<Session>,
    seat: Option<Seat>,
}

/// Its first request is due when it arrives, and each of the others when there is room for it.
struct Session {
    next_number: u64,
    unscheduled: u32,
    unfinished: u32,
    counts: bool,
    all_good: bool,
}

/// Ends an arrival that no worker took.
pub fn abandon(lane: &Lane, ticket: Ticket, failure: &Failure) {
    let mut feed = Feed::new(lane, None);
    let job = feed.begin(ticket);
    feed.failed(job, failure);
}

impl<'a> Feed<'a> {
    pub fn new(lane: &'a Lane, seat: Option<Seat>) -> Self {
        Self {
            lane,
            held_over: VecDeque::new(),
            session: None,
            seat,
        }
    }

    /// The request for which to open a connection. [`Self::take`] gives it again.
    /// `None` once the worker's user has left.
    pub fn poll_first(&mut self) -> Poll<Option<Job>> {
        let job = self.take().or_else(|| self.next_arrival());
        match (job, &self.seat) {
            (Some(job), _) => self.hold_over(job),
            (None, Some(seat)) if !seat.expects_more() => {}
            (None, _) => {
                self.await_arrival();
                return Poll::Pending;
            }
        }
        Poll::Ready(job)
    }

    /// The next request for the present connection.
    #[inline]
    pub fn take(&mut self) -> Option<Job> {
        if let Some(job) = self.held_over.pop_front() {
            Some(job)
        } else if self.is_pooled() {
            self.next_arrival()
        } else if self.lane.is_closed_loop() && now() >= self.lane.window_end.get() {
            // A session that the end of a closed loop cuts short counts neither way.
            self.session.take_if(|session| session.unscheduled > 0);
            None
        } else {
            self.next_in_session()
        }
    }

    /// Puts a request back, to be taken first.
    pub fn hold_over(&mut self, job: Job) {
        self.held_over.push_front(job);
    }

    /// Whether the connection is kept for later arrivals, once it has nothing to do.
    pub fn is_pooled(&self) -> bool {
        match &self.seat {
            Some(seat) => seat.expects_more(),
            None => self.lane.plan.options.requests_per_conn.is_none(),
        }
    }

    /// Whether the request that was just taken ends its session.
    pub fn took_last(&self) -> bool {
        self.held_over.is_empty()
            && self
                .session
                .as_ref()
                .is_some_and(|session| session.unscheduled == 0)
    }

    /// Says that the present connection could take another request.
    pub fn offer_room(&self) {
        if self.is_pooled() {
            self.await_arrival();
        }
    }

    #[inline]
    pub fn replied(&mut self, job: Job, reply: &Reply, outcome: Outcome, link: &mut Link) {
        let good = self
            .lane
            .recorder
            .borrow_mut()
            .replied(job, reply, outcome, link);
        self.end_in_script(job, good);
        self.end_in_session(good);
    }

    pub fn failed(&mut self, job: Job, failure: &Failure) {
        self.lane.recorder.borrow_mut().failed(job, failure);
        self.end_in_script(job, false);
        if let Some(session) = self.session.as_mut().filter(|_| self.lane.is_closed_loop()) {
            // A closed loop has no schedule on which the rest would have been due.
            session.unfinished -= std::mem::take(&mut session.unscheduled);
        }
        while let Some(rest) = self.next_in_session() {
            self.lane
                .recorder
                .borrow_mut()
                .failed(rest, &SESSION_FAILED);
            self.end_in_session(false);
        }
        self.end_in_session(false);
    }

    /// Ends the requests that waited for a connection that could not be had.
    pub fn fail_held_over(&mut self, failure: &Failure) {
        while let Some(job) = self.held_over.pop_front() {
            self.failed(job, failure);
        }
    }

    #[inline]
    fn next_arrival(&mut self) -> Option<Job> {
        let ticket = match &self.seat {
            Some(seat) => seat.take(),
            None => self.lane.next_ticket(),
        };
        Some(self.begin(ticket?))
    }

    fn await_arrival(&self) {
        match &self.seat {
            Some(seat) => seat.offer_room(),
            None => self.lane.pool.offer_room(),
        }
    }

    #[inline]
    fn end_in_script(&self, job: Job, good: bool) {
        if let Some(script) = &self.lane.script {
            script.end(
                job.number,
                good,
                &mut self.lane.recorder.borrow_mut().result,
            );
        }
    }

    fn begin(&mut self, ticket: Ticket) -> Job {
        let Some(length) = self.lane.plan.options.requests_per_conn else {
            return self.schedule(ticket);
        };
        let number = ticket.number * u64::from(length);
        self.session = Some(Session {
            next_number: number + 1,
            unscheduled: length - 1,
            unfinished: length,
            counts: ticket.counts,
            all_good: true,
        });
        self.schedule(Ticket { number, ..ticket })
    }

    fn next_in_session(&mut self) -> Option<Job> {
        let session = self.session.as_mut()?;
        session.unscheduled = session.unscheduled.checked_sub(1)?;
        let mut ticket = self.lane.ticket(session.next_number, now());
        session.next_number += 1;
        if !self.lane.is_closed_loop() {
            // The schedule counts whole sessions.
            ticket.counts = session.counts;
        }
        Some(self.schedule(ticket))
    }

    fn end_in_session(&mut self, good: bool) {
        let Some(session) = &mut self.session else {
            return;
        };
        session.all_good &= good;
        session.unfinished -= 1;
        let ended = self.session.take_if(|session| session.unfinished == 0);
        if let Some(session) = ended.filter(|session| session.counts) {
            self.lane
                .recorder
                .borrow_mut()
                .session_ended(session.all_good);
        }
    }

    fn schedule(
        &self,
        Ticket {
            number,
            due,
            counts,
        }: Ticket,
    ) -> Job {
        let job = Job {
            number,
            url: self.lane.plan.workload.url_of(number),
            due,
            counts,
            is_head: match &self.lane.script {
                Some(script) => script.with_call(number, |call| call.method == Method::HEAD),
                None => self.lane.plan.workload.method() == Method::HEAD,
            },
        };
        self.lane.recorder.borrow_mut().scheduled(job);
        job
    }
}
