//! One stream that takes waiting, as a task of its own. It ends, and drops its handler's future or
//! stream, as soon as the stream is reset or the connection is gone.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{self, Poll};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use highwater_http::{Framing, HeadScanner, Request, Status};
use highwater_io::task::set_remaining;
use highwater_io::{now, poll_deadline};

use super::heads;
use super::inlet::Inlet;
use super::pipe::{Chunk, Tally};
use super::shared::{Mark, Role, Shared};
use crate::call::{Call, Origin, Sender, Trace};
use crate::connection::encode::Form;
use crate::connection::outlet::{Content, Cut, Outlet};
use crate::connection::refusal::{self, UNASKED_UPGRADE};
use crate::response::{Body, FILE_WINDOW, OpenFile, Response};
use crate::stream::{Frame, Stream};

/// Flow control does not hold heads back, so their number is limited.
const MOST_INTERIM_HEADS: u8 = 8;

pub struct Exchange {
    shared: Rc<Shared>,
    responder: Rc<Responder>,
    origin: Origin,
    _task: Mark,
}

/// The stream before its final head.
pub struct Responder {
    respond: RefCell<SendResponse<Chunk>>,
    is_owed_continue: Cell<bool>,
    interim_heads_left: Cell<u8>,
    addresses: Option<(SocketAddr, SocketAddr)>,
}

/// The stream after it.
struct Outflow<'a> {
    stream: SendStream<Chunk>,
    shared: &'a Rc<Shared>,
    tally: Rc<Tally>,
    given: u64,
}

impl Exchange {
    pub fn new(
        shared: &Rc<Shared>,
        respond: SendResponse<Chunk>,
        origin: Origin,
        addresses: Option<(SocketAddr, SocketAddr)>,
    ) -> Self {
        Self {
            shared: Rc::clone(shared),
            responder: Rc::new(Responder {
                respond: RefCell::new(respond),
                is_owed_continue: Cell::new(false),
                interim_heads_left: Cell::new(MOST_INTERIM_HEADS),
                addresses,
            }),
            origin,
            _task: shared.mark(Role::Exchange),
        }
    }

    /// `head` has been parsed before. The router is asked unless it has already given `response`.
    pub async fn run(self, head: Vec<u8>, body: RecvStream, response: Option<Response>) {
        let (context, began) = (&*self.shared.context, now());
        let Ok(Some((request, _))) = HeadScanner::default().request(&head, &context.limits.get())
        else {
            unreachable!("it was parsed before");
        };
        let trace = RefCell::new(Trace::default());
        let mut response = match response {
            Some(response) => response,
            None => match self.ask_router(&request, body, &trace).await {
                Some(response) => response,
                None => return,
            },
        };
        if response.status.is_interim() {
            response = Response::refusal(UNASKED_UPGRADE);
        }
        response = refusal::unless_too_large(response, &request, context);
        let is_sent = Form::of(&request).has_content(response.status);
        let content = Content::take(&mut response, is_sent).await;
        context.counters.latency(began.elapsed(), 1);
        let sent = self.send(&response, content).await;
        let (client, trace) = (self.origin.client, trace.borrow());
        context.record_traced(client, &request, response.status, sent, true, &trace);
    }

    /// `None` if the client has left.
    async fn ask_router(
        &self,
        request: &Request<'_>,
        body: RecvStream,
        trace: &RefCell<Trace>,
    ) -> Option<Response> {
        let responder = &self.responder;
        responder.is_owed_continue.set(request.expects_continue);
        let inlet = || Inlet::new(body, Rc::clone(responder), &self.shared);
        let mut call = Call {
            request: *request,
            origin: self.origin,
            body: match request.framing {
                Framing::None => None,
                Framing::Length(len) => Some(Stream::new(Some(len), inlet())),
                _ => Some(Stream::new(None, inlet())),
            },
            sender: &**responder,
            trace,
        };
        let router = Rc::clone(&self.shared.context.router.borrow());
        let mut response = pin!(router.respond(&mut call));
        poll_fn(|cx| {
            if responder.respond.borrow_mut().poll_reset(cx).is_ready() {
                return Poll::Ready(None);
            }
            response.as_mut().poll(cx).map(Some)
        })
        .await
    }

