//! The event model: a thread for each worker, with listeners of its own and any number of
//! connections. Under inetd there is one such worker, with one connection and no listener.
//!
//! A monitor thread holds each worker's listeners. If the worker dies, its replacement serves the
//! connections queued there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::config_watch::{ConfigWatch, Phase};
use super::{Report, Reporter, Running, attempt};
use crate::worker::{Accepted, Listening, SharedPlan, Started, Worker};

/// The server gives up on a worker that dies this soon after starting, this many times in a row.
const EARLY_DEATH: Duration = Duration::from_secs(1);
const MAX_EARLY_DEATHS: u32 = 10;
/// A replacement waits this long for each early death so far, since the cause may be temporary.
const BACK_OFF: Duration = Duration::from_millis(50);

/// Where a worker's connections come from.
pub enum Source {
    Listeners(Vec<Listening>),
    Connection(Accepted),
}

enum Message {
    Started(usize, Started),
    Ended(usize, Result<(), String>),
    /// A worker has applied this version of the config watch.
    Applied(usize, u64),
    Reload(Arc<SharedPlan>),
    End(Phase),
}

pub struct Loops(Sender<Message>);

impl Running for Loops {
    fn stop(&mut self) {
        let _ = self.0.send(Message::End(Phase::Stopping));
    }

    fn retire_listeners(&mut self) {
        let _ = self.0.send(Message::End(Phase::Replaced));
    }

    fn reload(&mut self, shared: Arc<SharedPlan>) {
        let _ = self.0.send(Message::Reload(shared));
    }
}

pub fn start(
    shared: Arc<SharedPlan>,
    sources: Vec<Source>,
    report: Reporter,
) -> anyhow::Result<Loops> {
    let (messages, inbox) = mpsc::channel();
    let monitor = Monitor {
        watch: Arc::new(ConfigWatch::new(shared)),
        is_reloading: false,
        slots: Vec::new(),
        messages: messages.clone(),
        report: Arc::clone(&report),
    };
    thread::Builder::new()
        .name("monitor".into())
        .spawn(move || report(Report::Ended(attempt(|| monitor.run(sources, &inbox)))))
        .context("cannot start a thread")?;
    Ok(Loops(messages))
}

struct Monitor {
    watch: Arc<ConfigWatch>,
    is_reloading: bool,
    slots: Vec<WorkerSlot>,
    messages: Sender<Message>,
    report: Reporter,
}

/// What the monitor keeps for a worker and its replacements.
struct WorkerSlot {
    /// `None` once no replacement is wanted.
    listeners: Option<Vec<Listening>>,
    started: Option<Started>,
    since: Instant,
    early_deaths: u32,
    applied: u64,
}

impl Monitor {
    fn run(mut self, sources: Vec<Source>, inbox: &Receiver<Message>) -> anyhow::Result<()> {
        for (index, source) in sources.into_iter().enumerate() {
            self.slots.push(WorkerSlot {
                listeners: match &source {
                    Source::Listeners(listeners) => Some(listeners.clone()),
                    Source::Connection(_) => None,
                },
                started: None,
                since: Instant::now(),
                early_deaths: 0,
                applied: 0,
            });
            self.spawn(index, source)?;
        }
        let mut running = self.slots.len();
        while running > 0 {
            match inbox.recv()? {
                Message::Started(index, started) => self.on_started(index, started),
                Message::Ended(_, Ok(())) => running -= 1,
                Message::Ended(_, Err(reason)) if self.watch.read().phase != Phase::Serving => {
                    (self.report)(Report::Died(reason));
                    running -= 1;
                }
                Message::Ended(index, Err(reason)) => self.replace(index, reason)?,
                Message::Applied(index, version) => self.on_applied(index, version),
                Message::Reload(shared) => {
                    self.is_reloading = true;
                    self.watch.update(|snapshot| snapshot.shared = shared);
                    self.wake_all();
                }
                Message::End(phase) => {
                    self.slots.iter_mut().for_each(|slot| slot.listeners = None);
                    self.watch.update(|snapshot| snapshot.phase = phase);
                    self.wake_all();
                }
            }
        }
        Ok(())
    }

