//! Keeps the seats filled, within their number: all the time in a pool, and otherwise with a new
//! worker for each connection. When all are taken and clients wait, it has the quietest closed.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::entrance::Woken;
use super::hiring::{Gone, Hiring};
use super::member::{Job, RETRY};
use super::roster::{Seat, Stage};
use super::{Bell, Workshop};
use crate::runtime::Report;

/// How often to replace the dead, and to look for a crowd at the entrance.
const ROUND: Duration = Duration::from_millis(100);
/// How often to repeat the order to stop.
const REMINDER: Duration = Duration::from_millis(10);
/// The time that a worker gets to exit after the shutdown timeout.
const LAST_GRACE: Duration = Duration::from_secs(2);

pub struct Foreman<H> {
    shop: Arc<Workshop>,
    bell: Bell,
    hiring: H,
    /// By seat: when its worker was hired. Seats past the end have never been used.
    hired_at: Vec<Option<Instant>>,
    vacated: Vec<usize>,
    next_round: Instant,
}

impl<H: Hiring> Foreman<H> {
    pub fn new(shop: Arc<Workshop>, bell: Bell, hiring: H) -> Self {
        Self {
            shop,
            bell,
            hiring,
            hired_at: Vec::new(),
            vacated: Vec::new(),
            next_round: Instant::now(),
        }
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        if self.has_pool() {
            self.keep_pool()?;
        } else {
            self.hire_for_each_connection()?;
        }
        Ok(self.wind_down()?)
    }

    fn keep_pool(&mut self) -> anyhow::Result<()> {
        self.fill_pool().context("cannot start a worker")?;
        let mut is_ready = false;
        while !self.shop.is_stopping() {
            self.wait(false, Some(ROUND))?;
            let is_whole = self.vacancies() == 0;
            if !is_ready && is_whole && self.taken().all(|seat| seat.stage() != Stage::Starting) {
                is_ready = true;
                self.report_ready();
            }
            if self.begin_round() {
                if let Err(error) = self.fill_pool() {
                    self.report_shortage("cannot start a worker", &error);
                }
                if self.taken().all(Seat::is_busy) {
                    self.make_room();
                }
            }
        }
        Ok(())
    }

    fn fill_pool(&mut self) -> io::Result<()> {
        (0..self.vacancies()).try_for_each(|_| self.hire(Job::Pool))
    }

    fn hire_for_each_connection(&mut self) -> io::Result<()> {
        self.report_ready();
        while !self.shop.is_stopping() {
            if self.vacancies() == 0 {
                if self.begin_round() {
                    self.make_room();
                }
                self.wait(false, Some(ROUND))?;
            } else if self.wait(true, None)?.by_client && !self.accept_and_hire() {
                if self.begin_round() {
                    self.evict_for(self.shop.entrance.waiting());
                }
                self.wait(false, Some(RETRY))?;
            }
        }
        // Closing the listeners resets those who wait.
        for _ in 0..self.shop.entrance.waiting().min(self.vacancies()) {
            self.accept_and_hire();
        }
        Ok(())
    }

    /// Takes one connection at a time, since a forked worker would inherit any other. Returns false
    /// if the system has no room for it.
    fn accept_and_hire(&mut self) -> bool {
        let (shop, mut accepted) = (&self.shop, None);
        let counters = shop.shared.counters(0);
        if let Err(error) = shop
            .entrance
            .accept(1, counters, |one| accepted = Some(one))
        {
            self.report_shortage("cannot accept a connection", &error);
            return false;
        }
        let hired = accepted.map_or(Ok(()), |connection| self.hire(Job::Serve(connection)));
        hired
            .inspect_err(|error| self.report_shortage("cannot start a worker", error))
            .is_ok()
    }

