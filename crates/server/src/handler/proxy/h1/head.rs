//! Reads a back end's response heads: any interim ones, and then the final one.

use std::task::{Context, Poll, ready};

use highwater_http::{Framing, HeadScanner, Limits, Refusal, ResponseHead, Status, decimal, list};

use crate::backend::Failure;
use crate::handler::exchange::{AwaitsHead, BackendExchange, UploadProgress};
use crate::handler::proxy::fields::connection_lines;

const LIMITS: Limits = Limits {
    head_bytes: 64 << 10,
    fields: 1000,
    target_bytes: 0,
    body_bytes: u64::MAX,
};
const MAX_INTERIM_HEADS: u8 = 16;
const TOO_MANY_INTERIM_HEADS: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end sent too many interim responses",
);

pub struct HeadReader {
    /// Boxed, because each future that it is moved through would hold a copy.
    pub exchange: Box<BackendExchange>,
    is_head_request: bool,
    may_retry: bool,
    scanner: HeadScanner,
    interim_heads: u8,
}

/// What a final head says about the body that follows it.
pub struct BodyInfo {
    pub framing: Framing,
    pub keep_alive: bool,
    /// The `Content-Length` of a response to `HEAD`.
    pub stated_len: Option<u64>,
    /// The head's Connection lines. Empty unless trailers can follow.
    pub connection_lines: Vec<u8>,
}

impl HeadReader {
    pub fn new(exchange: BackendExchange, is_head_request: bool, may_retry: bool) -> Self {
        Self {
            exchange: Box::new(exchange),
            is_head_request,
            may_retry,
            scanner: HeadScanner::default(),
            interim_heads: 0,
        }
    }

    /// Shows each head to `on_head`, and returns the output for the final one.
    pub fn poll_head<T>(
        &mut self,
        mut on_head: impl FnMut(&ResponseHead<'_>) -> T,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Failure>> {
        loop {
            let stream = &mut self.exchange.connection.stream;
            let scanned = self
                .scanner
                .response(stream.input(), self.is_head_request, &LIMITS);
            if let Some((head, len)) = scanned.map_err(Failure::bad_response)? {
                let (output, status) = (on_head(&head), head.status);
                stream.consume(len);
                if is_final(status) {
                    return Poll::Ready(Ok(output));
                }
                self.interim_heads += 1;
                if self.interim_heads > MAX_INTERIM_HEADS {
                    return Poll::Ready(Err(Failure::bad_response(TOO_MANY_INTERIM_HEADS)));
                }
                continue;
            }
            let cause = match ready!(self.exchange.poll_fill(cx))? {
                Ok(true) => continue,
                closed => closed.err(),
            };
            let connection = &self.exchange.connection;
            let has_begun = self.interim_heads > 0 || !connection.stream.input().is_empty();
            let failure = connection.closed_early(has_begun, self.may_retry);
            return Poll::Ready(Err(failure.because(cause)));
        }
    }
}

impl AwaitsHead for HeadReader {
    fn poll_status(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Status, Failure>>> {
        self.poll_head(|head| head.status, cx).map(Some)
    }

    fn upload_progress(&self) -> UploadProgress {
        self.exchange.upload.progress()
    }
}

impl BodyInfo {
    pub fn of(head: &ResponseHead<'_>, is_head_request: bool) -> Self {
        let stated = || {
            decimal(head.fields.named("content-length").flat_map(list).next()?)
                .filter(|&len| len < u64::MAX)
        };
        Self {
            framing: head.framing,
            keep_alive: head.keep_alive,
            stated_len: is_head_request.then(stated).flatten(),
            connection_lines: match head.framing {
                Framing::Chunked => connection_lines(head.fields.named("connection")),
                _ => Vec::new(),
            },
        }
    }
}

fn is_final(status: Status) -> bool {
    !status.is_interim() || status == Status::SWITCHING_PROTOCOLS
}
