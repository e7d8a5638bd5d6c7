//! One thread of a run, and its turn.
//!
//! The pacer puts each arrival in the pool's backlog when it is due, whatever the server does.
//! The pool's workers, one for each connection, take them from there. Every request that is
//! scheduled is handed to the recorder exactly once more, when it ends.

mod arrivals;
mod calls;
mod http1;
mod http2;
mod pacer;
mod pool;
mod source;
mod user;
mod worker;

use std::cell::{Cell, RefCell};
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use highwater_io::task::Order;
use highwater_io::{DriverKind, EventLoop};

use super::inactive::InactiveClients;
use super::limits;
use super::options::Driver;
use super::plan::Plan;
use super::progress::Progress;
use super::recorder::Recorder;
use super::start::{Start, StartBarrier};
use crate::client::Connector;
use crate::results::RunResult;
use crate::schedule::Shard;
use arrivals::{Arrivals, Calls};
use calls::CallTable;
use pacer::Pacer;
use pool::Pool;

/// The longest sleep, after which a lane looks for an interrupt.
const MAX_SLEEP: Duration = Duration::from_millis(100);
/// How long the requests in flight may still take after an interrupt.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
/// A closed loop with this many requests in flight lets replies gather between turns.
const BATCHING_MIN_IN_FLIGHT: u64 = 64;
/// The shortest and the longest pause for that.
const BATCHING_PAUSE: [Duration; 2] = [Duration::from_micros(20), Duration::from_micros(100)];
/// Takes most replies in one receive.
const RECEIVE_SIZE: usize = 32 << 10;

/// What a lane's tasks share.
struct Group {
    plan: Arc<Plan>,
    shard: Shard,
    connector: Connector,
    pool: Pool,
    /// `None` if the requests follow from their number.
    call_table: Option<CallTable>,
    recorder: RefCell<Recorder>,
    start: Instant,
    window_start: Instant,
    /// Moved forward by an interrupt, or by the end of a recording.
    window_end: Cell<Instant>,
}

/// Runs one thread's part of the plan.
pub fn run(
    plan: &Arc<Plan>,
    index: u32,
    barrier: &StartBarrier,
    progress: &Progress,
) -> Result<RunResult> {
    // By default the kernel may wake a sleeper 50 µs late. Without this, that shows as lateness.
    let _ = rustix::thread::set_current_timer_slack(NonZero::new(1));
    let mut event_loop = event_loop(plan.options.driver)?;
    let arrivals = Arrivals::new(plan, plan.shard_of(index));
    let inactive = InactiveClients::spawn(plan, plan.shard_of(index));
    let start = await_start(&mut event_loop, &inactive, barrier)?;

    let group = Rc::new(Group::new(
        plan,
        plan.shard_of(index),
        start.at,
        arrivals.calls,
    ));
    let mut pacer = Pacer::new(&group, arrivals.timetable);
    let mut cpu = CpuMeter::default();
    let mut stop_at = None;
    loop {
        let now = group.turn(&mut event_loop, &mut pacer)?;
        if let Some(length) = arrivals.early_end.take() {
            group.end_window_by(start.at + length);
        }
        cpu.observe(now, &group);
        progress.publish(index, group.recorder.borrow().counters);
        if stop_at.is_none() && barrier.should_stop() {
            stop_at = Some(now + INTERRUPT_GRACE);
            group.cut_short(&mut pacer);
        }
        if group.is_over(now, &pacer) || stop_at.is_some_and(|stop_at| now >= stop_at) {
            break;
        }
    }

    let mut result = group.finish(start, &cpu);
    result.generator.driver = event_loop.driver().to_string();
    result.recording = arrivals.reading.map(|reading| reading.take());
    inactive.report(&mut result);
    Ok(result)
}

impl Group {
    fn new(plan: &Arc<Plan>, shard: Shard, start: Instant, calls: Option<Calls>) -> Self {
        let window_start = start + plan.options.warmup;
        Self {
            plan: Arc::clone(plan),
            shard,
            connector: Connector::new(plan.target.clone(), shard),
            pool: Pool::new(plan, shard, calls),
            call_table: plan.workload.is_scripted().then(CallTable::default),
            recorder: RefCell::new(Recorder::new(plan, window_start)),
            start,
            window_start,
            window_end: Cell::new(window_start + plan.options.duration),
        }
    }

    /// Replies come first, so that new requests can use the connections that they free.
    fn turn(self: &Rc<Self>, event_loop: &mut EventLoop, pacer: &mut Pacer) -> Result<Instant> {
        self.pause_to_batch_replies();
        let now = event_loop.get_events(Some(self.next_wake(pacer)))?;
        self.recorder.borrow_mut().begin_turn(now);
        event_loop.work(Order::Ready);
        pacer.release(self, now);
        // A scripted workload's users wake their own workers.
        if self.pool.dispatch(self) || self.call_table.is_some() {
            event_loop.work(Order::Ready);
        }
        Ok(now)
    }

    /// Waking for every reply or two costs more than the replies do. The pause shows in the
    /// latency, so it is at most a sixteenth of the quickest, and an open loop never pauses.
    fn pause_to_batch_replies(&self) {
        let (recorder, [shortest, longest]) = (self.recorder.borrow(), BATCHING_PAUSE);
        if self.is_closed_loop() && recorder.unfinished >= BATCHING_MIN_IN_FLIGHT {
            let until = highwater_io::now() + longest.min(recorder.min_latency / 16);
            let pause = until.saturating_duration_since(Instant::now());
            if pause >= shortest {
                std::thread::sleep(pause);
            }
        }
    }

    fn next_wake(&self, pacer: &Pacer) -> Instant {
        let now = highwater_io::now();
        let edges = [self.window_start, self.window_end.get()]
            .into_iter()
            .filter(|edge| *edge > now);
        edges
            .chain(pacer.next_release())
            .chain(self.pool.next_dispatch())
            .fold(now + MAX_SLEEP, Instant::min)
    }

    fn is_over(&self, now: Instant, pacer: &Pacer) -> bool {
        now >= self.window_end.get()
            && pacer.next_release().is_none()
            && self.pool.backlog() == 0
            && self.call_table.as_ref().is_none_or(CallTable::is_idle)
            && self.recorder.borrow().unfinished == 0
    }

    fn cut_short(&self, pacer: &mut Pacer) {
        self.end_window_by(highwater_io::now());
        self.recorder.borrow_mut().result.interrupted = true;
        pacer.stop();
    }

    fn end_window_by(&self, end: Instant) {
        self.window_end.update(|planned| planned.min(end));
        self.recorder.borrow_mut().cut_window(self.window_end.get());
    }

    fn finish(&self, start: Start, cpu: &CpuMeter) -> RunResult {
        let mut result = self.recorder.borrow_mut().finish();
        let warmup = self.plan.options.warmup;
        let started_at = (start.wall + warmup).duration_since(UNIX_EPOCH);
        result.started_at_s = started_at.unwrap_or_default().as_secs_f64();

        let (generator, spent) = (&mut result.generator, limits::thread_cpu());
        let before = cpu.at_window_start.unwrap_or(spent);
        generator.threads = 1;
        generator.cpu_s = (spent - before).as_secs_f64();
        let window = self
            .window_end
            .get()
            .saturating_duration_since(self.window_start);
        limits::judge_cpu(
            generator,
            cpu.at_window_end.unwrap_or(spent).saturating_sub(before),
            window,
        );
        limits::judge_start(generator, start.late_by, warmup);
        result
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

/// Opens the inactive connections, then tends them until every lane has done so.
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
