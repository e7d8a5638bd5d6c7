//! A response's body as a connection takes it. A streamed body must have the length that it declared.

use std::future::poll_fn;
use std::mem::replace;
use std::task::{Context, Poll, ready};

use crate::message::{Body, Frame, Next, Response, Stream};

pub struct Content {
    /// The length to declare, also where nothing is sent.
    pub len: Option<u64>,
    /// Empty if there is a stream.
    pub body: Body,
    pub stream: Option<ResponseStream>,
}

pub struct ResponseStream {
    stream: Stream,
    /// The frame that [`Self::is_at_end`] has read ahead.
    next: Option<Next>,
    /// How much content it has given.
    pub given: u64,
}

/// The stream failed, or did not have the length that it promised.
pub struct Truncated;

impl Content {
    /// Takes the body out of `response`. If its stream has already failed, `response` becomes the error.
    pub async fn take(response: &mut Response, is_sent: bool) -> Self {
        let mut content = Self::of(response);
        match replace(&mut content.body, Body::Empty) {
            _ if !is_sent => {}
            Body::Stream(source) => {
                let mut stream = ResponseStream::new(source);
                poll_fn(|cx| Poll::Ready(stream.is_at_end(cx))).await;
                if let Some(Err(refusal)) = stream.next {
                    *response = Response::refusal(refusal);
                    return Self::of(response);
                }
                content.stream = Some(stream);
            }
            body => content.body = body,
        }
        content
    }

    fn of(response: &mut Response) -> Self {
        Self {
            len: response.body.known_len(),
            body: replace(&mut response.body, Body::Empty),
            stream: None,
        }
    }
}

impl ResponseStream {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            next: None,
            given: 0,
        }
    }

    /// Whether the body is known to be complete, without waiting.
    pub fn is_at_end(&mut self, cx: &mut Context<'_>) -> bool {
        if self.next.is_none()
            && let Poll::Ready(next) = self.stream.poll_frame(cx)
        {
            self.next = Some(next);
        }
        matches!(self.next, Some(Ok(None))) && !self.is_short()
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame>, Truncated>> {
        let next = match self.next.take() {
            Some(next) => next,
            None => ready!(self.stream.poll_frame(cx)),
        };
        Poll::Ready(match next {
            Ok(Some(Frame::Data(data))) => {
                let given = self.given + data.len() as u64;
                if self.stream.len.is_some_and(|len| given > len) {
                    return Poll::Ready(Err(Truncated));
                }
                self.given = given;
                Ok(Some(Frame::Data(data)))
            }
            Ok(None) if self.is_short() => Err(Truncated),
            other => other.map_err(|_| Truncated),
        })
    }

    /// Whether it has given all that it declared. Looking ahead any earlier would hold more content.
    pub fn may_be_at_end(&self) -> bool {
        self.stream.len == Some(self.given)
    }

    fn is_short(&self) -> bool {
        self.stream.len.is_some_and(|len| self.given < len)
    }
}
