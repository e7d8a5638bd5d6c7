//! A place under a back end's limit, and the wait for one. Dropping either gives it back.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use highwater_admission::backend::{Gate, Number, Outcome, Ticket};
use highwater_http::Status;
use highwater_io::{now, poll_deadline};

use super::{Backend, lock};
use crate::telemetry::error_log;

pub struct Permit {
    backend: Arc<Backend>,
    /// `None` while the place is lent out.
    ticket: Option<Ticket>,
}

/// Where a waiter, on any worker, learns its fate. That is set only under the gate's lock.
#[derive(Default)]
pub struct Seat(Mutex<(Option<Fate>, Option<Waker>)>);

/// `None` is a refusal.
type Fate = Option<Ticket>;

struct Waiter<'a> {
    backend: &'a Backend,
    seat: Arc<Seat>,
    /// `None` once it has its fate.
    number: Option<Number>,
    since: Instant,
}

impl Backend {
    /// `None` if the back end is too busy.
    pub async fn admit(self: &Arc<Self>) -> Option<Permit> {
        let entered = self.with_gate(|gate| {
            gate.enter(now()).ok_or_else(|| {
                let seat = Arc::default();
                (gate.wait(now(), Arc::clone(&seat)), seat)
            })
        });
        let ticket = match entered {
            Ok(ticket) => Some(ticket),
            Err((number, seat)) => {
                let mut waiter = Waiter {
                    backend: self,
                    seat,
                    number: Some(number),
                    since: now(),
                };
                poll_fn(|cx| waiter.poll_fate(cx)).await
            }
        };
        let count = if ticket.is_some() {
            &self.admitted
        } else {
            &self.refused
        };
        count.fetch_add(1, Relaxed);
        Some(Permit {
            ticket: Some(ticket?),
            backend: Arc::clone(self),
        })
    }

    /// Changes the gate, then lets in or refuses whoever that concerns.
    fn with_gate<T>(&self, change: impl FnOnce(&mut Gate<Arc<Seat>>) -> T) -> T {
        let mut gate = lock(&self.gate);
        let output = change(&mut gate);
        while let Some((seat, fate)) = gate.decide(now()) {
            let (told, waker) = &mut *lock(&seat.0);
            *told = Some(fate);
            waker.take().into_iter().for_each(Waker::wake);
        }
        self.load.store(gate.in_flight() + gate.waiting(), Relaxed);
        self.limit.store(gate.limit(), Relaxed);
        if let Some(is_shedding) = gate.take_change(now()) {
            error_log::post(match is_shedding {
                true => format!(
                    "back end {} is overloaded: answering 503 past {} requests in flight",
                    self.name,
                    gate.limit()
                ),
                false => format!("back end {} is no longer overloaded", self.name),
            });
        }
        output
    }
}

impl Waiter<'_> {
    fn poll_fate(&mut self, cx: &mut Context<'_>) -> Poll<Fate> {
        if lock(&self.seat.0).0.is_none() {
            let look = self
                .backend
                .with_gate(|gate| gate.next_look(now(), self.since));
            if poll_deadline(look).is_ready() {
                // Another worker's clock put an earlier waiter's time after this one's.
                cx.waker().wake_by_ref();
            }
        }
        let (fate, waker) = &mut *lock(&self.seat.0);
        let Some(fate) = fate.take() else {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        self.number = None;
        Poll::Ready(fate)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        self.backend
            .with_gate(|gate| match lock(&self.seat.0).0.take() {
                None => gate.stop_waiting(number),
                Some(Some(ticket)) => gate.leave(now(), ticket, Outcome::Unmeasured),
                Some(None) => {}
            });
    }
}

impl Permit {
    /// Gives the place back, with a measurement unless the answer is itself a refusal.
    pub fn answered(mut self, status: Status) {
        let is_refusal = matches!(status.0, 429 | 502 | 503);
        self.leave(if is_refusal {
            Outcome::Unmeasured
        } else {
            Outcome::Answered
        });
    }

    pub fn timed_out(mut self) {
        self.leave(Outcome::Answered);
    }

    /// Lets another have the place while the client, and not the back end, sets the pace.
    pub fn lend(&mut self) {
        self.leave(Outcome::Unmeasured);
    }

    /// Takes back a place that was lent, even if that passes the limit for a while.
    pub fn reclaim(&mut self) {
        if self.ticket.is_none() {
            self.ticket = Some(self.backend.with_gate(|gate| gate.reenter(now())));
        }
    }

    fn leave(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            self.backend
                .with_gate(|gate| gate.leave(now(), ticket, outcome));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.leave(Outcome::Unmeasured);
    }
}
