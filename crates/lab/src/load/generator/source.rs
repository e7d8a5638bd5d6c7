//! Where a worker's requests come from: the pool, its user, or the session that it has begun.

use std::cell::RefMut;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::task::Poll;

use highwater_io::now;

use super::Group;
use super::group::Requests;
use super::pool::Pending;
use super::user::UserHandle;
use crate::client::expect::Check;
use crate::client::{Failure, Observer, Reply};
use crate::load::recorder::{ConnectionInfo, Job};
use crate::results::Outcome;
use crate::scenario::{Step, StepRun};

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

/// The requests of one connection under `--requests-per-conn`. The first is due when the session
/// arrives, and each of the others when there is room for it.
struct Session {
    next_number: u64,
    unscheduled: u32,
    unfinished: u32,
    is_measured: bool,
    all_good: bool,
}

/// Passes the parts of a reply to its check and, in a scenario, keeps those that its step needs.
pub struct ReplyObserver<'a, 'group> {
    check: &'a mut Check<'group>,
    step: Option<(&'group Step, RefMut<'group, StepRun>)>,
}

impl Observer for ReplyObserver<'_, '_> {
    #[inline]
    fn head(&mut self, head: &highwater_http::ResponseHead<'_>) {
        if let Some((step, run)) = &mut self.step {
            (head.fields.iter())
                .for_each(|(name, value)| run.received.keep_field(step, name, value));
        }
    }

    fn http2_head(&mut self, _status: u16, fields: &http::HeaderMap) {
        if let Some((step, run)) = &mut self.step {
            for (name, value) in fields {
                run.received
                    .keep_field(step, name.as_ref(), value.as_bytes());
            }
        }
    }

    #[inline]
    fn content(&mut self, content: &[u8]) {
        self.check.content(content);
        if let Some((step, run)) = &mut self.step {
            run.received.keep_content(step, content);
        }
    }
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
                self.await_arrival(None);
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

    /// Whether the request that was just taken is the last of its connection.
    pub fn took_last(&self) -> bool {
        let ends_session = (self.session.as_ref()).is_some_and(|session| session.unscheduled == 0);
        self.unsent.is_empty()
            && (ends_session || self.owner.as_ref().is_some_and(UserHandle::announces_close))
    }

    /// Says that the present connection could take another request.
    pub fn wait_for_request(&self, in_flight: usize) {
        if self.is_pooled() {
            self.await_arrival(Some(in_flight));
        }
    }

    /// Notes that the worker begins to connect, and gives the local address to use, if any.
    pub fn begin_connecting(&self) -> Option<IpAddr> {
        match &self.owner {
            Some(owner) => owner.source(),
            None => self.group.pool.begin_connecting(self.group),
        }
    }

    pub fn end_connecting(&self) {
        if self.owner.is_none() {
            self.group.pool.end_connecting();
        }
    }

    /// For the reply to `job`. Drop it before the request is ended.
    #[inline]
    pub fn observer<'c>(&self, job: &Job, check: &'c mut Check<'a>) -> ReplyObserver<'c, 'a> {
        let step = match (&self.group.requests, &self.group.plan.visitors) {
            (Requests::Scenario(visits), Some(visitors)) => {
                let step = &visitors.group.steps[job.url];
                check.expect(&step.expectation);
                Some((step, visits.exchanges.run(job.number)))
            }
            _ => None,
        };
        ReplyObserver { check, step }
    }

    #[inline]
    pub fn replied(
        &mut self,
        job: Job,
        reply: &Reply,
        check: &mut Check,
        info: &mut ConnectionInfo,
    ) {
        let (group, mut outcome) = (self.group, check.finish(reply.status));
        let mut recorder = group.recorder.borrow_mut();
        if let (Requests::Scenario(visits), Some(visitors)) =
            (&group.requests, &group.plan.visitors)
        {
            let read = visits
                .exchanges
                .read_reply(job.number, &visitors.group, outcome);
            outcome = read.unwrap_or_else(|failure| {
                if job.is_measured {
                    recorder.explain(&failure);
                }
                failure.outcome
            });
        }
        let outcome = recorder.replied(job, reply, outcome, info);
        drop(recorder);
        group.pool.note_reply_time(job.taken_at);
        self.end_request(job, outcome);
        self.end_in_session(outcome == Outcome::Good);
    }

    pub fn failed(&mut self, job: Job, failure: &Failure) {
        let outcome = self.group.recorder.borrow_mut().failed(job, failure);
        self.end_request(job, outcome);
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
            Some(owner) => owner.take(self.group),
            None => self.group.next_pending(),
        };
        Some(self.begin(pending?))
    }

    fn await_arrival(&self, in_flight: Option<usize>) {
        match &self.owner {
            Some(owner) => owner.wait_for_request(),
            None => self.group.pool.wait_for_request(in_flight),
        }
    }

    #[inline]
    fn end_request(&self, job: Job, outcome: Outcome) {
        match &self.group.requests {
            Requests::Computed => {}
            Requests::Supplied(table) => {
                let result = &mut self.group.recorder.borrow_mut().result;
                table.end(job.number, outcome == Outcome::Good, result);
            }
            Requests::Scenario(visits) => visits.exchanges.end(job.number, outcome),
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

    fn schedule(&self, pending: Pending) -> Job {
        let (url, is_head) = self.group.describe(pending.number);
        let job = Job {
            number: pending.number,
            url,
            due: pending.due,
            taken_at: now(),
            is_measured: pending.is_measured,
            is_head,
        };
        self.group.recorder.borrow_mut().scheduled(job);
        job
    }
}
