//! The task that runs a scenario's steps for one visitor.
//!
//! After the measured window no visitor sends another request. Its visit then stays unfinished, unless
//! its last request failed.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use highwater_io::{now, sleep_until, spawn, spawn_now};

use super::Group;
use super::group::{Requests, Visits};
use super::pool::Pending;
use super::user::User;
use super::worker::RETRY_PAUSE;
use crate::client::Failure;
use crate::load::groups::Visitors;
use crate::load::recorder::Job;
use crate::results::Outcome;
use crate::scenario::{self, Connections, Next, StepRun, Visit};
use crate::schedule::Shape;

/// Browsers open this many HTTP/1.1 connections to one server.
const MAX_HTTP1_CONNECTIONS: u32 = 6;
/// A closed-loop user that a ramp has not reached yet looks this often whether it has now.
const RAMP_STEPS: u32 = 200;

/// Starts one visit of an open loop.
pub fn arrive(group: &Rc<Group>, arrival: Pending) {
    let group = Rc::clone(group);
    spawn_now(async move {
        let visitor = Visitor::new(&group, arrival.number);
        visitor.visit(arrival.number, arrival.due).await;
    });
}

/// Counts a visit that the generator could not start as one whose first request was not sent.
pub fn drop_arrival(group: &Rc<Group>, arrival: Pending, failure: &Failure) {
    let visitor = Visitor::new(group, arrival.number);
    visitor.record_unsent(0, arrival.due, failure);
    if arrival.is_measured {
        let mut result = visitor.visits.result.borrow_mut();
        result.steps[0].runs.record(None);
        result.visits.record(None);
    }
}

/// Starts this thread's users of a closed loop.
pub fn start_users(group: &Rc<Group>, shape: &Shape) {
    let (users, shard) = (shape.peak().ceil() as u64, group.shard);
    let shape = Rc::new(shape.clone());
    for user in (u64::from(shard.index)..users).step_by(shard.count as usize) {
        let (group, shape) = (Rc::clone(group), Rc::clone(&shape));
        spawn(async move {
            let mut visitor = Visitor::new(&group, user);
            for number in (user..).step_by(users as usize) {
                if !await_turn(&group, &shape, user).await {
                    break;
                }
                if !visitor.settings.group.is_closed_loop {
                    // Under --closed-loop, the visits of an open group still come from strangers.
                    visitor = Visitor::new(&group, number);
                }
                let pause = visitor.visit(number, now()).await;
                visitor.pause(pause).await;
            }
        });
    }
}

/// Waits until ramps and spikes make this user one of the active ones. False after the window.
async fn await_turn(group: &Group, shape: &Shape, user: u64) -> bool {
    let length = group.plan.options.duration;
    while now() < group.window_end.get() {
        let elapsed = now().checked_duration_since(group.window_start);
        let users = elapsed.map_or(shape.rate, |elapsed| shape.rate_at(elapsed, length));
        if users > user as f64 {
            return true;
        }
        let edges = shape
            .spikes
            .iter()
            .flat_map(|it| [it.start, it.start + it.length]);
        let ramp_step = shape
            .ramp_to
            .map(|_| elapsed.unwrap_or_default() + length / RAMP_STEPS);
        let later = edges.chain(ramp_step).filter(|edge| Some(*edge) > elapsed);
        sleep_until(group.window_start + later.min().unwrap_or(length)).await;
    }
    false
}

struct Visitor<'a> {
    group: &'a Rc<Group>,
    settings: &'a Visitors,
    visits: &'a Visits,
    source: Option<IpAddr>,
    forwarded_for: Option<IpAddr>,
    /// Its own connections, with `connections = "per-visitor"`.
    user: Option<Rc<User>>,
    /// When its latest request was due, and how that ended.
    latest: Cell<(Instant, Outcome)>,
}

/// How a step or a visit ended. Of requests in parallel, the greatest decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Completed,
    WindowOver,
    Failed,
    /// It failed, and its retry would come after the window. Left unfinished, such a visit would
    /// make a server that asks everyone to retry later look as if it completed every visit.
    NoTimeToRetry,
}

impl<'a> Visitor<'a> {
    /// `number` chooses its addresses.
    fn new(group: &'a Rc<Group>, number: u64) -> Self {
        let (Some(settings), Requests::Scenario(visits)) = (&group.plan.visitors, &group.requests)
        else {
            unreachable!("only a scenario has visitors");
        };
        let address =
            |addresses: &Option<scenario::Addresses>| Some(addresses.as_ref()?.nth(number));
        let source = address(&settings.group.source);
        let limit = if group.plan.options.http2 {
            1
        } else {
            MAX_HTTP1_CONNECTIONS
        };
        Self {
            group,
            settings,
            visits,
            source,
            forwarded_for: address(&settings.group.forwarded_for),
            user: (settings.connections == Connections::PerVisitor)
                .then(|| User::with_limit(limit, source)),
            latest: Cell::new((group.start, Outcome::Good)),
        }
    }

    /// Makes and records one visit. Returns the pause before a closed loop's next visit.
    async fn visit(&self, number: u64, start: Instant) -> Duration {
        let spec = &self.settings.group;
        let visit = Rc::new(RefCell::new(Visit::new(spec, number, self.forwarded_for)));
        self.visits.in_progress.update(|count| count + 1);
        let (end, think_time) = self.run_steps(&visit, start).await;
        if end != End::WindowOver {
            self.visits.in_progress.update(|count| count - 1);
        }
        let (due, outcome) = self.latest.get();
        if let Some(took) = self.measured(end, start, due) {
            self.visits.result.borrow_mut().visits.record(took);
        }
        match outcome {
            _ if end == End::NoTimeToRetry => {
                self.group.window_end.get().saturating_duration_since(now())
            }
            Outcome::Good | Outcome::Status(_) | Outcome::WrongBody => think_time,
            _ => think_time.max(RETRY_PAUSE),
        }
    }

