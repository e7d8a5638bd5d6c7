//! One stream that has to wait, as a task of its own. It fetches one piece of content ahead of
//! the client. It ends, and drops its handler's future or stream, as soon as the stream is reset or
//! the connection is gone.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::h2::{ErrorCode, StreamId, hpack};
use highwater_http::{Method, Refusal, Status};
use highwater_io::{now, poll_deadline, timeout_at};

use super::response_head::encode_lines;
use super::streams::{Channel, Streams};
use super::upload::Reader;
use crate::message::{Body, FILE_WINDOW, Frame, Response, Sender, Stream, grpc};
use crate::proto::exchange::Exchange;
use crate::proto::refusal::UNASKED_UPGRADE;
use crate::proto::response_body::{Content, ResponseStream, Truncated};
use crate::service::Outcome;
use crate::telemetry::error_log::Throttle;

/// Flow control does not hold heads back, so their number is limited.
const MAX_INTERIM_HEADS: u8 = 8;
/// While a worker's streams hold more unsent content than this, a connection fetches more only if
/// it holds less than `CONNECTION_FETCHED_BYTES`.
const WORKER_FETCHED_BYTES: usize = 32 << 20;
const CONNECTION_FETCHED_BYTES: u64 = 256 << 10;
/// How often a stream that waits for either looks again.
const MEMORY_RETRY: Duration = Duration::from_millis(20);
const MAX_DESCRIPTOR_WAIT: Duration = Duration::from_secs(10);

const NO_DESCRIPTORS: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the server has too many requests in progress",
);
const NO_WEBSOCKET: Refusal = Refusal::new(Status::BAD_REQUEST, "this path is not a WebSocket");

pub struct StreamTask {
    responder: Rc<Responder>,
    exchange: Exchange,
}

/// The stream, as its handler and the reader of its body know it.
pub struct Responder {
    pub streams: Rc<Streams>,
    pub id: StreamId,
    pub channel: Rc<Channel>,
    is_owed_continue: Cell<bool>,
    interim_heads_left: Cell<u8>,
    addresses: Option<(SocketAddr, SocketAddr)>,
}

impl StreamTask {
    /// `ends` says that the client has ended its half of the stream. There is no `outcome` yet for a
    /// request that waits for descriptors.
    pub fn spawn(
        streams: &Rc<Streams>,
        id: StreamId,
        ends: bool,
        exchange: Exchange,
        outcome: Option<Outcome>,
        addresses: Option<(SocketAddr, SocketAddr)>,
    ) {
        let (channel, request) = (Rc::<Channel>::default(), exchange.request());
        if let Some(stream) = streams.state().connection.stream(id) {
            stream.data.channel = Some(Rc::clone(&channel));
        }
        let responder = Rc::new(Responder {
            streams: Rc::clone(streams),
            id,
            channel,
            is_owed_continue: request.expects_continue.into(),
            interim_heads_left: MAX_INTERIM_HEADS.into(),
            addresses,
        });
        let body = (request.has_body() || request.asks_upgrade).then(|| {
            let len = request.body_len.filter(|_| !request.asks_upgrade);
            Stream::new(len, Reader::new(&responder, request.asks_upgrade, ends))
        });
        let task = Self {
            responder,
            exchange,
        };
        highwater_io::spawn_now(async move { task.run(outcome, body).await });
    }

    async fn run(&self, outcome: Option<Outcome>, body: Option<Stream>) {
        let (responder, channel) = (&*self.responder, &self.responder.channel);
        let response = {
            let mut response = pin!(async {
                let outcome = match outcome {
                    Some(outcome) => outcome,
                    None => self.route_with_descriptors().await,
                };
                let body = body.map(|body| match self.exchange.request().asks_upgrade {
                    true => body,
                    false => body.limited(self.exchange.max_body_bytes()),
                });
                self.exchange.respond(outcome, body, responder).await
            });
            self.until(|cx| response.as_mut().poll(cx)).await
        };
        let Ok(response) = response else {
            return self.exchange.record(None, 0);
        };
        let status = self.send(response).await;
        self.exchange.record(Some(status), channel.sent_bytes.get());
    }

