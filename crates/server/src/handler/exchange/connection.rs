//! A connection to a back end that carries one request, in HTTP or FastCGI.
//!
//! The upload goes on whenever the response is polled, so neither waits for the other.

use std::cell::Cell;
use std::io;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use highwater_io::{now, poll_deadline};

use super::Upload;
use crate::backend::{Connection, Failure, FailureKind};

pub struct BackendExchange {
    pub connection: Connection,
    pub upload: Upload,
    /// How long the back end may be silent. `None` is no limit.
    pub timeout: Option<Duration>,
    /// Whether to receive in large buffers.
    pub reads_bulk: Cell<bool>,
    /// When the current wait for the back end began.
    waiting_since: Option<Instant>,
}

impl BackendExchange {
    pub fn new(connection: Connection, upload: Upload) -> Self {
        Self {
            timeout: Some(connection.pool.limits.response),
            connection,
            upload,
            reads_bulk: Cell::new(false),
            waiting_since: None,
        }
    }

    /// Receives once. False if the back end has closed.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<io::Result<bool>, Failure>> {
        let stream = &mut self.connection.stream;
        if let Poll::Ready(Err(refusal)) = self.upload.poll_send(stream, cx) {
            return Poll::Ready(Err(Failure::new(refusal, FailureKind::Client)));
        }
        if self.reads_bulk.get() {
            stream.socket().expect_bulk();
        }
        if let Poll::Ready(filled) = stream.poll_fill(cx) {
            self.waiting_since = None;
            return Poll::Ready(Ok(filled));
        }
        if std::mem::take(&mut self.upload.has_moved) {
            self.waiting_since = None;
        }
        let Some(timeout) = self.timeout.filter(|_| !self.upload.awaits_client) else {
            return Poll::Pending;
        };
        poll_deadline(*self.waiting_since.get_or_insert_with(now) + timeout)
            .map(|()| Err(Failure::new(Failure::SILENT, FailureKind::Backend)))
    }

    /// Ends an exchange whose response has been read to its end.
    pub fn finish(self, keep_alive: bool) {
        if keep_alive && self.upload.is_over() && !self.upload.is_broken {
            self.connection.recycle();
        }
    }
}
