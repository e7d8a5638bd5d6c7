//! Where a worker's requests come from: the pool, its user, or the session that it has begun.

use std::collections::VecDeque;
use std::task::Poll;

use highwater_io::now;
use http::Method;

use super::Group;
use super::pool::Pending;
use super::user::UserHandle;
use crate::client::{Failure, Reply};
use crate::load::recorder::{ConnectionInfo, Job};
use crate::results::Outcome;

const SESSION_FAILED: Failure = Failure::new(
    Outcome::NotSent,
    "the rest of a session is not sent once its connection has failed",
);

pub struct RequestSource<'a> {
    pub group: &'a Group,
    /// Scheduled, and waiting for this worker's next connection.
    unsent: VecDeque<Job>,
    session: Option<Session>,
    owner: Option<UserHandle>,
}

/// Its first request is due when it arrives, and each of the others when there is room for it.
struct Session {
    next_number: u64,
    unscheduled: u32,
    unfinished: u32,
    is_measured: bool,
    all_good: bool,
}

/// Ends an arrival that no worker took.
pub fn abandon(group: &Group, pending: Pending, failure: &Failure) {
    let mut source = RequestSource::new(group, None);
    let job = source.begin(pending);
    source.failed(job, failure);
}

impl<'a> RequestSource<'a> {
    pub fn new(group: &'a Group, owner: Option<UserHandle>) -> Self {
        Self {
            group,
            unsent: VecDeque::new(),
            session: None,
            owner,
        }
    }

    /// The request for which to open a connection. [`Self::take`] gives it again.
    /// `None` once the worker's user has left.
    pub fn poll_first(&mut self) -> Poll<Option<Job>> {
        let job = self.take().or_else(|| self.next_arrival());
        match (job, &self.owner) {
            (Some(job), _) => self.put_back(job),
            (None, Some(owner)) if !owner.expects_more() => {}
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
        if let Some(job) = self.unsent.pop_front() {
            Some(job)
        } else if self.is_pooled() {
            self.next_arrival()
        } else if self.group.is_closed_loop() && now() >= self.group.window_end.get() {
            // A session that the end of a closed loop cuts short counts neither way.
            self.session.take_if(|session| session.unscheduled > 0);
            None
        } else {
            self.next_in_session()
        }
    }

    /// Puts a request back, to be taken first.
    pub fn put_back(&mut self, job: Job) {
        self.unsent.push_front(job);
    }

    /// Whether the connection is kept for later arrivals, once it has nothing to do.
    pub fn is_pooled(&self) -> bool {
        match &self.owner {
            Some(owner) => owner.expects_more(),
            None => self.group.plan.options.requests_per_conn.is_none(),
        }
    }

    /// Whether the request that was just taken ends its session.
    pub fn took_last(&self) -> bool {
        self.unsent.is_empty()
            && self
                .session
                .as_ref()
                .is_some_and(|session| session.unscheduled == 0)
    }

    /// Says that the present connection could take another request.
    pub fn wait_for_request(&self) {
        if self.is_pooled() {
            self.await_arrival();
        }
    }

    #[inline]
    pub fn replied(
        &mut self,
        job: Job,
        reply: &Reply,
        outcome: Outcome,
        info: &mut ConnectionInfo,
    ) {
        let good = self
            .group
            .recorder
            .borrow_mut()
            .replied(job, reply, outcome, info);
        self.end_in_call_table(job, good);
        self.end_in_session(good);
    }

    pub fn failed(&mut self, job: Job, failure: &Failure) {
        self.group.recorder.borrow_mut().failed(job, failure);
        self.end_in_call_table(job, false);
        if let Some(session) = self
            .session
            .as_mut()
            .filter(|_| self.group.is_closed_loop())
        {
            // A closed loop has no schedule on which the rest would have been due.
            session.unfinished -= std::mem::take(&mut session.unscheduled);
        }
        while let Some(rest) = self.next_in_session() {
            self.group
                .recorder
                .borrow_mut()
                .failed(rest, &SESSION_FAILED);
            self.end_in_session(false);
        }
        self.end_in_session(false);
    }

    /// Ends the requests that waited for a connection that could not be had.
    pub fn fail_unsent(&mut self, failure: &Failure) {
        while let Some(job) = self.unsent.pop_front() {
            self.failed(job, failure);
        }
    }

    #[inline]
    fn next_arrival(&mut self) -> Option<Job> {
        let pending = match &self.owner {
            Some(owner) => owner.take(),
            None => self.group.next_pending(),
        };
        Some(self.begin(pending?))
    }

    fn await_arrival(&self) {
        match &self.owner {
            Some(owner) => owner.wait_for_request(),
            None => self.group.pool.wait_for_request(),
        }
    }

    #[inline]
    fn end_in_call_table(&self, job: Job, good: bool) {
        if let Some(call_table) = &self.group.call_table {
            call_table.end(
                job.number,
                good,
                &mut self.group.recorder.borrow_mut().result,
            );
        }
    }

    fn begin(&mut self, pending: Pending) -> Job {
        let Some(length) = self.group.plan.options.requests_per_conn else {
            return self.schedule(pending);
        };
        let number = pending.number * u64::from(length);
        self.session = Some(Session {
            next_number: number + 1,
            unscheduled: length - 1,
            unfinished: length,
            is_measured: pending.is_measured,
            all_good: true,
        });
        self.schedule(Pending { number, ..pending })
    }

    fn next_in_session(&mut self) -> Option<Job> {
        let session = self.session.as_mut()?;
        session.unscheduled = session.unscheduled.checked_sub(1)?;
        let mut pending = self.group.pending(session.next_number, now());
        session.next_number += 1;
        if !self.group.is_closed_loop() {
            // The schedule counts whole sessions.
            pending.is_measured = session.is_measured;
        }
        Some(self.schedule(pending))
    }

    fn end_in_session(&mut self, good: bool) {
        let Some(session) = &mut self.session else {
            return;
        };
        session.all_good &= good;
        session.unfinished -= 1;
        let ended = self.session.take_if(|session| session.unfinished == 0);
        if let Some(session) = ended.filter(|session| session.is_measured) {
            self.group
                .recorder
                .borrow_mut()
                .session_ended(session.all_good);
        }
    }

    fn schedule(
        &self,
        Pending {
            number,
            due,
            is_measured,
        }: Pending,
    ) -> Job {
        let job = Job {
            number,
            url: self.group.plan.workload.url_of(number),
            due,
            is_measured,
            is_head: match &self.group.call_table {
                Some(call_table) => {
                    call_table.with_call(number, |call| call.method == Method::HEAD)
                }
                None => self.group.plan.workload.method() == Method::HEAD,
            },
        };
        self.group.recorder.borrow_mut().scheduled(job);
        job
    }
}