    async fn route_with_descriptors(&self) -> Outcome {
        thread_local! {
            static WARNINGS: Throttle = Throttle::default();
        }
        let Responder { streams, id, .. } = &*self.responder;
        let granted = poll_fn(|_| match streams.has_descriptors(*id) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        });
        if timeout_at(now() + MAX_DESCRIPTOR_WAIT, granted)
            .await
            .is_some()
        {
            return self.exchange.route();
        }
        WARNINGS.with(|it| {
            it.post(format_args!(
                "HTTP/2 requests get 503 for lack of descriptors (raise `ulimit -n`)"
            ))
        });
        Outcome::Ready(Response::refusal(NO_DESCRIPTORS).with_field("Retry-After", b"1"))
    }

    /// Returns the status for the log.
    async fn send(&self, mut response: Response) -> Status {
        let (request, Responder { streams, id, .. }) = (self.exchange.request(), &*self.responder);
        // To an extended CONNECT, any 2xx means an open tunnel, and there is no 101.
        match (request.asks_upgrade, response.status) {
            (true, Status::SWITCHING_PROTOCOLS) => {}
            (true, Status(200..300)) => response = Response::refusal(NO_WEBSOCKET),
            (_, status) if status.is_interim() => response = Response::refusal(UNASKED_UPGRADE),
            (_, Status(400..)) if grpc::is_call(&request) => {
                response = grpc::error_response(response)
            }
            _ => {}
        }
        let is_tunnel = response.status == Status::SWITCHING_PROTOCOLS;
        let has_content =
            is_tunnel || (request.method != Method::Head && response.status.has_body());
        if matches!(response.body, Body::Stream(_)) && self.wait_for_memory().await.is_err() {
            return response.status;
        }
        let Content { len, body, stream } = Content::take(&mut response, has_content).await;
        let (status, len) = if is_tunnel {
            (Status::OK, None)
        } else {
            (response.status, len)
        };
        let is_empty = stream.is_none() && body.len() == 0;
        self.responder.interim_heads_left.set(0);
        self.exchange.record_latency();
        streams.send_head(*id, status, &response.fields, len, is_empty);
        streams.wake_connection();
        // Dropping the task resets a stream that this leaves unfinished.
        let _ = match stream {
            Some(stream) => self.send_stream(stream).await,
            None => self.send_whole(body).await,
        };
        response.status
    }

    async fn send_whole(&self, body: Body) -> Result<(), Truncated> {
        let mut left = body.len();
        if let Body::Bytes(_) | Body::Refusal(_) = body {
            return if left > 0 {
                self.send_piece(body, true).await
            } else {
                Ok(())
            };
        }
        for part in body.into_parts().into_iter().filter(|part| part.len() > 0) {
            let Body::File(file, range) = part else {
                left -= part.len();
                self.send_piece(part, left == 0).await?;
                continue;
            };
            for start in range.clone().step_by(FILE_WINDOW as usize) {
                let window = start..range.end.min(start + FILE_WINDOW);
                file.read_ahead(window.clone()).await;
                left -= window.end - window.start;
                self.send_piece(Body::File(Arc::clone(&file), window), left == 0)
                    .await?;
            }
        }
        Ok(())
    }

    async fn send_stream(&self, mut stream: ResponseStream) -> Result<(), Truncated> {
        let Responder { streams, id, .. } = &*self.responder;
        loop {
            match self.next_frame(&mut stream).await? {
                Some(Frame::Data(data)) => {
                    let ends = stream.may_be_at_end()
                        && poll_fn(|cx| Poll::Ready(stream.is_at_end(cx))).await;
                    self.send_piece(Body::Bytes(data), ends).await?;
                    if ends {
                        return Ok(());
                    }
                    self.wait_for_memory().await?;
                }
                Some(Frame::Trailers(lines)) => {
                    let encode = |out: &mut _| encode_lines(&lines, out);
                    streams.write(|connection, out| connection.send_head(*id, true, out, encode));
                    streams.wake_connection();
                    return Ok(());
                }
                None => return self.send_piece(Body::Bytes(Bytes::new()), true).await,
            }
        }
    }

    /// Fails if the stream stays quiet, in both directions, for too long.
    async fn next_frame(&self, stream: &mut ResponseStream) -> Result<Option<Frame>, Truncated> {
        let quiet = self.exchange.context.timeouts.get().quiet;
        let received = || self.responder.channel.upload.borrow().received_bytes;
        let (mut deadline, mut seen) = (now() + quiet, received());
        let step = |cx: &mut task::Context<'_>| {
            if let Poll::Ready(next) = stream.poll_frame(cx) {
                return Poll::Ready(next);
            }
            if std::mem::replace(&mut seen, received()) != seen {
                deadline = now() + quiet;
            }
            poll_deadline(deadline).map(|()| Err(Truncated))
        };
        self.until(step).await?
    }

    /// Hands content to the connection, and waits until it has gone into a batch.
    async fn send_piece(&self, piece: Body, ends: bool) -> Result<(), Truncated> {
        let Responder {
            streams,
            id,
            channel,
            ..
        } = &*self.responder;
        let goal = channel.sent_bytes.get() + piece.len();
        let held = if matches!(piece, Body::File(..)) {
            0
        } else {
            piece.len() as usize
        };
        streams.send_content(*id, piece, ends);
        streams.wake_connection();
        let fetched = &streams.context.h2.fetched_bytes;
        fetched.update(|bytes| bytes + held);
        let result = self.hold_until(|| channel.sent_bytes.get() == goal).await;
        fetched.update(|bytes| bytes - held);
        result
    }

    async fn wait_for_memory(&self) -> Result<(), Truncated> {
        let streams = &self.responder.streams;
        self.hold_until(|| {
            streams.context.h2.fetched_bytes.get() < WORKER_FETCHED_BYTES
                || streams.state().queued_bytes() < CONNECTION_FETCHED_BYTES
                || poll_deadline(now() + MEMORY_RETRY).is_ready()
        })
        .await
    }

    /// Waits for something that depends on the client taking content.
    async fn hold_until(&self, is_done: impl Fn() -> bool) -> Result<(), Truncated> {
        if is_done() {
            return Ok(());
        }
        let channel = &self.responder.channel;
        channel.is_held.set(true);
        let step = |_: &mut task::Context<'_>| {
            if is_done() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        };
        let result = self.until(step).await;
        channel.is_held.set(false);
        result.or_else(|closed| is_done().then_some(()).ok_or(closed))
    }

    /// Waits for `step`, unless the stream closes first.
    async fn until<T>(
        &self,
        mut step: impl FnMut(&mut task::Context<'_>) -> Poll<T>,
    ) -> Result<T, Truncated> {
        let channel = &self.responder.channel;
        channel.task.set(Some(highwater_io::task::current()));
        let result = poll_fn(|cx| match channel.is_closed.get() {
            true => Poll::Ready(Err(Truncated)),
            false => step(cx).map(Ok),
        })
        .await;
        channel.task.set(None);
        result
    }
}

/// A response that is unfinished, also by a panic, must not look complete or keep its client waiting.
impl Drop for StreamTask {
    fn drop(&mut self) {
        let Responder {
            streams,
            id,
            channel,
            ..
        } = &*self.responder;
        let is_unfinished = !channel.is_closed.get()
            && streams
                .state()
                .connection
                .stream(*id)
                .is_some_and(|it| !it.is_sent());
        if is_unfinished {
            streams.reset(*id, ErrorCode::INTERNAL_ERROR);
            streams.wake_connection();
        }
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
            let encode = |out: &mut _| {
                hpack::encode_status(status.0, out);
                encode_lines(&fields, out);
            };
            (self.streams)
                .write(|connection, out| connection.send_head(self.id, false, out, encode));
            self.streams.wake_connection();
        }
    }

    fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.addresses
    }
}
