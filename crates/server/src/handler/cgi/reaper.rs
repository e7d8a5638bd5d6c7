//! A task for each script's process, which outlives the request. It logs the script's errors, kills
//! its process group at the deadline, and reaps it.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use highwater_io::Watched;
use highwater_io::child::{Child, Exit};
use highwater_io::poll_deadline;
use rustix::io::Errno;
use rustix::process::Signal;

use super::output::poll_read;
use crate::handler::gateway::ErrorLog;
use crate::message::spool::Spool;

pub struct Reaper {
    pub child: Child,
    /// Becomes readable when the child has exited.
    pub pidfd: Watched,
    /// The script's standard error. `None` once it has closed.
    pub errors: Option<Watched>,
    pub log: ErrorLog,
    pub run: Rc<RunState>,
    /// Keeps the request's body counted against the spool's quota while the script has it open.
    pub _body: Spool,
}

/// The state that the reaper shares with the reader of the script's output.
pub struct RunState {
    deadline: Cell<Instant>,
    /// While output is being read the script is not reaped, since a child of it may still write.
    has_reader: Cell<bool>,
    pub is_killed: Cell<bool>,
    pub exit: Cell<Option<Exit>>,
    reaper: Cell<Option<Waker>>,
    pub reader: Cell<Option<Waker>>,
}

impl RunState {
    pub fn new(deadline: Instant) -> Self {
        Self {
            deadline: Cell::new(deadline),
            has_reader: Cell::new(true),
            is_killed: Cell::new(false),
            exit: Cell::new(None),
            reaper: Cell::new(None),
            reader: Cell::new(None),
        }
    }

    /// Records that the output is no longer read, and that the script must exit by `deadline`.
    pub fn close_output(&self, deadline: Instant) {
        self.has_reader.set(false);
        self.deadline.set(self.deadline.get().min(deadline));
        wake(&self.reaper);
    }
}

impl Reaper {
    pub async fn supervise(mut self) {
        let exit = poll_fn(|cx| self.poll_end(cx)).await;
        match exit {
            _ if self.run.is_killed.get() => self.log.note("killed, since its time was up"),
            // SIGPIPE only means that the client has left.
            Exit::Signal(signal) if signal == Signal::PIPE.as_raw() => {}
            Exit::Signal(signal) => self.log.note(&format!("ended by signal {signal}")),
            Exit::Status(0) => {}
            Exit::Status(status) => self.log.note(&format!("ended with status {status}")),
        }
    }

    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        let run = Rc::clone(&self.run);
        run.reaper.set(Some(cx.waker().clone()));
        if !run.is_killed.get() && poll_deadline(run.deadline.get()).is_ready() {
            self.child.kill();
            run.is_killed.set(true);
            wake(&run.reader);
        }
        if run.exit.get().is_none()
            && let Poll::Ready(exit) = self
                .pidfd
                .poll(cx, |_| self.child.exit().ok_or(Errno::AGAIN))
        {
            // If the pidfd fails, the child is killed when `self.child` is dropped.
            run.exit
                .set(Some(exit.unwrap_or(Exit::Signal(Signal::KILL.as_raw()))));
            wake(&run.reader);
        }
        self.read_errors(cx);
        let exit = run
            .exit
            .get()
            .filter(|_| !run.has_reader.get() || run.is_killed.get());
        exit.map_or(Poll::Pending, Poll::Ready)
    }

    /// Makes one read, which takes all that a pipe can hold.
    fn read_errors(&mut self, cx: &mut Context<'_>) {
        match self.errors.as_ref().map(|errors| poll_read(errors, cx)) {
            Some(Poll::Ready(Ok(Some(text)))) => {
                self.log.write(&text);
                cx.waker().wake_by_ref();
            }
            Some(Poll::Ready(_)) => self.errors = None,
            Some(Poll::Pending) | None => {}
        }
    }
}

fn wake(waker: &Cell<Option<Waker>>) {
    waker.take().into_iter().for_each(Waker::wake);
}
