//! Decodes a FastCGI response's records. The output is complete only after `END_REQUEST`.

use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use highwater_http::fastcgi::{Decoder, Part};
use highwater_io::{now, poll_deadline};

use crate::backend::{Failure, FailureKind, PendingConnection};
use crate::handler::exchange::BackendExchange;
use crate::handler::gateway::{ErrorLog, ScriptOutput};

/// A new connection with no answer after this long may be waiting for a process that a pooled
/// connection occupies, so pooling pauses. A script this slow gains nothing from pooling anyway.
const SLOW_ANSWER: Duration = Duration::from_millis(5);

pub struct RecordReader {
    /// `None` after the last record.
    exchange: Option<BackendExchange>,
    /// Received and not yet decoded.
    input: Bytes,
    decoder: Decoder,
    errors: ErrorLog,
    keep_alive: bool,
    /// `None` once the back end has sent anything.
    first_byte: Option<FirstByteWait>,
}

struct FirstByteWait {
    since: Instant,
    may_retry: bool,
    pending_connection: Option<PendingConnection>,
}

impl RecordReader {
    pub fn new(
        exchange: BackendExchange,
        errors: ErrorLog,
        keep_alive: bool,
        may_retry: bool,
    ) -> Self {
        Self {
            exchange: Some(exchange),
            input: Bytes::new(),
            decoder: Decoder::default(),
            errors,
            keep_alive,
            first_byte: Some(FirstByteWait {
                since: now(),
                may_retry,
                pending_connection: None,
            }),
        }
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let exchange = self.exchange.as_mut().expect("the response has not ended");
        let is_reused = exchange.connection.is_reused;
        if let Some(wait) = self
            .first_byte
            .as_mut()
            .filter(|_| self.keep_alive && !is_reused)
            && wait.pending_connection.is_none()
            && poll_deadline(wait.since + SLOW_ANSWER).is_ready()
        {
            wait.pending_connection = Some(exchange.connection.pool.backend.pending_connection());
        }
        let filled = ready!(exchange.poll_fill(cx))?;
        let first_byte = self.first_byte.take();
        if let Ok(true) = filled {
            self.input = exchange.connection.stream.take_input();
            return Poll::Ready(Ok(()));
        }
        let may_retry = first_byte.as_ref().is_some_and(|wait| wait.may_retry);
        let failure = exchange
            .connection
            .closed_early(first_byte.is_none(), may_retry);
        Poll::Ready(Err(failure.because(filled.err())))
    }

    fn finish(&mut self) {
        let Some(exchange) = self.exchange.take() else {
            return;
        };
        let is_awaited = exchange.connection.pool.backend.has_pending_connections();
        // Bytes past the end would be taken for the next request's response.
        exchange.finish(self.keep_alive && self.input.is_empty() && !is_awaited);
    }
}

impl ScriptOutput for RecordReader {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while self.exchange.is_some() {
            if self.input.is_empty() {
                ready!(self.poll_input(cx))?;
            }
            let decoded = self.decoder.decode(&self.input);
            let (used, part) =
                decoded.map_err(|refusal| Failure::new(refusal, FailureKind::Backend))?;
            let (mut data, is_end) = (None, part == Some(Part::End));
            match part {
                Some(Part::Output(content)) => data = Some(self.input.slice_ref(content)),
                Some(Part::Errors(text)) => self.errors.write(text),
                Some(Part::End) | None => {}
            }
            self.input.advance(used);
            if is_end {
                self.finish();
            } else if data.is_some() {
                return Poll::Ready(Ok(data));
            }
        }
        Poll::Ready(Ok(None))
    }

    fn allow_silence(&mut self) {
        if let Some(exchange) = &mut self.exchange {
            exchange.timeout = None;
        }
    }

    fn exchange(&self) -> Option<&BackendExchange> {
        self.exchange.as_ref()
    }
}
