//! One generator thread and its event loop.
//!
//! The pacer puts each arrival in the pool's backlog when it is due, whatever the server does.
//! The pool's workers, one for each connection, take them from there. In a scenario an arrival is
//! a visitor, a task that puts its own requests in the backlog. Every request that is scheduled
//! is handed to the recorder exactly once more, when it ends.

mod arrivals;
mod calls;
mod exchanges;
mod group;
mod http1;
mod http2;
mod pacer;
mod pool;
mod source;
mod user;
mod visitor;
mod worker;

use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use highwater_io::task::{self, Order};
use highwater_io::{DriverKind, EventLoop};

use super::inactive::InactiveClients;
use super::options::Driver;
use super::plan::{Pacing, Plan};
use super::progress::{Counters, Progress};
use super::start::{Start, StartBarrier};
use super::{groups, limits};
use crate::results::RunResult;
use arrivals::Arrivals;
use group::Group;
use pacer::Pacer;

/// The longest sleep, after which a thread looks for an interrupt.
const MAX_SLEEP: Duration = Duration::from_millis(100);
/// How long the requests in flight may still take after an interrupt.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
/// A closed loop with this many requests in flight pauses between turns, to batch replies.
const BATCHING_MIN_IN_FLIGHT: u64 = 64;
/// The shortest and the longest such pause.
const BATCHING_PAUSE: [Duration; 2] = [Duration::from_micros(20), Duration::from_micros(100)];
/// Takes most replies in one receive.
const RECEIVE_SIZE: usize = 32 << 10;

/// Runs one thread's part of every plan.
pub fn run(
    plans: &[Arc<Plan>],
    index: u32,
    barrier: &StartBarrier,
    progress: &Progress,
) -> Result<RunResult> {
    // By default the kernel may wake a sleeper 50 µs late. Without this, that shows as lateness.
    let _ = rustix::thread::set_current_timer_slack(NonZero::new(1));
    let shard = plans[0].shard_of(index);
    let mut event_loop = event_loop(plans[0].options.driver)?;
    let arrivals: Vec<_> = plans
        .iter()
        .map(|plan| Arrivals::new(plan, shard))
        .collect();
    let (early_end, reading) = (
        Rc::clone(&arrivals[0].early_end),
        arrivals[0].reading.clone(),
    );
    let inactive = InactiveClients::spawn(&plans[0], shard);
    let start = await_start(&mut event_loop, &inactive, barrier)?;

    let groups = plans.iter().zip(arrivals).map(|(plan, arrivals)| {
        let group = Rc::new(Group::new(plan, shard, start.at, arrivals.calls));
        let pacer = Pacer::new(&group, arrivals.timetable);
        (group, pacer)
    });
    let mut thread = Thread {
        groups: groups.collect(),
        cpu: CpuMeter::default(),
    };
    let ends_with_visits = plans.iter().all(|plan| has_only_bursts_of_visits(plan));
    let mut stop_at = None;
    loop {
        let now = thread.turn(&mut event_loop)?;
        if let Some(length) = early_end.take() {
            thread.end_window_by(start.at + length);
        }
        if ends_with_visits && thread.has_no_visit_left() {
            thread.end_window_by(now + Duration::from_nanos(1));
        }
        progress.publish(index, || thread.counters());
        if stop_at.is_none() && barrier.should_stop() {
            stop_at = Some(now + INTERRUPT_GRACE);
            thread.interrupt();
        }
        if thread.is_over(now) || stop_at.is_some_and(|stop_at| now >= stop_at) {
            break;
        }
    }

    let mut result = thread.finish(start)?;
    result.generator.driver = event_loop.driver().to_string();
    result.recording = reading.map(|reading| reading.take());
    inactive.report(&mut result);
    Ok(result)
}

fn has_only_bursts_of_visits(plan: &Plan) -> bool {
    plan.visitors.is_some() && matches!(&plan.pacing, Pacing::Rate(shape, _) if shape.peak() == 0.0)
}

struct Thread {
    /// They all have the same measured window.
    groups: Vec<(Rc<Group>, Pacer)>,
    cpu: CpuMeter,
}

impl Thread {
    /// Replies come first, so that new requests can use the connections that they free.
    fn turn(&mut self, event_loop: &mut EventLoop) -> Result<Instant> {
        self.pause_to_batch_replies();
        let now = event_loop.get_events(Some(self.next_wake()))?;
        for (group, _) in &self.groups {
            group.recorder.borrow_mut().begin_turn(now);
        }
        event_loop.work(Order::Ready);
        for (group, pacer) in &mut self.groups {
            pacer.release(group, now);
            group.pool.dispatch(group);
        }
        if task::ready_count() > 0 {
            event_loop.work(Order::Ready);
        }
        self.cpu.observe(now, &self.groups[0].0);
        Ok(now)
    }

