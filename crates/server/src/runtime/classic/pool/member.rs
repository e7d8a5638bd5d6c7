//! The life of one of the crew.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::Workshop;
use super::roster::Seat;
use crate::config::AcceptLimit;
use crate::runtime::{Report, attempt};
use crate::worker::{Accepted, Worker};

/// How soon to accept again when the system had no room for a connection.
pub const RETRY: Duration = Duration::from_millis(50);
/// A loop stands still while its worker waits to accept. So that it can finish what its last
/// connections left, such as their log lines, it gets a few turns, this far apart.
const TIDY_INTERVAL: Duration = Duration::from_millis(110);
const TIDY_TURNS: u32 = 3;

pub enum Job {
    /// Accept, serve those to their end, and accept again.
    Pool,
    Serve(Accepted),
}

/// Calls `stop_listening` as soon as this worker will accept no more.
pub fn live(shop: &Workshop, seat: Seat, job: Job, stop_listening: impl FnOnce()) {
    let outcome = attempt(|| match job {
        Job::Pool => Member::start(shop, seat)?.work_in_pool(stop_listening),
        Job::Serve(connection) => {
            stop_listening();
            Member::start(shop, seat)?.work_for(connection)
        }
    });
    if let Err(reason) = outcome {
        (shop.report)(Report::Died(reason));
    }
}

struct Member<'a> {
    shop: &'a Workshop,
    seat: Seat,
    worker: Worker,
}

impl<'a> Member<'a> {
    fn start(shop: &'a Workshop, seat: Seat) -> anyhow::Result<Self> {
        let (worker, _) = Worker::start(&shop.shared, seat.index, Vec::new())?;
        Ok(Self { shop, seat, worker })
    }

    fn work_for(mut self, connection: Accepted) -> anyhow::Result<()> {
        self.seat.sit_down();
        self.worker.adopt(connection);
        self.serve()?;
        self.finish()
    }

    fn work_in_pool(mut self, stop_listening: impl FnOnce()) -> anyhow::Result<()> {
        let shop = self.shop;
        let place = shop.entrance.place().context("cannot watch a listener")?;
        self.seat.sit_down();
        shop.orders.ring();
        let mut tidy_turns = 0;
        while !shop.is_stopping() {
            let timeout = (tidy_turns > 0).then_some(TIDY_INTERVAL);
            if place.wait(timeout).context("cannot wait for a client")? {
                self.accept();
                self.serve()?;
                tidy_turns = TIDY_TURNS;
            } else if tidy_turns > 0 {
                self.worker.turn(Some(Instant::now()))?;
                tidy_turns -= 1;
            }
        }
        // Closing the listeners resets those who wait.
        if shop.orders.is_stopping() && self.worker.open_connections() == 0 {
            self.accept();
        }
        drop(place);
        stop_listening();
        self.finish()
    }

    fn accept(&mut self) {
        let shared = &self.shop.shared;
        let room = shared.shares.connections_of(self.seat.index);
        let limit = match shared.table.tuning().accept_limit {
            AcceptLimit::Auto => 1,
            AcceptLimit::AtMost(count) => room.min(count.get()),
            AcceptLimit::Unlimited => room,
        };
        let (counters, mut batch) = (shared.counters(self.seat.index), Vec::new());
        let outcome = (self.shop.entrance).accept(limit, counters, |one| batch.push(one));
        if let Err(error) = outcome {
            let reason = format!("cannot accept a connection: {error}");
            (self.shop.report)(Report::Shortage(reason));
            self.worker.close_cached_files();
            if batch.is_empty() {
                thread::sleep(RETRY);
            }
        }
        batch.into_iter().for_each(|one| self.worker.adopt(one));
    }

    /// Takes turns until no connection is left, or the order to stop has come.
    fn serve(&mut self) -> anyhow::Result<()> {
        loop {
            let open = self.worker.open_connections();
            self.seat.publish(open, self.worker.waiting_since());
            if open == 0 || self.shop.is_stopping() {
                return Ok(());
            }
            if self.seat.is_asked_for_room() {
                self.worker.make_room();
            }
            self.worker.turn(None)?;
        }
    }

    fn finish(self) -> anyhow::Result<()> {
        self.seat.begin_draining();
        self.seat.publish(self.worker.open_connections(), None);
        if self.worker.open_connections() > 0 {
            self.worker.drain()?;
        }
        self.seat.publish(0, None);
        Ok(())
    }
}