    fn spawn(&self, index: usize, source: Source) -> anyhow::Result<()> {
        let (watch, messages) = (Arc::clone(&self.watch), self.messages.clone());
        let delay = BACK_OFF * self.slots[index].early_deaths;
        let run = move || {
            thread::sleep(delay);
            let tell = |message| drop(messages.send(message));
            let outcome = attempt(|| serve(&watch, index, source, tell));
            let _ = messages.send(Message::Ended(index, outcome));
        };
        thread::Builder::new()
            .name("worker".into())
            .spawn(run)
            .context("cannot start a worker")?;
        Ok(())
    }

    fn on_started(&mut self, index: usize, started: Started) {
        if self.watch.version() > 0 {
            started.waker.wake_by_ref();
        }
        let is_replacement = self.slots[index].started.replace(started).is_some();
        let all = self.slots.iter().map(|slot| slot.started.as_ref());
        if let Some(all) = all.collect::<Option<Vec<_>>>().filter(|_| !is_replacement) {
            let drivers: BTreeSet<_> = all.iter().map(|one| one.driver.to_string()).collect();
            let refusal = all.iter().find_map(|one| one.uring_refusal.as_ref());
            (self.report)(Report::Ready {
                drivers: Vec::from_iter(drivers).join(" and "),
                uring_refusal: refusal.map(ToString::to_string),
            });
        }
    }

    fn replace(&mut self, index: usize, reason: String) -> anyhow::Result<()> {
        let slot = &mut self.slots[index];
        let age = std::mem::replace(&mut slot.since, Instant::now()).elapsed();
        slot.early_deaths = if age < EARLY_DEATH {
            slot.early_deaths + 1
        } else {
            0
        };
        let has_worked = slot.started.is_some();
        let Some(listeners) = slot.listeners.clone().filter(|_| has_worked) else {
            anyhow::bail!(reason);
        };
        anyhow::ensure!(
            slot.early_deaths < MAX_EARLY_DEATHS,
            "a worker keeps dying: {reason}"
        );
        let counters = self.watch.read().shared.counters(index);
        counters.writer_died(Instant::now());
        (self.report)(Report::Died(reason));
        self.spawn(index, Source::Listeners(listeners))
    }

    fn on_applied(&mut self, index: usize, version: u64) {
        self.slots[index].applied = version;
        let latest = self.watch.version();
        if self.is_reloading && self.slots.iter().all(|slot| slot.applied == latest) {
            self.is_reloading = false;
            (self.report)(Report::Reloaded);
        }
    }

    fn wake_all(&self) {
        let started = self.slots.iter().filter_map(|slot| slot.started.as_ref());
        started.for_each(|started| started.waker.wake_by_ref());
    }
}

fn serve(
    watch: &ConfigWatch,
    index: usize,
    source: Source,
    tell: impl Fn(Message),
) -> anyhow::Result<()> {
    let (listeners, connection) = match source {
        Source::Listeners(listeners) => (listeners, None),
        Source::Connection(connection) => (Vec::new(), Some(connection)),
    };
    let mut is_listening = connection.is_none();
    let (mut shared, mut applied) = (watch.read().shared, 0);
    let (mut worker, started) = Worker::start(&shared, index, listeners)?;
    tell(Message::Started(index, started));
    if let Some(connection) = connection {
        shared.counters(index).accept_phase(1);
        worker.adopt(connection);
    }
    while is_listening || worker.open_connections() > 0 {
        if watch.version() == applied {
            worker.turn(None)?;
            continue;
        }
        let snapshot = watch.read();
        if !Arc::ptr_eq(&snapshot.shared, &shared) {
            worker.reload(&snapshot.shared);
        }
        match snapshot.phase {
            Phase::Serving => {}
            Phase::Replaced => {
                worker.retire_listeners();
                is_listening = false;
            }
            Phase::Stopping => return worker.drain(),
        }
        (shared, applied) = (snapshot.shared, snapshot.version);
        tell(Message::Applied(index, applied));
    }
    Ok(())
}
