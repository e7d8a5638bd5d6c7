//! An HTTP/1 connection. A body is never held, so a reply of any length takes no memory.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use highwater_http::{BodyDecoder, Framing, HeadScanner, Limits, Refusal};
use highwater_transport::ClientStream;

use super::{Failure, Observer, Reply};
use crate::results::Outcome;

const SWITCHING_PROTOCOLS: u16 = 101;

pub struct Connection {
    stream: ClientStream,
    scanner: HeadScanner,
    /// From the reply's first byte on.
    reply: Option<Reply>,
    /// From the end of its final head on.
    body: Option<BodyDecoder>,
    ends_with_close: bool,
}

impl Connection {
    pub fn new(stream: ClientStream) -> Self {
        let scanner = HeadScanner::default();
        Self {
            stream,
            scanner,
            reply: None,
            body: None,
            ends_with_close: false,
        }
    }

    /// Append requests here. They go out together, while a reply is awaited.
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.stream.output()
    }

    pub fn stream(&self) -> &ClientStream {
        &self.stream
    }

    /// The next reply. Dropping the future loses nothing. After a failure, drop the connection.
    pub async fn reply(
        &mut self,
        to_head_request: bool,
        observer: &mut impl Observer,
    ) -> Result<Reply, Failure> {
        poll_fn(|cx| self.poll_reply(cx, to_head_request, observer)).await
    }

    #[inline]
    pub fn poll_reply(
        &mut self,
        cx: &mut Context<'_>,
        to_head_request: bool,
        observer: &mut impl Observer,
    ) -> Poll<Result<Reply, Failure>> {
        let malformed = |refusal: Refusal| Failure::new(Outcome::Malformed, refusal.reason);
        while !self.parse(to_head_request, observer).map_err(malformed)? {
            match ready!(self.stream.poll_fill(cx)) {
                Ok(true) => {}
                Ok(false) if self.ends_with_close => break,
                Ok(false) => return Poll::Ready(Err(Failure::CLOSED)),
                Err(error) => return Poll::Ready(Err(Failure::transferring(&error))),
            }
        }
        (self.body, self.ends_with_close) = (None, false);
        Poll::Ready(self.reply.take().ok_or(Failure::CLOSED))
    }

    /// While no reply is awaited: ready when the server closes, or sends unexpected bytes.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.stream.input().is_empty() && ready!(self.stream.poll_fill(cx)).unwrap_or(false) {
        }
        Poll::Ready(())
    }

    /// Takes in what has been received, up to the end of the reply. Says whether that was reached.
    fn parse(
        &mut self,
        to_head_request: bool,
        observer: &mut impl Observer,
    ) -> Result<bool, Refusal> {
        while let input @ [_, ..] = self.stream.input() {
            let reply = self.reply.get_or_insert_with(Reply::begun);
            let used = if let Some(body) = &mut self.body {
                let (used, content) = body.decode(input)?;
                observer.content(content);
                reply.body_bytes += content.len() as u64;
                reply.framing_bytes += (used - content.len()) as u64;
                used
            } else {
                let found = self
                    .scanner
                    .response(input, to_head_request, &Limits::default())?;
                let Some((head, used)) = found else { break };
                reply.status = head.status.0;
                reply.head_bytes += used as u64;
                if reply.status >= 200 || reply.status == SWITCHING_PROTOCOLS {
                    observer.head(&head);
                    reply.keep_alive = head.keep_alive && reply.status != SWITCHING_PROTOCOLS;
                    self.ends_with_close = head.framing == Framing::UntilClose;
                    self.body = Some(BodyDecoder::for_response(head.framing));
                }
                used
            };
            self.stream.consume(used);
            if self.body.as_ref().is_some_and(BodyDecoder::is_done) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
