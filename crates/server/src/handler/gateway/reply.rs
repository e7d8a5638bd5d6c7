//! From a script's output to a response. One that was cut short ends in an error.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::cgi::{Head, HeadReader};
use highwater_http::{FieldLines, Refusal, Status};
use highwater_io::{now, timeout_at};

use crate::backend::{Failure, Place};
use crate::handler::proxy::{BUFFERED, Hop, give_back};
use crate::message::buffered::{Gathered, Pieces};
use crate::message::{Body, Frame, Next, Response, Source, Stream};

/// A script that ends this soon after its head is read whole. So it is free whatever the client's
/// pace, and its response has a length.
const GATHERING: Duration = Duration::from_millis(100);

const NO_HEAD: Refusal = Refusal::new(Status::BAD_GATEWAY, "the script ended without a whole head");

/// A running script's standard output.
pub trait Output: 'static {
    /// Never empty. `None` once the script has finished it, and from then on.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>>;

    /// Leaves the bound on silence to the client's connection.
    fn allow_silence(&mut self);

    /// Logs a failure that comes after the response has begun.
    fn report(&self, failure: &Failure);
}

/// What follows the head, held to the length that it gave.
struct Content<O> {
    output: O,
    /// What came together with the head.
    first: Bytes,
    left: Option<u64>,
}

/// A future that becomes a task of its own if it is dropped before its end.
struct Unabandoned<F: Future + 'static>(Option<Pin<Box<F>>>);

/// A script does not know that its client has left. It works on, and so it keeps its place.
pub async fn unabandoned<F: Future + 'static>(future: F) -> F::Output {
    let mut kept = Unabandoned(Some(Box::pin(future)));
    poll_fn(|cx| {
        // One that panics is not polled again.
        let mut future = kept.0.take().expect("it has not ended");
        let poll = future.as_mut().poll(cx);
        kept.0 = poll.is_pending().then_some(future);
        poll
    })
    .await
}

/// Returns once the response has begun, and gives the place back then.
pub async fn relay(
    output: impl Output,
    place: Place,
    is_head_request: bool,
) -> Result<Response, Failure> {
    let response = read(output, is_head_request).await;
    give_back(place, response.as_ref().map(|response| response.status));
    response
}

async fn read(mut output: impl Output, is_head_request: bool) -> Result<Response, Failure> {
    let mut reader = HeadReader::default();
    let (head, first) = loop {
        let data = poll_fn(|cx| output.poll_data(cx)).await?;
        let data = data.ok_or(Failure::nonsense(NO_HEAD))?;
        if let Some((head, used)) = reader.read(&data).map_err(Failure::nonsense)? {
            break (head, data.slice(used..));
        }
    };
    let (mut response, len) = translate(head);
    let has_body = response.status.has_body() && !matches!(response.body, Body::LocalRedirect(_));
    let is_sent = has_body && !is_head_request;
    let mut content = Content {
        output,
        first,
        left: len.filter(|_| is_sent),
    };
    if is_sent && len.is_none() && response.is_event_stream() {
        content.output.allow_silence();
        response.body = Body::Stream(Stream::new(None, content));
        return Ok(response);
    }
    let (start, is_whole) = content.gather().await?;
    if is_sent && is_whole {
        response.body = start.into_body();
    } else if is_sent {
        let rest = Some(Stream::new(None, content));
        response.body = Body::Stream(Stream::new(
            len,
            Gathered {
                start,
                rest,
                ..Gathered::default()
            },
        ));
    } else if has_body {
        response.body = Body::Stream(Stream::new(len, Pieces::default()));
    }
    Ok(response)
}

/// The response without its content, and the length of that if the script gave one.
fn translate(head: Head) -> (Response, Option<u64>) {
    match head {
        Head::Document {
            status,
            fields,
            len,
        } => {
            let (lines, mut kept) = (FieldLines(&fields), Vec::with_capacity(fields.len()));
            let hop = Hop::of(lines.named("connection"));
            lines.copy_if(&mut kept, |name, _| !hop.stops(name));
            (
                Response {
                    status,
                    fields: kept.into(),
                    body: Body::Empty,
                },
                len,
            )
        }
        Head::LocalRedirect(target) => {
            let response = Response {
                status: Status::FOUND,
                fields: Bytes::from_static(b"Cache-Control: no-store\r\n"),
                body: Body::LocalRedirect(target.into()),
            };
            (response, None)
        }
    }
}

impl<O: Output> Content<O> {
    /// As much as is worth waiting for, and whether that is all.
    async fn gather(&mut self) -> Result<(Pieces, bool), Failure> {
        let (mut pieces, mut len, deadline) = (Pieces::default(), 0, now() + GATHERING);
        while len <= BUFFERED {
            match timeout_at(deadline, poll_fn(|cx| self.poll_data(cx)))
                .await
                .transpose()?
            {
                Some(Some(data)) if data.is_empty() => break,
                Some(Some(data)) => {
                    len += data.len() as u64;
                    pieces.push(data);
                }
                Some(None) => return Ok((pieces, true)),
                None => break,
            }
        }
        Ok((pieces, self.left == Some(0)))
    }

    /// Empty for output beyond the length, which is dropped.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        let next = match std::mem::take(&mut self.first) {
            first if first.is_empty() => ready!(self.output.poll_data(cx))?,
            first => Some(first),
        };
        Poll::Ready(match (next, &mut self.left) {
            (None, Some(1..)) => Err(Failure::nonsense(Failure::CUT_SHORT)),
            (Some(mut data), Some(left)) => {
                data.truncate(*left as usize);
                *left -= data.len() as u64;
                Ok(Some(data))
            }
            (next, _) => Ok(next),
        })
    }
}

impl<O: Output> Source for Content<O> {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if self.left == Some(0) {
            return Poll::Ready(Ok(None));
        }
        Poll::Ready(match ready!(self.poll_data(cx)) {
            Ok(data) => Ok(data.map(Frame::Data)),
            Err(failure) => {
                self.output.report(&failure);
                Err(failure.refusal)
            }
        })
    }
}

impl<F: Future + 'static> Drop for Unabandoned<F> {
    fn drop(&mut self) {
        if let Some(future) = self.0.take() {
            highwater_io::spawn(async { drop(future.await) });
        }
    }
}
