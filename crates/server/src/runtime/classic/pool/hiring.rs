//! Starts workers as threads or as processes, and learns of their ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use highwater_io::fork;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

use super::Workshop;
use super::member::{self, Job};
use super::roster::Seat;
use crate::telemetry::notice;

/// A worker that has ended.
pub struct Gone {
    pub seat: usize,
    /// The signal that ended it. It has then closed no connection and reported nothing.
    pub killed_by: Option<i32>,
}

pub trait Hiring {
    /// Has a new worker do `job`. The foreman's bell rings when it has ended.
    fn hire(&mut self, shop: &Arc<Workshop>, seat: Seat, job: Job) -> io::Result<()>;

    /// The next worker that has ended, if there is one.
    fn reap(&mut self) -> Option<Gone>;

    /// Interrupts the wait of the worker that runs as `thread`.
    fn nudge(&self, thread: Pid);

    /// Gives up on the workers that are left.
    fn abandon(&mut self);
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

impl Hiring for Threads {
    fn hire(&mut self, shop: &Arc<Workshop>, seat: Seat, job: Job) -> io::Result<()> {
        let (shop, ended) = (Arc::clone(shop), self.ended.clone());
        let live = move || {
            member::live(&shop, seat, job, || {});
            let _ = ended.send(seat.index);
            shop.orders.ring();
        };
        let thread = thread::Builder::new().name("worker".into());
        thread.spawn(live).map(drop)
    }

    fn reap(&mut self) -> Option<Gone> {
        Some(Gone {
            seat: self.inbox.try_recv().ok()?,
            killed_by: None,
        })
    }

    fn nudge(&self, thread: Pid) {
        fork::nudge(getpid(), thread);
    }

    /// They end with the process.
    fn abandon(&mut self) {}
}

#[derive(Default)]
pub struct Processes {
    seats: HashMap<Pid, usize>,
}

impl Processes {
    fn reap_with(&mut self, options: WaitOptions) -> Option<Gone> {
        let (pid, status) = wait(options).ok()??;
        Some(Gone {
            seat: self.seats.remove(&pid)?,
            killed_by: status.terminating_signal(),
        })
    }
}

impl Hiring for Processes {
    fn hire(&mut self, shop: &Arc<Workshop>, seat: Seat, job: Job) -> io::Result<()> {
        let pid = fork::spawn(|| {
            let _ = rustix::thread::set_name(c"worker");
            member::live(shop, seat, job, || shop.entrance.close());
            notice::flush();
            0
        })?;
        self.seats.insert(pid, seat.index);
        Ok(())
    }

    fn reap(&mut self) -> Option<Gone> {
        self.reap_with(WaitOptions::NOHANG)
    }

    fn nudge(&self, thread: Pid) {
        fork::nudge(thread, thread);
    }

    fn abandon(&mut self) {
        for &pid in self.seats.keys() {
            let _ = kill_process(pid, Signal::KILL);
        }
        while self.reap_with(WaitOptions::empty()).is_some() {}
    }
}
