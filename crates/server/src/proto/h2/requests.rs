//! Acts on the frames that a client has sent, and gives each request to the pipeline.

use std::rc::Rc;

use base64::Engine;
use highwater_admission::queue::Priority;
use highwater_http::h2::{ErrorCode, Event, Head, MAX_PAYLOAD_BYTES, StreamId};
use highwater_http::{Refusal, RequestHead, Status};
use highwater_io::task::BULK_BYTES;

use super::stream_task::StreamTask;
use super::{End, Http2};
use crate::message::{Body, FILE_WINDOW, Response, Trace, grpc};
use crate::proto::Context;
use crate::proto::exchange::Exchange;
use crate::service::Outcome;
use crate::telemetry::counters::Counter;

/// The most requests that one connection begins in a turn of the loop.
const REQUESTS_PER_TURN: usize = 32;

const ONLY_WEBSOCKETS: Refusal = Refusal::new(
    Status::NOT_IMPLEMENTED,
    "websocket is the only protocol for CONNECT",
);

/// What to do with the requests of one turn.
#[derive(Clone, Copy)]
pub struct Treatment<'a> {
    /// The streams that are reset further on in the input, in order. They get no work.
    pub cancelled: &'a [StreamId],
    /// Whether all that lack a high priority get `REFUSED_STREAM`.
    pub refuses: bool,
}

impl Treatment<'_> {
    pub const ANSWER: Self = Self {
        cancelled: &[],
        refuses: false,
    };
}

impl Http2<'_> {
    /// Returns how many requests the frames had.
    pub(super) fn take_frames(&mut self, treatment: Treatment<'_>) -> Result<usize, End> {
        let context = Rc::clone(&self.socket.context);
        let has_priorities = context.service.borrow().has_priorities();
        let scratch = &mut *context.h2.scratch.borrow_mut();
        let mut input = std::mem::take(&mut self.socket.input);
        let (mut rest, mut requests, mut answered) = (&input[..], 0, 0);
        while answered < REQUESTS_PER_TURN && !self.needs_input {
            match self
                .streams
                .receive(&mut rest, scratch)
                .map_err(End::Error)?
            {
                Some(Event::Head { id, ends }) => {
                    (self.last_request, requests) = (id, requests + 1);
                    self.timeouts.on_request();
                    let priority = match has_priorities {
                        true => self.priority_of(&mut scratch.head, ends, &context),
                        false => Priority::Normal,
                    };
                    if requests == 1 || priority > self.priority {
                        self.priority = priority;
                    }
                    let refusal = match treatment.cancelled.binary_search(&id) {
                        Ok(_) => Counter::RefusedClientLeft,
                        Err(_) if treatment.refuses && priority != Priority::High => {
                            Counter::RefusedWaitedTooLong
                        }
                        Err(_) => {
                            answered += 1;
                            self.answer(id, ends, &mut scratch.head, &context);
                            continue;
                        }
                    };
                    context.counters.add(refusal, 1);
                    self.streams
                        .write(|connection, out| match treatment.refuses {
                            true => connection.refuse(id, out),
                            false => connection.reset(id, ErrorCode::CANCEL, out),
                        });
                }
                Some(Event::Data { id, bytes, ends }) => {
                    self.streams.deliver(id, bytes, None, ends)
                }
                Some(Event::Trailers { id }) => {
                    self.streams
                        .deliver(id, b"", Some(scratch.head.fields()), true)
                }
                Some(Event::Reset {
                    id,
                    code: ErrorCode::PROTOCOL_ERROR,
                }) if id > self.last_request => {
                    let (client, trace) = (self.socket.peer.address, &Trace::default());
                    context.record(client, None, Status::BAD_REQUEST, 0, trace);
                }
                Some(Event::Reset { .. } | Event::GoAway { .. }) => {}
                None => self.needs_input = true,
            }
        }
        if input.len() >= MAX_PAYLOAD_BYTES / 4 {
            self.socket.expect_bulk();
        }
        input.consume(input.len() - rest.len());
        if self.needs_input {
            input.shrink();
        }
        self.socket.input = input;
        if answered > 1 {
            context.requests.scheduler().record_batched(answered - 1);
        }
        Ok(requests)
    }

    fn priority_of(&self, head: &mut Head, ends: bool, context: &Context) -> Priority {
        let request = head.request(!ends, &context.limits.get());
        request.map_or(Priority::Normal, |request| {
            let client_info = self.socket.peer.client_info(&request, context);
            context.service.borrow().priority(&request, client_info)
        })
    }

    #[inline]
    fn answer(&self, id: StreamId, ends: bool, head: &mut Head, context: &Rc<Context>) {
        let (is_head, mut trace) = (head.method() == b"HEAD", self.socket.trace());
        let peer = &self.socket.peer;
        let request =
            translate_upgrade(head).and_then(|()| head.request(!ends, &context.limits.get()));
        let request = match request {
            Ok(request) => request,
            Err(refusal) => {
                let response = Response::refusal(refusal);
                context.record(
                    peer.address,
                    None,
                    response.status,
                    response.body.len(),
                    &trace,
                );
                return self.streams.respond(id, response, !is_head);
            }
        };
        let client_info = peer.client_info(&request, context);
        let outcome = (self.streams.has_descriptor_room())
            .then(|| (context.service.borrow()).call(&request, client_info, &mut trace));
        let response = match outcome {
            Some(Outcome::Ready(response)) if needs_no_task(&response, &request, context) => {
                if let Body::File(..) = response.body {
                    self.streams.grant_descriptors(id);
                }
                response
            }
            outcome => {
                match outcome {
                    Some(_) => self.streams.grant_descriptors(id),
                    None => self.streams.queue_for_descriptors(id),
                }
                let addresses = *self.addresses.get_or_init(|| self.socket.addresses());
                let exchange = Exchange::new(&request, client_info, trace, context);
                return StreamTask::spawn(&self.streams, id, ends, exchange, outcome, addresses);
            }
        };
        let has_content = !is_head && response.status.has_body();
        let len = if has_content { response.body.len() } else { 0 };
        context.record(
            client_info.client,
            Some(&request),
            response.status,
            len,
            &trace,
        );
        context.ready_responses.add(trace.route);
        self.streams.respond(id, response, has_content);
    }
}

