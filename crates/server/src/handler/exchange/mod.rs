//! One request to a back end, as the proxy, FastCGI and CGI all make it: [`await_head`], and then
//! [`relay_body`]. The request's permit is held until the back end has finished its response.

mod connection;
mod upload;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use highwater_http::Status;
use highwater_io::{now, poll_deadline, timeout_at};

use crate::backend::{Failure, Permit, Pool};
use crate::message::buffered::BufferList;
use crate::message::spool::{RESPONSE_MEMORY_BYTES, SMALL_BYTES, Storage, read_ahead, whole_body};
use crate::message::{Body, Frame, Next, Response, Source, Stream};
pub use connection::BackendExchange;
pub use upload::{Encoding, Upload, UploadProgress};

/// A streamed upload lends its permit out once it has waited this long in all for its client.
const SLOW_UPLOAD_WAIT: Duration = Duration::from_millis(100);
/// Applications write a head and its body separately. Waiting this long for the body lets most
/// responses go out in one write, with a length, and with no task of their own.
const COALESCE_TIME: Duration = Duration::from_millis(2);
/// A response that is still coming this long after its head is a stream or a long download. It
/// gives up its permit, or such responses would shut out all other requests.
const MAX_BODY_PERMIT_TIME: Duration = Duration::from_secs(1);

/// A request whose response head has not arrived yet.
pub trait AwaitsHead: 'static {
    /// Reads the head for a client that has left, and returns only its status. `None` if dropping
    /// the request tells the back end to stop working on it.
    fn poll_status(&mut self, _cx: &mut Context<'_>) -> Poll<Option<Result<Status, Failure>>> {
        Poll::Ready(None)
    }

    fn upload_progress(&self) -> UploadProgress;
}

/// A response's body, as its back end sends it.
pub trait Download: 'static {
    /// As [`Source::poll_frame`].
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Failure>>;

    /// `None` if it has no connection of its own, or the body has ended.
    fn exchange(&self) -> Option<&BackendExchange>;

    /// Whether it must pass at its client's pace, as an event stream does.
    fn is_live(&self) -> bool {
        false
    }

    /// Turns the response timeout off. The client's connection has `quiet-timeout` in its place.
    fn allow_silence(&mut self);
}

/// Dropped when the client leaves. The back end does not know that and works on, so the request
/// keeps its permit, in a task of its own, until the head arrives.
struct InFlight<R: AwaitsHead>(Option<(R, Permit)>);

/// A body whose head has gone to the client, so that a failure can only be logged.
struct Reported<D> {
    download: D,
    pool: Rc<Pool>,
    storage: Arc<Storage>,
    /// Trailers that have been read already.
    first: Option<Frame>,
}

