//! One request on one connection to a back end, up to its response's head.
//!
//! The upload goes on whenever the response is polled, so neither waits for the other.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use highwater_http::{Framing, HeadScanner, Limits, Refusal, ResponseHead, Status, decimal};
use highwater_io::{now, poll_deadline};

use super::fields::connection_lines;
use super::reply::Translation;
use super::upload::Upload;
use crate::backend::{Blame, Connection, Failure, Place};
use crate::message::{Body, Response, Sender};

const LIMITS: Limits = Limits {
    head_bytes: 64 << 10,
    fields: 1000,
    target_bytes: 0,
    body_bytes: u64::MAX,
};
/// An upload keeps its place until it has waited this long in all for its client.
const CLIENTS_GRACE: Duration = Duration::from_millis(100);
const MOST_INTERIM: u8 = 16;
const ENDLESS_INTERIM: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end sent too many interim responses",
);

pub struct Exchange {
    pub connection: Connection,
    pub upload: Upload,
    /// How long the back end may be silent. `None` leaves that to the client's connection.
    pub timeout: Option<Duration>,
    /// When the present wait for the back end began.
    waiting_since: Option<Instant>,
    is_head_request: bool,
    scanner: HeadScanner,
    interim_heads: u8,
}

/// What a final head says of the rest of its response.
pub struct Ending {
    pub framing: Framing,
    pub keep_alive: bool,
    /// For a response to `HEAD`, which has a length and no body.
    pub stated_len: Option<Option<u64>>,
    /// Empty unless trailers can follow.
    pub connection_lines: Vec<u8>,
}

/// If this is dropped, the client has left. The back end does not know that, and works on.
struct Awaited(Option<(Exchange, Place)>);

impl Exchange {
    pub fn new(connection: Connection, upload: Upload, is_head_request: bool) -> Self {
        Self {
            timeout: Some(connection.pool.patience.response),
            connection,
            upload,
            waiting_since: None,
            is_head_request,
            scanner: HeadScanner::default(),
            interim_heads: 0,
        }
    }

    /// The response, without its body. Interim heads go to `sender`.
    pub async fn response_head(
        self,
        place: Place,
        may_repeat: bool,
        translation: &Translation<'_>,
        sender: &dyn Sender,
    ) -> Result<(Response, Ending, Self), Failure> {
        let is_head_request = self.is_head_request;
        let mut on_head = |head: &ResponseHead<'_>| {
            let (status, fields) = (head.status, translation.fields(head));
            if is_final(status) {
                let body = Body::Empty;
                return Some((
                    Response {
                        status,
                        fields,
                        body,
                    },
                    Ending::of(head, is_head_request),
                ));
            }
            // The client's connection sends its own.
            if status != Status::CONTINUE {
                sender.send_interim(status, fields);
            }
            None
        };
        let mut awaited = Awaited(Some((self, place)));
        let (mut grace, mut runs_out) = (CLIENTS_GRACE, None::<Instant>);
        let head = poll_fn(|cx| {
            if let Some(time) = runs_out.take() {
                grace = time.saturating_duration_since(now());
            }
            let (exchange, place) = awaited.0.as_mut().expect("it is taken afterwards");
            let poll = exchange.poll_head(may_repeat, &mut on_head, cx);
            if exchange.upload.is_over() && poll.is_pending() {
                place.reclaim();
            } else if exchange.upload.awaits_client
                && poll.is_pending()
                && poll_deadline(*runs_out.insert(now() + grace)).is_ready()
            {
                place.lend();
            }
            poll
        });
        let head = head.await;
        let (exchange, place) = awaited.0.take().expect("it is taken once");
        give_back(place, head.as_ref().map(|(response, _)| response.status));
        head.map(|(response, ending)| (response, ending, exchange))
    }

    /// Receives once. False if the back end has closed.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<io::Result<bool>, Failure>> {
        let stream = &mut self.connection.stream;
        if let Poll::Ready(Err(refusal)) = self.upload.poll_send(stream, cx) {
            return Poll::Ready(Err(Failure::new(refusal, Blame::Client)));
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
            .map(|()| Err(Failure::new(Failure::SILENT, Blame::Backend)))
    }

    /// Ends an exchange whose response has been read to its end.
    pub fn finish(self, keep_alive: bool) {
        if keep_alive && self.upload.is_over() && !self.upload.is_broken {
            self.connection.recycle();
        }
    }

    /// Shows each head to `on_head`, until that has an output.
    fn poll_head<T>(
        &mut self,
        may_repeat: bool,
        on_head: &mut impl FnMut(&ResponseHead<'_>) -> Option<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Failure>> {
        loop {
            let stream = &mut self.connection.stream;
            let scanned = self
                .scanner
                .response(stream.input(), self.is_head_request, &LIMITS);
            if let Some((head, len)) = scanned.map_err(Failure::nonsense)? {
                let output = on_head(&head);
                stream.consume(len);
                if let Some(output) = output {
                    return Poll::Ready(Ok(output));
                }
                self.interim_heads += 1;
                if self.interim_heads > MOST_INTERIM {
                    return Poll::Ready(Err(Failure::nonsense(ENDLESS_INTERIM)));
                }
                continue;
            }
            let cause = match std::task::ready!(self.poll_fill(cx))? {
                Ok(true) => continue,
                closed => closed.err(),
            };
            let has_begun = self.interim_heads > 0 || !self.connection.stream.input().is_empty();
            let failure = self.connection.closed_early(has_begun, may_repeat);
            return Poll::Ready(Err(failure.because(cause)));
        }
    }
}

impl Ending {
    fn of(head: &ResponseHead<'_>, is_head_request: bool) -> Self {
        let stated =
            || decimal(head.fields.named("content-length").next()?).filter(|&len| len < u64::MAX);
        Self {
            framing: head.framing,
            keep_alive: head.keep_alive,
            stated_len: is_head_request.then(stated),
            connection_lines: match head.framing {
                Framing::Chunked => connection_lines(head.fields.named("connection")),
                _ => Vec::new(),
            },
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        // Closing on an unfinished upload tells the back end that there is nothing to work on.
        let sent = self
            .0
            .take()
            .filter(|(exchange, _)| exchange.upload.is_over());
        let Some((mut exchange, place)) = sent else {
            return;
        };
        highwater_io::spawn(async move {
            let mut on_head =
                |head: &ResponseHead<'_>| Some(head.status).filter(|&it| is_final(it));
            let status = poll_fn(|cx| exchange.poll_head(false, &mut on_head, cx)).await;
            give_back(place, status.as_ref().copied());
        });
    }
}

fn is_final(status: Status) -> bool {
    !status.is_interim() || status == Status::SWITCHING_PROTOCOLS
}

pub fn give_back(place: Place, outcome: Result<Status, &Failure>) {
    match outcome {
        Ok(status) => place.answered(status),
        Err(failure) if failure.refusal == Failure::SILENT => place.timed_out(),
        Err(_) => drop(place),
    }
}