/// The log says how much of a long body was really sent, and overload may refuse one. A stream's
/// task does both, and turns an error into gRPC's form.
#[inline]
fn needs_no_task(response: &Response, request: &RequestHead<'_>, context: &Context) -> bool {
    let may_be_long = !context.has_access_log() && !context.shedding.get().bulk;
    let max_len = if may_be_long { FILE_WINDOW } else { BULK_BYTES };
    !request.asks_upgrade
        && (response.status.0 < 400 || !grpc::is_call(request))
        && !matches!(response.body, Body::Parts(_))
        && response.body.len() <= max_len
        && response.body.is_in_memory()
}

/// Gives a WebSocket's extended CONNECT the fields that its HTTP/1.1 handshake has (RFC 8441
/// section 5), which is what handlers and back ends know.
#[inline]
fn translate_upgrade(head: &mut Head) -> Result<(), Refusal> {
    let Some(protocol) = head.protocol() else {
        return Ok(());
    };
    if !protocol.eq_ignore_ascii_case(b"websocket") {
        return Err(ONLY_WEBSOCKETS);
    }
    let mut key = [0; 16];
    // The key only stops a cache from replaying a handshake, so a failure does no harm.
    let _ = rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty());
    let key = base64::engine::general_purpose::STANDARD.encode(key);
    head.add_field(b"connection", b"upgrade");
    head.add_field(b"upgrade", b"websocket");
    head.add_field(b"sec-websocket-key", key.as_bytes());
    Ok(())
}
