//! A response's content on its way into `h2`, one piece ahead of the client at most.

use std::future::poll_fn;
use std::ops::Range;
use std::rc::Rc;
use std::task::{self, Poll};

use bytes::Bytes;
use h2::{Reason, SendStream};
use highwater_io::task::set_remaining;
use highwater_io::{now, poll_deadline};

use super::heads;
use super::pipe::{Chunk, Tally};
use super::shared::{Role, Shared};
use crate::message::{Body, FILE_WINDOW, Frame, OpenFile};
use crate::proto::response_body::{Content, ResponseStream, Truncated};

/// Returns how much content was sent. A stream that cannot be completed is reset.
pub async fn send(content: Content, stream: SendStream<Chunk>, shared: &Rc<Shared>) -> u64 {
    let mut outflow = Outflow {
        stream,
        shared,
        tally: Rc::default(),
        given: 0,
    };
    let result = match content.stream {
        Some(outlet) => outflow.pour(outlet).await,
        None => outflow.send_whole(content.body).await,
    };
    if result.is_ok() {
        return outflow.given;
    }
    outflow.stream.send_reset(Reason::INTERNAL_ERROR);
    outflow.tally.written.get()
}

struct Outflow<'a> {
    stream: SendStream<Chunk>,
    shared: &'a Rc<Shared>,
    tally: Rc<Tally>,
    given: u64,
}

impl Outflow<'_> {
    async fn send_whole(&mut self, body: Body) -> Result<(), Truncated> {
        let len = body.len();
        for part in body.into_parts() {
            match part {
                Body::File(file, range) => self.send_file(&file, range, len).await?,
                Body::Bytes(bytes) | Body::Refusal(bytes) if !bytes.is_empty() => {
                    self.send_part(bytes, len).await?
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn send_file(
        &mut self,
        file: &OpenFile,
        range: Range<u64>,
        len: u64,
    ) -> Result<(), Truncated> {
        let (mut at, mut resident_to) = (range.start, range.start);
        while at < range.end {
            if at == resident_to {
                resident_to = range.end.min(at + FILE_WINDOW);
                file.read_ahead(at..resident_to).await;
            }
            let end = resident_to.min(at + self.shared.piece_bytes() as u64);
            let piece = file.read(at..end).ok_or(Truncated)?;
            at += piece.len() as u64;
            self.send_part(piece, len).await?;
        }
        Ok(())
    }

    /// Sends the next bytes of a body that has `len` in all.
    async fn send_part(&mut self, bytes: Bytes, len: u64) -> Result<(), Truncated> {
        let later = len - self.given - bytes.len() as u64;
        set_remaining(later);
        self.send(bytes, later == 0).await
    }

    async fn pour(&mut self, mut outlet: ResponseStream) -> Result<(), Truncated> {
        let mut trailers = None;
        loop {
            match self.until(|_, cx| outlet.poll_frame(cx)).await? {
                Ok(Some(Frame::Data(data))) => {
                    let is_last = poll_fn(|cx| Poll::Ready(outlet.is_at_end(cx))).await;
                    self.shared.count_message();
                    self.send(data, is_last).await?;
                    if is_last {
                        return Ok(());
                    }
                }
                Ok(Some(Frame::Trailers(lines))) => trailers = Some(heads::map_of(&lines)),
                Ok(None) => {
                    return match trailers {
                        Some(trailers) => {
                            self.stream.send_trailers(trailers).map_err(|_| Truncated)
                        }
                        None => self.send(Bytes::new(), true).await,
                    };
                }
                Err(cut) => {
                    // A reset would overtake what did arrive.
                    return self.wait_for_less_than(1).await.and(Err(cut));
                }
            }
        }
    }

    async fn send(&mut self, bytes: Bytes, is_last: bool) -> Result<(), Truncated> {
        self.given += bytes.len() as u64;
        let chunk = Chunk::new(bytes, self.shared, Some(&self.tally));
        self.stream
            .send_data(chunk, is_last)
            .map_err(|_| Truncated)?;
        self.wait_for_less_than(self.shared.piece_bytes()).await
    }

    async fn wait_for_less_than(&mut self, bytes: usize) -> Result<(), Truncated> {
        if self.tally.waiting.get() < bytes {
            return Ok(());
        }
        let _held = self.shared.mark(Role::Held);
        self.until(|tally, cx| {
            if tally.waiting.get() < bytes {
                return Poll::Ready(());
            }
            tally.task.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// Waits for `step`, unless the stream is reset or stays quiet for too long.
    async fn until<T>(
        &mut self,
        mut step: impl FnMut(&Tally, &mut task::Context<'_>) -> Poll<T>,
    ) -> Result<T, Truncated> {
        let quiet = self.shared.context.timeouts.get().quiet;
        let (mut deadline, mut written) = (now() + quiet, self.tally.written.get());
        poll_fn(|cx| {
            if self.stream.poll_reset(cx).is_ready() {
                return Poll::Ready(Err(Truncated));
            }
            if let Poll::Ready(output) = step(&self.tally, cx) {
                return Poll::Ready(Ok(output));
            }
            if written != self.tally.written.get() {
                (deadline, written) = (now() + quiet, self.tally.written.get());
            }
            poll_deadline(deadline).map(|()| Err(Truncated))
        })
        .await
    }
}