    /// Waking for every reply or two costs more than the replies do. The pause shows in the
    /// latency, so it is at most a sixteenth of the lowest latency. An open loop never pauses.
    fn pause_to_batch_replies(&self) {
        let [shortest, mut pause] = BATCHING_PAUSE;
        let mut in_flight = 0;
        for (group, _) in &self.groups {
            if !matches!(group.plan.pacing, Pacing::Closed | Pacing::Users(_)) {
                return;
            }
            let recorder = group.recorder.borrow();
            in_flight += recorder.unfinished;
            pause = pause.min(recorder.min_latency / 16);
        }
        if in_flight >= BATCHING_MIN_IN_FLIGHT {
            let left = (highwater_io::now() + pause).saturating_duration_since(Instant::now());
            if left >= shortest {
                std::thread::sleep(left);
            }
        }
    }

    fn next_wake(&self) -> Instant {
        let (now, first) = (highwater_io::now(), &self.groups[0].0);
        let edges = [first.window_start, first.window_end.get()];
        let groups = self.groups.iter();
        let tasks =
            groups.flat_map(|(group, pacer)| [pacer.next_release(), group.pool.next_dispatch()]);
        (edges.into_iter().filter(|edge| *edge > now))
            .chain(tasks.flatten())
            .fold(now + MAX_SLEEP, Instant::min)
    }

    fn is_over(&self, now: Instant) -> bool {
        self.groups.iter().all(|(group, pacer)| {
            now >= group.window_end.get() && pacer.next_release().is_none() && group.is_idle()
        })
    }

    fn has_no_visit_left(&self) -> bool {
        (self.groups.iter())
            .all(|(group, pacer)| pacer.next_release().is_none() && group.visits_in_progress() == 0)
    }

    fn counters(&self) -> Counters {
        let groups = self.groups.iter();
        groups
            .map(|(group, _)| group.recorder.borrow().counters)
            .sum()
    }

    fn interrupt(&mut self) {
        self.end_window_by(highwater_io::now());
        for (group, pacer) in &mut self.groups {
            group.recorder.borrow_mut().result.interrupted = true;
            pacer.stop();
        }
    }

    fn end_window_by(&self, end: Instant) {
        for (group, _) in &self.groups {
            group.window_end.update(|planned| planned.min(end));
            (group.recorder.borrow_mut()).cut_window(group.window_end.get());
        }
    }

    fn finish(&self, start: Start) -> Result<RunResult> {
        let (first, spent) = (&self.groups[0].0, limits::thread_cpu());
        let results = self.groups.iter().map(|(group, _)| group.finish());
        let mut result = groups::sum(&first.plan, results.collect())?;
        let warmup = first.plan.options.warmup;
        let started_at = (start.wall + warmup).duration_since(UNIX_EPOCH);
        result.started_at_s = started_at.unwrap_or_default().as_secs_f64();

        let generator = &mut result.generator;
        let before = self.cpu.at_window_start.unwrap_or(spent);
        generator.threads = 1;
        generator.cpu_s = (spent - before).as_secs_f64();
        let in_window = self
            .cpu
            .at_window_end
            .unwrap_or(spent)
            .saturating_sub(before);
        let window = (first.window_end.get()).saturating_duration_since(first.window_start);
        limits::judge_cpu(generator, in_window, window);
        limits::judge_start(generator, start.late_by, warmup);
        Ok(result)
    }
}

/// The thread's CPU clock at the edges of the measured window.
#[derive(Default)]
struct CpuMeter {
    at_window_start: Option<Duration>,
    at_window_end: Option<Duration>,
}

impl CpuMeter {
    fn observe(&mut self, now: Instant, group: &Group) {
        if now >= group.window_start {
            self.at_window_start.get_or_insert_with(limits::thread_cpu);
        }
        if now >= group.window_end.get() {
            self.at_window_end.get_or_insert_with(limits::thread_cpu);
        }
    }
}

fn event_loop(driver: Driver) -> Result<EventLoop> {
    let on = |driver| highwater_io::Options {
        driver,
        receive_size: RECEIVE_SIZE,
        ..highwater_io::Options::default()
    };
    match driver {
        Driver::Auto => EventLoop::best(on(DriverKind::Uring)).map(|(event_loop, _)| event_loop),
        Driver::Uring => EventLoop::new(on(DriverKind::Uring)),
        Driver::Epoll => EventLoop::new(on(DriverKind::Epoll)),
    }
    .context("cannot start the event loop")
}

/// Opens the inactive connections, then keeps them open until every thread has opened its own.
fn await_start(
    event_loop: &mut EventLoop,
    inactive: &InactiveClients,
    barrier: &StartBarrier,
) -> Result<Start> {
    let mut turn = || {
        event_loop.get_events(Some(Instant::now() + Duration::from_millis(1)))?;
        event_loop.work(Order::Ready);
        anyhow::Ok(())
    };
    while !inactive.is_ready() && !barrier.should_stop() {
        turn()?;
    }
    barrier.ready();
    loop {
        match barrier.start() {
            Some(start) => return Ok(start),
            None => turn()?,
        }
    }
}
