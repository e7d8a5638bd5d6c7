//! Releases the schedule's arrivals as they fall due.

use std::rc::Rc;
use std::time::Instant;

use super::arrivals::{Scheduled, Timetable};
use super::group::Requests;
use super::pool::Pending;
use super::{Group, source, visitor};
use crate::client::Failure;
use crate::load::limits;
use crate::load::plan::Pacing;
use crate::results::{Limit, Outcome};

/// The most arrivals in one turn, so that replies are still read and timed during a burst.
const BATCH_LIMIT: usize = 64;
/// The most arrivals that may wait for a connection, and the most visits in progress.
const BACKLOG_LIMIT: usize = 1 << 20;

const TOO_LATE: Failure = Failure::new(Outcome::NotSent, "the generator was too late to send it");
const NO_ROOM: Failure = Failure::new(
    Outcome::NotSent,
    "too many requests were waiting for a connection",
);

pub struct Pacer {
    start: Instant,
    /// `None` for a closed loop, which only has to be set going.
    arrivals: Option<Timetable>,
    next_release: Option<Instant>,
    /// The arrivals of the measured window that are still to come, as far as that is known.
    measured_left: u64,
}

impl Pacer {
    pub fn new(group: &Group, arrivals: Option<Timetable>) -> Self {
        let schedule = group.plan.exact_schedule();
        Self {
            start: group.start,
            arrivals,
            next_release: Some(group.start),
            measured_left: schedule.map_or(0, |schedule| schedule.measured(group.shard)),
        }
    }

    /// `None` once there is nothing more to release.
    pub fn next_release(&self) -> Option<Instant> {
        self.next_release
    }

    pub fn stop(&mut self) {
        self.next_release = None;
    }

    pub fn release(&mut self, group: &Rc<Group>, now: Instant) {
        if self.next_release.take_if(|at| *at <= now).is_none() {
            return;
        }
        let Some(arrivals) = &mut self.arrivals else {
            return match &group.plan.pacing {
                Pacing::Users(shape) => visitor::start_users(group, shape),
                _ => group.pool.fill(group),
            };
        };
        // A request sent with most of its time gone would blame the server for its timeout.
        let too_late = (group.plan.options.timeout / 2).max(limits::TOLERATED_LATENESS);
        if now > group.window_end.get() + too_late && self.measured_left > 0 {
            let mut recorder = group.recorder.borrow_mut();
            recorder.never_reached(self.measured_left * u64::from(group.plan.requests_each()));
            return limits::ran_out(&mut recorder.result.generator, Limit::Late);
        }

        let (elapsed, mut released) = (now - self.start, 0);
        // Dropping an arrival is far cheaper than sending it, so a turn may drop many more.
        for _ in 0..BATCH_LIMIT * 64 {
            let due = arrivals
                .next_if(|scheduled| scheduled.arrival.due <= elapsed && released < BATCH_LIMIT);
            let Some(Scheduled {
                arrival,
                call,
                position,
            }) = due
            else {
                break;
            };
            let pending = group.pending(arrival.number, self.start + arrival.due);
            let lateness = elapsed - arrival.due;
            self.measured_left = self
                .measured_left
                .saturating_sub(pending.is_measured.into());
            let user = match (&group.requests, call) {
                (Requests::Supplied(table), Some(call)) => table.admit(pending, *call, position),
                _ => None,
            };
            // With --connections the users share the pool, as they would behind a proxy.
            let user = user.filter(|_| group.plan.connections.is_none());
            // A burst cannot go out at one instant. Its latency still counts from that instant.
            if pending.is_measured && !arrival.in_burst {
                group
                    .recorder
                    .borrow_mut()
                    .result
                    .generator
                    .lateness
                    .record(lateness);
            }
            if lateness > too_late {
                drop_unsent(group, pending, &TOO_LATE, Limit::Late);
            } else if (group.pool.backlog()).max(group.visits_in_progress() as usize)
                >= BACKLOG_LIMIT
            {
                drop_unsent(group, pending, &NO_ROOM, Limit::Memory);
            } else {
                match &user {
                    Some(user) => user.send(group, pending),
                    None if group.plan.visitors.is_some() => visitor::arrive(group, pending),
                    None => group.pool.push(pending),
                }
                released += 1;
            }
            if let Some(user) =
                user.filter(|_| position.is_some_and(|position| position.ends_session))
            {
                user.leave();
            }
        }
        self.next_release = arrivals
            .peek()
            .map(|next| match self.start + next.arrival.due {
                due if due <= now => now,
                due => due.max(now + group.plan.options.batch_gap),
            });
    }
}

fn drop_unsent(group: &Rc<Group>, pending: Pending, failure: &Failure, limit: Limit) {
    match group.plan.visitors {
        Some(_) => visitor::drop_arrival(group, pending, failure),
        None => source::abandon(group, pending, failure),
    }
    if pending.is_measured {
        limits::ran_out(&mut group.recorder.borrow_mut().result.generator, limit);
    }
}
