//! A task that sees a script's process to its end, whatever becomes of the request: it logs its
//! errors, kills its group when its time is up, and reaps it.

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

pub struct Keeper {
    pub child: Child,
    /// Has input once the child has ended.
    pub bell: Watched,
    /// `None` after its end.
    pub errors: Option<Watched>,
    pub log: ErrorLog,
    pub run: Rc<Run>,
    /// It takes room on the disk for as long as the script has it open.
    pub _body: Spool,
}

/// What the keeper and the reader of the output tell each other.
pub struct Run {
    deadline: Cell<Instant>,
    /// Until the reader has gone, a child of the script may be the one that writes.
    has_reader: Cell<bool>,
    pub is_killed: Cell<bool>,
    pub exit: Cell<Option<Exit>>,
    keeper: Cell<Option<Waker>>,
    pub reader: Cell<Option<Waker>>,
}

impl Run {
    pub fn new(deadline: Instant) -> Self {
        Self {
            deadline: Cell::new(deadline),
            has_reader: Cell::new(true),
            is_killed: Cell::new(false),
            exit: Cell::new(None),
            keeper: Cell::new(None),
            reader: Cell::new(None),
        }
    }

    /// Says that the reader has gone, and by when the script has to end.
    pub fn leave(&self, deadline: Instant) {
        self.has_reader.set(false);
        self.deadline.set(self.deadline.get().min(deadline));
        wake(&self.keeper);
    }
}

impl Keeper {
    pub async fn keep(mut self) {
        let exit = poll_fn(|cx| self.poll_end(cx)).await;
        match exit {
            _ if self.run.is_killed.get() => self.log.remark("killed, since its time was up"),
            // That is how a script learns that its client has left.
            Exit::Signal(signal) if signal == Signal::PIPE.as_raw() => {}
            Exit::Signal(signal) => self.log.remark(&format!("ended by signal {signal}")),
            Exit::Status(0) => {}
            Exit::Status(status) => self.log.remark(&format!("ended with status {status}")),
        }
    }

    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        let run = Rc::clone(&self.run);
        run.keeper.set(Some(cx.waker().clone()));
        if !run.is_killed.get() && poll_deadline(run.deadline.get()).is_ready() {
            self.child.kill();
            run.is_killed.set(true);
            wake(&run.reader);
        }
        if run.exit.get().is_none()
            && let Poll::Ready(exit) = self
                .bell
                .poll(cx, |_| self.child.exit().ok_or(Errno::AGAIN))
        {
            // One that cannot be watched is killed when it is dropped.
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

    /// One read, which takes all that a pipe holds.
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
