//! A script's standard output. It is complete when it closes, unless a signal has ended the script.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use highwater_io::child::Exit;
use highwater_io::{Watched, now, poll_deadline};
use rustix::buffer::spare_capacity;

use super::reaper::RunState;
use crate::backend::{Failure, FailureKind, Pool};

const PIPE_BYTES: usize = 64 * 1024;
/// A crashing process closes its output just before its exit status is known. If there is no status
/// after this long, the script has closed its output on purpose.
const EXIT_STATUS_WAIT: Duration = Duration::from_secs(1);

const RUN_TIMEOUT: Refusal = Refusal::new(
    Status::GATEWAY_TIMEOUT,
    "the script ran for longer than the run timeout",
);
const CRASHED: Refusal = Refusal::new(Status::BAD_GATEWAY, "the script was ended by a signal");

/// Dropping it closes the pipe, and leaves the script one response timeout in which to end.
pub struct OutputPipe {
    pipe: Watched,
    run: Rc<RunState>,
    pool: Rc<Pool>,
    /// How long the script may be silent.
    timeout: Option<Duration>,
    /// When the current wait for output began.
    waiting_since: Option<Instant>,
    closed_at: Option<Instant>,
}

impl OutputPipe {
    pub fn new(pipe: Watched, run: Rc<RunState>, pool: Rc<Pool>) -> Self {
        Self {
            pipe,
            run,
            timeout: Some(pool.limits.response),
            pool,
            waiting_since: None,
            closed_at: None,
        }
    }

    fn poll_silence(&mut self) -> Poll<Failure> {
        let Some(timeout) = self.timeout else {
            return Poll::Pending;
        };
        ready!(poll_deadline(
            *self.waiting_since.get_or_insert_with(now) + timeout
        ));
        self.run.close_output(now());
        Poll::Ready(Failure::new(Failure::SILENT, FailureKind::Backend))
    }

    /// As [`ScriptOutput::poll_data`](crate::handler::gateway::ScriptOutput::poll_data).
    pub fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        self.run.reader.set(Some(cx.waker().clone()));
        if self.run.is_killed.get() {
            return Poll::Ready(Err(Failure::new(RUN_TIMEOUT, FailureKind::Backend)));
        }
        let closed_at = match self.closed_at {
            Some(closed_at) => closed_at,
            None => match poll_read(&self.pipe, cx) {
                Poll::Pending => return self.poll_silence().map(Err),
                Poll::Ready(Ok(None)) => *self.closed_at.insert(now()),
                Poll::Ready(data) => {
                    self.waiting_since = None;
                    let cut =
                        |error| Failure::bad_response(Failure::CUT_SHORT).because(Some(error));
                    return Poll::Ready(data.map_err(cut));
                }
            },
        };
        match self.run.exit.get() {
            Some(Exit::Signal(_)) => Poll::Ready(Err(Failure::bad_response(CRASHED))),
            Some(Exit::Status(_)) => Poll::Ready(Ok(None)),
            None => poll_deadline(closed_at + EXIT_STATUS_WAIT).map(|()| Ok(None)),
        }
    }

    pub fn allow_silence(&mut self) {
        self.timeout = None;
    }
}

impl Drop for OutputPipe {
    fn drop(&mut self) {
        self.run.close_output(now() + self.pool.limits.response);
    }
}

/// The next bytes, or `None` once every writer has closed.
pub fn poll_read(pipe: &Watched, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
    pipe.poll(cx, |fd| {
        let mut bytes = Vec::with_capacity(PIPE_BYTES);
        let len = rustix::io::read(fd, spare_capacity(&mut bytes))?;
        Ok((len > 0).then(|| bytes.into_boxed_slice().into()))
    })
}
