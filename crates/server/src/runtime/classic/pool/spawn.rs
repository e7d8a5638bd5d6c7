//! Starts workers as threads or as processes, and reaps them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use highwater_io::fork;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

use super::Pool;
use super::child::{self, Job};
use super::scoreboard::Slot;
use crate::telemetry::error_log;

/// A worker that has ended.
pub struct Exited {
    pub slot: usize,
    /// The signal that killed it. Such a worker has not updated its counters or reported.
    pub killed_by: Option<i32>,
}

pub trait Spawner {
    /// Starts a worker for `job`. The manager is notified when it exits.
    fn spawn(&mut self, pool: &Arc<Pool>, slot: Slot, job: Job) -> io::Result<()>;

    /// The next worker that has ended, if there is one.
    fn reap(&mut self) -> Option<Exited>;

    /// Interrupts the wait of the worker that runs as `thread`.
    fn nudge(&self, thread: Pid);

    /// Gives up on the workers that are left.
    fn kill_all(&mut self);
}

pub struct Threads {
    ended: Sender<usize>,
    inbox: Receiver<usize>,
}

impl Threads {
    pub fn new() -> Self {
        let (ended, inbox) = mpsc::channel();
        Self { ended, inbox }
    }
}

impl Spawner for Threads {
    fn spawn(&mut self, pool: &Arc<Pool>, slot: Slot, job: Job) -> io::Result<()> {
        let (pool, ended) = (Arc::clone(pool), self.ended.clone());
        let run = move || {
            child::run(&pool, slot, job, || {});
            let _ = ended.send(slot.index);
            pool.control.notify();
        };
        let thread = thread::Builder::new().name("worker".into());
        thread.spawn(run).map(drop)
    }

    fn reap(&mut self) -> Option<Exited> {
        Some(Exited {
            slot: self.inbox.try_recv().ok()?,
            killed_by: None,
        })
    }

    fn nudge(&self, thread: Pid) {
        fork::nudge(getpid(), thread);
    }

    /// Threads cannot be killed. They end with the process.
    fn kill_all(&mut self) {}
}

#[derive(Default)]
pub struct Processes {
    slots: HashMap<Pid, usize>,
}

impl Processes {
    fn reap_with(&mut self, options: WaitOptions) -> Option<Exited> {
        let (pid, status) = wait(options).ok()??;
        Some(Exited {
            slot: self.slots.remove(&pid)?,
            killed_by: status.terminating_signal(),
        })
    }
}

impl Spawner for Processes {
    fn spawn(&mut self, pool: &Arc<Pool>, slot: Slot, job: Job) -> io::Result<()> {
        let pid = fork::spawn(|| {
            let _ = rustix::thread::set_name(c"worker");
            child::run(pool, slot, job, || pool.listeners.close());
            error_log::flush();
            0
        })?;
        self.slots.insert(pid, slot.index);
        Ok(())
    }

    fn reap(&mut self) -> Option<Exited> {
        self.reap_with(WaitOptions::NOHANG)
    }

    fn nudge(&self, thread: Pid) {
        fork::nudge(thread, thread);
    }

    fn kill_all(&mut self) {
        for &pid in self.slots.keys() {
            let _ = kill_process(pid, Signal::KILL);
        }
        while self.reap_with(WaitOptions::empty()).is_some() {}
    }
}
