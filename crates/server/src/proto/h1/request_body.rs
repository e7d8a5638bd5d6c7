//! A request's body, between the connection that feeds it and the handler that reads it.
//!
//! It holds the connection's input for as long as the exchange lasts, and is fed only when
//! it is empty. So it never has more than one receive, and a small body is there at the first read.

use std::cell::RefCell;
use std::mem::take;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use highwater_http::{BODY_TOO_LARGE, BodyDecoder, Framing, Refusal, RequestHead};
use highwater_io::Buffer;

use crate::message::{Frame, Next, Source, Stream};
use crate::proto::refusal::CUT_SHORT;

pub struct RequestBody {
    input: Buffer,
    decoder: BodyDecoder,
    trailers: Vec<u8>,
    kind: Kind,
    /// How the body ended, if the decoder has not found its end.
    end: Option<Result<(), Refusal>>,
    /// Whether the handler has asked for any of it.
    pub is_touched: bool,
    pub has_reader: bool,
    /// The reader, while it waits for input.
    starved: Option<Waker>,
    connection: Waker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Body,
    /// What follows the head belongs to the next request, unless the answer is 101.
    Offered,
    Tunnel,
}

impl RequestBody {
    /// For a request that has a body or asks to upgrade.
    pub fn open(
        request: &RequestHead<'_>,
        input: Buffer,
        max_bytes: u64,
        connection: Waker,
    ) -> (Rc<RefCell<Self>>, Stream) {
        let (kind, decoder) = match request.framing() {
            Framing::None => (
                Kind::Offered,
                BodyDecoder::new(Framing::UntilClose, u64::MAX),
            ),
            framing => (Kind::Body, BodyDecoder::new(framing, max_bytes)),
        };
        let len = request.body_len.filter(|&len| len > 0);
        let request_body = Rc::new(RefCell::new(Self {
            input,
            decoder,
            trailers: Vec::new(),
            kind,
            end: (len > Some(max_bytes)).then_some(Err(BODY_TOO_LARGE)),
            is_touched: false,
            has_reader: true,
            starved: None,
            connection,
        }));
        (
            Rc::clone(&request_body),
            Stream::new(len, Reader(request_body)),
        )
    }

    /// How the request ended on the socket, once it has.
    pub fn outcome(&self) -> Option<Result<(), Refusal>> {
        if self.decoder.is_done() || self.kind == Kind::Offered {
            Some(Ok(()))
        } else {
            self.end
        }
    }

    pub fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    pub fn is_awaited(&self) -> bool {
        self.starved.is_some()
    }

    pub fn begin_tunnel(&mut self) {
        self.kind = Kind::Tunnel;
        self.wake_reader();
    }

    pub fn feed(&mut self, input: Buffer) {
        self.input.append(input);
        self.wake_reader();
    }

    /// Records the client's FIN, once all input before it has been read.
    pub fn finish(&mut self) {
        let end = match self.kind {
            Kind::Body => Err(CUT_SHORT),
            Kind::Offered | Kind::Tunnel => Ok(()),
        };
        self.end.get_or_insert(end);
        self.wake_reader();
    }

    pub fn fail(&mut self, refusal: Refusal) {
        self.end.get_or_insert(Err(refusal));
        self.wake_reader();
    }

    /// Drops what it holds of the body. Returns whether there was any.
    pub fn discard(&mut self) -> bool {
        let had_any = self.outcome().is_none() && self.has_input();
        self.decode(|_| {});
        had_any
    }

    /// Ends the exchange, and gives back the input that follows the request.
    pub fn close(&mut self) -> Buffer {
        self.fail(CUT_SHORT);
        take(&mut self.input)
    }

    fn decode(&mut self, mut on_content: impl FnMut(&[u8])) {
        while self.outcome().is_none() && self.has_input() {
            match self
                .decoder
                .decode_with_trailers(&self.input, &mut self.trailers)
            {
                Ok((consumed, content)) => {
                    on_content(content);
                    self.input.consume(consumed);
                }
                Err(refusal) => self.end = Some(Err(refusal)),
            }
        }
    }

    /// A reader in the connection's own task needs no wake-up: the dispatcher polls it again.
    fn wake_reader(&mut self) {
        if let Some(reader) = self.starved.take()
            && !reader.will_wake(&self.connection)
        {
            reader.wake();
        }
    }
}

struct Reader(Rc<RefCell<RequestBody>>);

impl Source for Reader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let request_body = &mut *self.0.borrow_mut();
        request_body.is_touched = true;
        if !cx.waker().will_wake(&request_body.connection) {
            request_body.connection.wake_by_ref();
        }
        let mut data = Vec::new();
        request_body.decode(|content| data.extend_from_slice(content));
        if !data.is_empty() {
            return Poll::Ready(Ok(Some(Frame::Data(data.into()))));
        }
        if request_body.decoder.is_done() {
            let trailers = Some(take(&mut request_body.trailers)).filter(|lines| !lines.is_empty());
            return Poll::Ready(Ok(trailers.map(|lines| Frame::Trailers(lines.into()))));
        }
        if let Some(end) = request_body.end {
            return Poll::Ready(end.map(|()| None));
        }
        request_body.starved = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let request_body = &mut *self.0.borrow_mut();
        (request_body.has_reader, request_body.starved) = (false, None);
        if request_body.outcome().is_none() {
            request_body.connection.wake_by_ref();
        }
    }
}