    /// Returns how much content was sent.
    async fn send(&self, response: &Response, content: Content) -> u64 {
        let head = heads::response(response, content.len, &self.shared.context.encoder);
        let is_empty = content.outlet.is_none() && content.body.len() == 0;
        self.responder.interim_heads_left.set(0);
        self.shared.count_message();
        let sent = (self.responder.respond.borrow_mut()).send_response(head, is_empty);
        let (Ok(stream), false) = (sent, is_empty) else {
            return 0;
        };
        let mut outflow = Outflow {
            stream,
            shared: &self.shared,
            tally: Rc::default(),
            given: 0,
        };
        let result = match content.outlet {
            Some(outlet) => outflow.pour(outlet).await,
            None => outflow.send_whole(content.body).await,
        };
        if result.is_ok() {
            return outflow.given;
        }
        outflow.stream.send_reset(Reason::INTERNAL_ERROR);
        outflow.tally.written.get()
    }
}

impl Sender for Responder {
    fn send_interim(&self, status: Status, fields: Bytes) {
        let is_wanted = match status {
            Status::CONTINUE => self.is_owed_continue.take(),
            status => status != Status::SWITCHING_PROTOCOLS,
        };
        if let Some(left) = self.interim_heads_left.get().checked_sub(1)
            && is_wanted
        {
            self.interim_heads_left.set(left);
            let head = heads::interim(status, &fields);
            // It fails only on a stream that has been reset.
            let _ = self.respond.borrow_mut().send_informational(head);
        }
    }

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.addresses
    }
}

impl Outflow<'_> {
    async fn send_whole(&mut self, body: Body) -> Result<(), Cut> {
        let len = body.len();
        for part in body.into_parts() {
            match part {
                Body::File(file, range) => self.send_file(&file, range, len).await?,
                Body::Bytes(bytes) if !bytes.is_empty() => self.send_part(bytes, len).await?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn send_file(&mut self, file: &OpenFile, range: Range<u64>, len: u64) -> Result<(), Cut> {
        let (mut at, mut resident_to) = (range.start, range.start);
        while at < range.end {
            if at == resident_to {
                resident_to = range.end.min(at + FILE_WINDOW);
                file.read_ahead(at..resident_to).await;
            }
            let end = resident_to.min(at + self.shared.piece_bytes() as u64);
            let piece = file.read(at..end).ok_or(Cut)?;
            at += piece.len() as u64;
            self.send_part(piece, len).await?;
        }
        Ok(())
    }

    /// Sends the next bytes of a body that has `len` in all.
    async fn send_part(&mut self, bytes: Bytes, len: u64) -> Result<(), Cut> {
        let later = len - self.given - bytes.len() as u64;
        set_remaining(later);
        self.send(bytes, later == 0).await
    }

    async fn pour(&mut self, mut outlet: Outlet) -> Result<(), Cut> {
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
                        Some(trailers) => self.stream.send_trailers(trailers).map_err(|_| Cut),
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

    async fn send(&mut self, bytes: Bytes, is_last: bool) -> Result<(), Cut> {
        self.given += bytes.len() as u64;
        let chunk = Chunk::new(bytes, self.shared, Some(&self.tally));
        self.stream.send_data(chunk, is_last).map_err(|_| Cut)?;
        self.wait_for_less_than(self.shared.piece_bytes()).await
    }

    async fn wait_for_less_than(&mut self, bytes: usize) -> Result<(), Cut> {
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
    ) -> Result<T, Cut> {
        let quiet = self.shared.context.timeouts.get().quiet;
        let (mut deadline, mut written) = (now() + quiet, self.tally.written.get());
        poll_fn(|cx| {
            if self.stream.poll_reset(cx).is_ready() {
                return Poll::Ready(Err(Cut));
            }
            if let Poll::Ready(output) = step(&self.tally, cx) {
                return Poll::Ready(Ok(output));
            }
            if written != self.tally.written.get() {
                (deadline, written) = (now() + quiet, self.tally.written.get());
            }
            poll_deadline(deadline).map(|()| Err(Cut))
        })
        .await
    }
}