/// Calls `poll_head` until it has the response's head. Returns the request and its permit too.
pub async fn await_head<R: AwaitsHead, T>(
    request: R,
    permit: Permit,
    mut poll_head: impl FnMut(&mut R, &mut Context<'_>) -> Poll<Result<T, Failure>>,
) -> Result<(T, R, Permit), Failure> {
    let mut in_flight = InFlight(Some((request, permit)));
    let (mut wait_left, mut lend_at) = (SLOW_UPLOAD_WAIT, None::<Instant>);
    let head = poll_fn(|cx| {
        if let Some(time) = lend_at.take() {
            wait_left = time.saturating_duration_since(now());
        }
        let (request, permit) = in_flight.0.as_mut().expect("taken only afterwards");
        let poll = poll_head(request, cx);
        match request.upload_progress() {
            _ if poll.is_ready() => {}
            UploadProgress::Over => permit.reclaim(),
            UploadProgress::AwaitsClient
                if poll_deadline(*lend_at.insert(now() + wait_left)).is_ready() =>
            {
                permit.lend();
            }
            _ => {}
        }
        poll
    });
    let head = head.await;
    let (request, permit) = in_flight.0.take().expect("taken only here");
    match head {
        Ok(head) => Ok((head, request, permit)),
        Err(failure) => Err(release_after(permit, failure)),
    }
}

/// Gives `response` its body, which is spooled unless it is an event stream, a gRPC call or a tunnel.
pub async fn relay_body(
    mut response: Response,
    len: Option<u64>,
    mut download: impl Download,
    permit: Permit,
    pool: &Rc<Pool>,
    storage: &Arc<Storage>,
) -> Result<Response, Failure> {
    let status = response.status;
    let reported = |download, first| Reported {
        download,
        pool: Rc::clone(pool),
        storage: Arc::clone(storage),
        first,
    };
    let is_live = download.is_live() || (len.is_none() && response.is_event_stream());
    if is_live || status == Status::SWITCHING_PROTOCOLS {
        download.allow_silence();
        permit.answered(status);
        response.body = Body::Stream(Stream::new(None, reported(download, None)));
        return Ok(response);
    }
    let (mut start, mut trailers, deadline) = (BufferList::default(), None, now() + COALESCE_TIME);
    let fits = |len| len <= SMALL_BYTES || len <= storage.memory_limit(RESPONSE_MEMORY_BYTES);
    while fits(start.len()) && trailers.is_none() {
        match timeout_at(
            deadline,
            poll_fn(|cx| poll_frame(&mut download, storage, cx)),
        )
        .await
        {
            Some(Ok(Some(Frame::Data(data)))) => start.push(data),
            Some(Ok(None)) => {
                permit.answered(status);
                response.body = whole_body(start, storage);
                return Ok(response);
            }
            Some(Ok(frame)) => trailers = frame,
            Some(Err(failure)) => return Err(release_after(permit, failure)),
            None => break,
        }
    }
    let rest = reported(download, trailers);
    let (stream, reading) = read_ahead(len, start, rest, storage);
    highwater_io::spawn(async move {
        let mut reading = pin!(reading);
        let ended = timeout_at(now() + MAX_BODY_PERMIT_TIME, &mut reading).await;
        permit.answered(status);
        if ended.is_none() {
            reading.await;
        }
    });
    response.body = Body::Stream(stream);
    Ok(response)
}

/// A response to `HEAD`: its body has the length that the back end stated, and no content.
pub fn with_stated_len(response: Response, len: Option<u64>) -> Response {
    Response {
        body: Body::Stream(Stream::new(len, BufferList::default())),
        ..response
    }
}

/// RFC 9110, section 9.2.2.
pub fn is_idempotent(method: &str) -> bool {
    matches!(
        method,
        "GET" | "HEAD" | "OPTIONS" | "TRACE" | "PUT" | "DELETE"
    )
}

/// Receives in large buffers, which halves the CPU time of a long body, while memory allows that.
fn poll_frame(
    download: &mut impl Download,
    storage: &Storage,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Frame>, Failure>> {
    if let Some(exchange) = download.exchange() {
        exchange.reads_bulk.set(!storage.is_memory_exhausted());
    }
    download.poll_frame(cx)
}

/// Of all failures, only a timeout tells the limiter anything about the back end's latency.
fn release_after(permit: Permit, failure: Failure) -> Failure {
    if failure.refusal == Failure::SILENT {
        permit.timed_out();
    }
    failure
}

impl<R: AwaitsHead> Drop for InFlight<R> {
    fn drop(&mut self) {
        // Closing on an unfinished upload tells the back end that there is nothing to work on.
        let is_sent =
            |(request, _): &(R, Permit)| request.upload_progress() == UploadProgress::Over;
        let Some((mut request, permit)) = self.0.take().filter(is_sent) else {
            return;
        };
        permit.abandoned();
        highwater_io::spawn(async move {
            match poll_fn(|cx| request.poll_status(cx)).await {
                Some(Ok(status)) => permit.answered(status),
                Some(Err(failure)) => drop(release_after(permit, failure)),
                None => {}
            }
        });
    }
}

impl<D: Download> Source for Reported<D> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if self.first.is_some() {
            return Poll::Ready(Ok(self.first.take()));
        }
        poll_frame(&mut self.download, &self.storage, cx).map_err(|failure| {
            self.pool.report(&failure);
            failure.refusal
        })
    }
}