    /// Also returns the think time after the last step that ran.
    async fn run_steps(&self, visit: &Rc<RefCell<Visit>>, start: Instant) -> (End, Duration) {
        let spec = &self.settings.group;
        let mut think_time = None;
        for stage in spec
            .stages
            .iter()
            .flat_map(|stage| std::iter::repeat_n(stage, stage.repeat as usize))
        {
            let index = visit.borrow_mut().choose(stage);
            let step = &spec.steps[index];
            for _ in 0..step.repeat {
                let due = match think_time {
                    None => start,
                    Some(length) if self.pause(length).await => now(),
                    Some(_) => return (End::WindowOver, Duration::ZERO),
                };
                let end = match step.parallel {
                    1 => self.run_step(visit, index, due).await,
                    count => join((0..count).map(|_| self.run_step(visit, index, due))).await,
                };
                let length = match self.settings.thinks {
                    true => visit.borrow_mut().think_time(step),
                    false => Duration::ZERO,
                };
                if end != End::Completed {
                    return (end, length);
                }
                think_time = Some(length);
            }
        }
        (End::Completed, think_time.unwrap_or_default())
    }

    /// Sends a step's request, then its redirects and retries.
    async fn run_step(&self, visit: &Rc<RefCell<Visit>>, index: usize, start: Instant) -> End {
        let (spec, mut due) = (&self.settings.group, start);
        let begun = visit.borrow_mut().begin(spec, index);
        let end = match begun {
            Err(failure) => {
                self.record_unsent(index, due, &failure);
                End::Failed
            }
            Ok(mut run) => loop {
                let outcome;
                (run, outcome) = self.send(visit, run, due).await;
                let next = visit.borrow_mut().next(spec, &mut run, outcome);
                let pause = match next {
                    Next::Completed => break End::Completed,
                    Next::Failed => break End::Failed,
                    Next::Redirect => Duration::ZERO,
                    Next::Retry(pause) if now() + pause >= self.group.window_end.get() => {
                        break End::NoTimeToRetry;
                    }
                    Next::Retry(pause) => pause,
                };
                if !self.pause(pause).await {
                    break End::WindowOver;
                }
                due = now();
                if next != Next::Redirect && due >= self.group.window_start {
                    self.visits.result.borrow_mut().steps[index].retries += 1;
                }
            },
        };
        if let Some(took) = self.measured(end, start, due) {
            self.visits.result.borrow_mut().steps[index]
                .runs
                .record(took);
        }
        end
    }

    async fn send(
        &self,
        visit: &Rc<RefCell<Visit>>,
        mut run: StepRun,
        due: Instant,
    ) -> (StepRun, Outcome) {
        visit.borrow().prepare(&mut run);
        let (group, exchanges) = (self.group, &self.visits.exchanges);
        let pending = group.pending(exchanges.open(Rc::clone(visit), run), due);
        match (&self.user, self.settings.connections) {
            (Some(user), _) => user.send(group, pending),
            (None, Connections::PerRequest) => User::send_one(group, pending, self.source),
            (None, _) => group.pool.push(pending),
        }
        let (run, outcome) = exchanges.close(pending.number).await;
        self.latest.set((due, outcome));
        (run, outcome)
    }

    /// Says whether the window is still open afterwards. A late wake-up is the generator's
    /// lateness, and no part of the next request's latency.
    async fn pause(&self, length: Duration) -> bool {
        let (group, until) = (self.group, now() + length);
        if !length.is_zero() {
            sleep_until(until).await;
            if (group.window_start..group.window_end.get()).contains(&until) {
                let mut recorder = group.recorder.borrow_mut();
                recorder.result.generator.lateness.record(now() - until);
            }
        }
        now() < group.window_end.get()
    }

    /// What to record for something that has just ended: nothing, a failure, or the time it took.
    fn measured(&self, end: End, start: Instant, last_due: Instant) -> Option<Option<Duration>> {
        (end != End::WindowOver && last_due >= self.group.window_start)
            .then(|| (end == End::Completed).then(|| now().saturating_duration_since(start)))
    }

    fn record_unsent(&self, step: usize, due: Instant, failure: &Failure) {
        let job = Job {
            number: 0,
            url: step,
            due,
            taken_at: due,
            is_measured: due >= self.group.window_start,
            is_head: false,
        };
        let mut recorder = self.group.recorder.borrow_mut();
        recorder.scheduled(job);
        self.latest.set((due, recorder.failed(job, failure)));
    }
}

impl Drop for Visitor<'_> {
    fn drop(&mut self) {
        self.user.iter().for_each(|user| user.leave());
    }
}

/// Runs the steps at once within the present task.
async fn join(runs: impl Iterator<Item = impl Future<Output = End>>) -> End {
    let (mut runs, mut end) = (Vec::from_iter(runs.map(Box::pin)), End::Completed);
    poll_fn(|cx| {
        runs.retain_mut(|run| {
            run.as_mut()
                .poll(cx)
                .map(|one| end = end.max(one))
                .is_pending()
        });
        if runs.is_empty() {
            Poll::Ready(end)
        } else {
            Poll::Pending
        }
    })
    .await
}
