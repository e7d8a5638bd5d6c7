//! A request's body. The client's window reopens only as the handler reads.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use h2::RecvStream;
use highwater_http::{BODY_TOO_LARGE, Status};
use highwater_io::{now, poll_deadline, timeout_at};

use super::heads;
use super::shared::{Mark, Role, Shared};
use super::stream_task::Responder;
use crate::message::{Frame, Next, Sender, Source};
use crate::proto::refusal::{BODY_STALLED, CUT_SHORT};

pub struct Inlet {
    /// Present until it is dropped.
    body: Option<RecvStream>,
    /// Until the first read, which may owe the client a `100 Continue`.
    responder: Option<Rc<Responder>>,
    /// Content that the limit still allows.
    allowed: u64,
    starved: Option<(Instant, Mark)>,
    shared: Rc<Shared>,
    _reader: Mark,
}

impl Inlet {
    pub fn new(body: RecvStream, responder: Rc<Responder>, shared: &Rc<Shared>) -> Self {
        Self {
            body: Some(body),
            responder: Some(responder),
            allowed: shared.context.limits.get().body_bytes,
            starved: None,
            shared: Rc::clone(shared),
            _reader: shared.mark(Role::Reader),
        }
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let body = self.body.as_mut().expect("present until drop");
        while let Some(data) = ready!(body.poll_data(cx)) {
            let data = data.map_err(|_| CUT_SHORT)?;
            let left = self.allowed.checked_sub(data.len() as u64);
            self.allowed = left.ok_or(BODY_TOO_LARGE)?;
            self.shared.count_moved(data.len());
            // It fails only for more than was received.
            let _ = body.flow_control().release_capacity(data.len());
            if !data.is_empty() {
                return Poll::Ready(Ok(Some(Frame::Data(data))));
            }
        }
        let trailers = ready!(body.poll_trailers(cx)).map_err(|_| CUT_SHORT)?;
        let lines = trailers.as_ref().map(heads::lines_of);
        Poll::Ready(Ok(lines.map(Frame::Trailers)))
    }
}

impl Source for Inlet {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if let Some(responder) = self.responder.take() {
            responder.send_interim(Status::CONTINUE, Bytes::new());
        }
        let next = self.poll_body(cx);
        if next.is_ready() {
            self.starved = None;
            return next;
        }
        let (since, _) = self
            .starved
            .get_or_insert_with(|| (now(), self.shared.mark(Role::Starved)));
        ready!(poll_deadline(
            *since + self.shared.context.timeouts.get().stall
        ));
        self.starved = None;
        Poll::Ready(Err(BODY_STALLED))
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if let Some(body) = self.body.take() {
            discard(body, &self.shared);
        }
    }
}

/// Takes what is left of a body that nobody wants, for one stall timeout at most. RFC 9113 section
/// 8.1 allows a reset at once, but some clients, curl 7.88 among them, then lose the response.
pub fn discard(mut body: RecvStream, shared: &Rc<Shared>) {
    if body.is_end_stream() {
        return;
    }
    let deadline = now() + shared.context.timeouts.get().stall;
    let marks = [Role::Exchange, Role::Starved].map(|role| shared.mark(role));
    let shared = Rc::clone(shared);
    let read = async move {
        let _marks = marks;
        while let Some(Ok(data)) = body.data().await {
            shared.count_moved(data.len());
            let _ = body.flow_control().release_capacity(data.len());
        }
    };
    highwater_io::spawn(async move {
        timeout_at(deadline, read).await;
    });
}
