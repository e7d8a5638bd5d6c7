//! The loop: starts connections or sessions on schedule, whatever the server does.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use highwater_io::task::Order;
use highwater_io::{EventLoop, Options};
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;

use super::connection::Dialer;
use super::plan::{Period, Plan};
use super::session::Session;
use super::stats::{SAMPLE_PERIOD, SessionStats, Stats};
use crate::interrupt::Interrupt;
use crate::probe::tree;
use crate::random::SeededRng;

/// A generator that has fallen behind still reads replies between its starts.
const MAX_STARTS_PER_TURN: u64 = 256;
/// How soon an interrupt is noticed.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// What all sessions share.
pub struct RunState {
    pub plan: Plan,
    pub dialer: Dialer,
    pub stats: RefCell<Stats>,
    running: Cell<u64>,
}

pub struct Generator {
    event_loop: EventLoop,
    interrupt: Interrupt,
    state: Rc<RunState>,
    random: SeededRng,
    began: Instant,
    started: u64,
    /// When the next start is due, in seconds from the beginning.
    due_s: f64,
    next_sample: Instant,
}

impl Generator {
    pub fn new(plan: Plan) -> Result<Self> {
        let mut stats = Stats::default();
        stats.sessions = plan.sessions.as_ref().map(|_| SessionStats::default());
        let dialer = Dialer::new(&plan)?;
        // Without the higher limit there are only more `fd-unavail` errors.
        let _ = highwater_io::process::raise_descriptor_limit();
        let (event_loop, _) = EventLoop::best(Options::default())?;
        let began = Instant::now();
        Ok(Self {
            event_loop,
            interrupt: Interrupt::on_signals()?,
            random: SeededRng::seed_from_u64(plan.client.0),
            state: Rc::new(RunState {
                plan,
                dialer,
                stats: stats.into(),
                running: Cell::new(0),
            }),
            began,
            started: 0,
            due_s: 0.0,
            next_sample: began + SAMPLE_PERIOD,
        })
    }

    pub fn run(mut self) -> Result<Stats> {
        let (user_before, system_before) = cpu_times();
        while (self.has_more() || self.state.running.get() > 0) && !self.interrupt.is_set() {
            self.turn()?;
        }
        let elapsed_s = self.began.elapsed().as_secs_f64();
        let (user, system) = cpu_times();
        drop(self.event_loop);
        let mut stats = self.state.stats.take();
        (stats.elapsed_s, stats.user_s, stats.system_s) =
            (elapsed_s, user - user_before, system - system_before);
        Ok(stats)
    }

    fn turn(&mut self) -> io::Result<()> {
        let wake = self.next_sample.min(highwater_io::now() + MAX_WAIT);
        let now = self.event_loop.get_events(Some(
            self.next_start().map_or(wake, |start| start.min(wake)),
        ))?;
        self.start_due(now);
        self.event_loop.work(Order::Ready);
        self.sample(now)
    }

    fn has_more(&self) -> bool {
        self.started < self.state.plan.count && !self.state.plan.uris.exhausted()
    }

    fn next_start(&self) -> Option<Instant> {
        let waits = self.state.plan.period == Period::Sequential && self.state.running.get() > 0;
        (self.has_more() && !waits).then(|| self.began + Duration::from_secs_f64(self.due_s))
    }

    fn start_due(&mut self, now: Instant) {
        let before = self.started;
        while self.started - before < MAX_STARTS_PER_TURN
            && self.next_start().is_some_and(|due| due <= now)
        {
            let (state, number) = (Rc::clone(&self.state), self.started);
            state.running.update(|running| running + 1);
            highwater_io::spawn_now(async move {
                Session::new(&state).run(number).await;
                state.running.update(|running| running - 1);
            });
            self.started += 1;
            self.due_s += match self.state.plan.period {
                Period::Sequential => 0.0,
                Period::Fixed(period) => period,
                Period::Uniform(least, most) => self.random.random_range(least..=most),
                Period::Exponential(mean) => mean * self.random.sample::<f64, _>(Exp1),
            };
        }
        let longest = &mut self.state.stats.borrow_mut().longest_burst;
        *longest = (*longest).max(self.started - before);
    }

    fn sample(&mut self, now: Instant) -> io::Result<()> {
        if now >= self.next_sample {
            self.next_sample += SAMPLE_PERIOD;
            let lines = self.state.stats.borrow_mut().sample();
            if self.state.plan.verbosity > 0 {
                write!(io::stdout(), "{lines}")?;
            }
        }
        Ok(())
    }
}

/// This process's user and system time in seconds, or zeros without `/proc`.
fn cpu_times() -> (f64, f64) {
    let (user, system) = tree::ticks(rustix::process::getpid()).unwrap_or_default();
    let per_second = procfs::ticks_per_second() as f64;
    (user as f64 / per_second, system as f64 / per_second)
}
