//! A permit under a back end's limit, and the wait for one. Dropping either gives it back.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use highwater_admission::backend::{self, ClassId, Limiter, Outcome, Refusal, Request};
use highwater_admission::queue::{ClientKind, WaiterId};
use highwater_http::Status;
use highwater_io::{now, poll_deadline};

use super::{Backend, lock};

pub struct Permit {
    backend: Arc<Backend>,
    class: ClassId,
    queue_wait: Duration,
    /// `None` while it is lent out.
    held: Option<backend::Permit>,
}

/// Where a waiter, on any worker, finds its decision. That is set only under the limiter's lock.
#[derive(Default)]
pub struct Mailbox(Mutex<(Option<Decision>, Option<Waker>)>);

type Decision = Result<backend::Permit, Refusal>;

struct Waiter<'a> {
    backend: &'a Backend,
    mailbox: Arc<Mailbox>,
    class: ClassId,
    id: WaiterId,
    is_decided: bool,
}

impl Backend {
    /// Waits for the request's turn. `backlog_elsewhere` is that of the route's other back ends.
    pub(super) async fn admit(
        self: &Arc<Self>,
        request: &Request<'_>,
        client: Option<IpAddr>,
        backlog_elsewhere: impl FnOnce() -> usize,
    ) -> Result<Permit, Refusal> {
        let arrived = now();
        let (class, weight, entered) = self.with_limiter(|limiter| {
            let class = limiter.classify(arrived, request);
            let entered = limiter.try_acquire(arrived, class).ok_or_else(|| {
                let kind = client.map(|client| lock(&self.history).kind(arrived, client));
                let (kind, mailbox) = (kind.unwrap_or(ClientKind::New), Arc::default());
                let id = limiter.enqueue(
                    arrived,
                    class,
                    kind,
                    Arc::clone(&mailbox),
                    backlog_elsewhere(),
                );
                (id, mailbox)
            });
            (class, limiter.weight(class), entered)
        });
        let decision = match entered {
            Ok(held) => Ok(held),
            Err((id, mailbox)) => {
                let mut waiter = Waiter {
                    backend: self,
                    mailbox,
                    class,
                    id,
                    is_decided: false,
                };
                poll_fn(|cx| waiter.poll_decision(cx)).await
            }
        };
        match (client, &decision) {
            (Some(client), Ok(_)) => lock(&self.history).record_served(now(), client, weight),
            (Some(client), Err(_)) => lock(&self.history).record_refused(client, weight),
            (None, _) => {}
        }
        Ok(Permit {
            held: Some(decision.inspect_err(|&refusal| self.log_refusal(refusal))?),
            backend: Arc::clone(self),
            class,
            queue_wait: now() - arrived,
        })
    }

    /// Changes the limiter, then admits or refuses whoever that concerns.
    pub(super) fn with_limiter<T>(
        &self,
        change: impl FnOnce(&mut Limiter<Arc<Mailbox>>) -> T,
    ) -> T {
        let mut limiter = lock(&self.limiter);
        let output = change(&mut limiter);
        while let Some((mailbox, decision)) = limiter.poll(now()) {
            let (slot, waker) = &mut *lock(&mailbox.0);
            *slot = Some(decision);
            waker.take().into_iter().for_each(Waker::wake);
        }
        let load = limiter.in_flight() + limiter.waiting();
        self.load.store(load, Relaxed);
        self.backlog.store(limiter.backlog(), Relaxed);
        self.limit.store(limiter.limit(), Relaxed);
        output
    }
}

impl Waiter<'_> {
    fn poll_decision(&mut self, cx: &mut Context<'_>) -> Poll<Decision> {
        if lock(&self.mailbox.0).0.is_none() {
            let next_poll = |limiter: &mut Limiter<_>| limiter.next_poll(now(), self.id);
            if poll_deadline(self.backend.with_limiter(next_poll)).is_ready() {
                // Another worker's clock put an earlier waiter's time after this one's.
                cx.waker().wake_by_ref();
            }
        }
        let (decision, waker) = &mut *lock(&self.mailbox.0);
        let Some(decision) = decision.take() else {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        self.is_decided = true;
        Poll::Ready(decision)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.is_decided {
            return;
        }
        self.backend.with_limiter(|limiter| {
            limiter.record_abandoned(self.class, now() - self.id.since);
            match lock(&self.mailbox.0).0.take() {
                None => limiter.cancel(self.id),
                Some(Ok(held)) => limiter.release(now(), held, Outcome::Unmeasured),
                Some(Err(_)) => {}
            }
        });
    }
}

impl Permit {
    /// Gives the permit back, with a measurement unless the answer is itself a refusal.
    pub fn answered(mut self, status: Status) {
        let is_refusal = matches!(status.0, 429 | 502 | 503);
        self.release(if is_refusal {
            Outcome::Unmeasured
        } else {
            Outcome::Answered
        });
    }

    pub fn timed_out(mut self) {
        self.release(Outcome::Answered);
    }

    /// Notes that the client has left while the back end works on its request.
    pub fn abandoned(&self) {
        (self.backend)
            .with_limiter(|limiter| limiter.record_abandoned(self.class, self.queue_wait));
    }

    /// Lets another have the permit while the client, and not the back end, sets the pace.
    pub fn lend(&mut self) {
        self.release(Outcome::Unmeasured);
    }

    /// Takes back a permit that was lent, even if that passes the limit for a while.
    pub fn reclaim(&mut self) {
        if self.held.is_none() {
            let reacquire = |limiter: &mut Limiter<_>| limiter.reacquire(now(), self.class);
            self.held = Some(self.backend.with_limiter(reacquire));
        }
    }

    fn release(&mut self, outcome: Outcome) {
        if let Some(held) = self.held.take() {
            (self.backend).with_limiter(|limiter| limiter.release(now(), held, outcome));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release(Outcome::Unmeasured);
    }
}