    fn wind_down(&mut self) -> io::Result<()> {
        self.shop.orders.stop();
        let give_up = Instant::now() + self.shop.shared.config.timeouts.shutdown + LAST_GRACE;
        while Instant::now() < give_up {
            let unaware = self.taken().filter(|seat| seat.stage() != Stage::Draining);
            let unaware = unaware.inspect(|&seat| self.nudge(seat)).count();
            if unaware == 0 || !self.has_pool() {
                self.shop.entrance.close();
            }
            if self.taken().next().is_none() {
                return Ok(());
            }
            self.wait(false, Some(if unaware > 0 { REMINDER } else { ROUND }))?;
        }
        self.hiring.abandon();
        Ok(())
    }

    fn make_room(&self) {
        if let waiting @ 1.. = self.shop.entrance.waiting() {
            (self.shop.report)(Report::Shortage(format!(
                "all {} workers are busy: closing stalled and idle connections, while new ones wait",
                self.shop.shared.shares.workers
            )));
            self.evict_for(waiting);
        }
    }

    /// Asks those who have waited longest for their clients. Each spares a client that is active.
    fn evict_for(&self, waiting: usize) {
        let with_time = |seat: Seat| Some((seat.waiting_since()?, seat));
        let mut candidates: Vec<_> = self.taken().filter_map(with_time).collect();
        candidates.sort_unstable_by_key(|&(since, _)| since);
        for &(_, seat) in candidates.iter().take(waiting) {
            seat.ask_for_room();
            self.nudge(seat);
        }
    }

    /// Sleeps, and then frees the seats of the workers that have ended.
    fn wait(&mut self, for_clients: bool, timeout: Option<Duration>) -> io::Result<Woken> {
        let entrance = &self.shop.entrance;
        let woken = entrance.wait(self.bell.as_fd(), for_clients, timeout)?;
        if woken.by_bell {
            self.bell.silence();
            while let Some(gone) = self.hiring.reap() {
                self.vacate(&gone);
            }
        }
        Ok(woken)
    }

    /// There must be a vacancy. The latest is filled first, which keeps the roster's memory small.
    fn hire(&mut self, job: Job) -> io::Result<()> {
        let index = self.vacated.pop().unwrap_or_else(|| {
            self.hired_at.push(None);
            self.hired_at.len() - 1
        });
        let seat = self.shop.roster.seat(index);
        seat.clear();
        let hired = self.hiring.hire(&self.shop, seat, job);
        match hired {
            Ok(()) => self.hired_at[index] = Some(Instant::now()),
            Err(_) => self.vacated.push(index),
        }
        hired
    }

    fn vacate(&mut self, gone: &Gone) {
        let (now, counters) = (Instant::now(), self.shop.shared.counters(gone.seat));
        let hired_at = self.hired_at[gone.seat].take().unwrap_or(now);
        self.vacated.push(gone.seat);
        let Some(signal) = gone.killed_by else { return };
        if self.has_pool() {
            counters.writer_died(now);
        } else if self.shop.roster.seat(gone.seat).is_busy() {
            counters.closed(counters.stamp(hired_at), now);
        }
        (self.shop.report)(Report::Died(format!("killed by signal {signal}")));
    }

    fn begin_round(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next_round;
        if is_due {
            self.next_round = now + ROUND;
        }
        is_due
    }

    fn nudge(&self, seat: Seat) {
        if let Some(thread) = seat.thread() {
            self.hiring.nudge(thread);
        }
    }

    fn taken(&self) -> impl Iterator<Item = Seat> {
        let indices = (0..self.hired_at.len()).filter(|&index| self.hired_at[index].is_some());
        indices.map(|index| self.shop.roster.seat(index))
    }

    fn vacancies(&self) -> usize {
        self.shop.shared.shares.workers - self.hired_at.len() + self.vacated.len()
    }

    fn has_pool(&self) -> bool {
        self.shop.shared.config.dispatch.model.has_pool()
    }

    fn report_ready(&self) {
        let options = self.shop.shared.config.dispatch.io_options();
        (self.shop.report)(Report::Ready {
            drivers: options.driver.to_string(),
            uring_refusal: None,
        });
    }

    fn report_shortage(&self, what: &str, error: &io::Error) {
        (self.shop.report)(Report::Shortage(format!("{what}: {error}")));
    }
}
