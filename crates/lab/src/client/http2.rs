//! An HTTP/2 connection and its streams, all polled by one task.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::Reason;
use highwater_transport::ClientStream;
use highwater_transport::tls::Protocol;

use super::{Failure, Observer, Reply, h2_transport};
use crate::results::Outcome;

/// The server is closing the connection in good order, and has not acted on the request
/// (RFC 9113, section 6.8).
pub const GOING_AWAY: Failure = Failure::new(
    Outcome::Reset,
    "the server ended the HTTP/2 connection without taking the request",
);

pub struct Connection {
    requester: h2_transport::Requester,
    /// Absent once it has ended.
    io: Option<h2_transport::ClientConnection>,
}

/// One request's stream. Dropping it cancels the request.
pub struct Exchange {
    response: h2::client::ResponseFuture,
    body: Option<(Reply, h2::RecvStream)>,
    /// The request's names, values and body, before compression.
    pub sent_bytes: u64,
}

impl Connection {
    pub async fn new(stream: ClientStream) -> Result<Self, Failure> {
        if stream
            .tls()
            .is_some_and(|session| session.protocol() != Protocol::Http2)
        {
            return Err(Failure::new(
                Outcome::TlsFailed,
                "the server does not offer HTTP/2",
            ));
        }
        let (requester, io) = h2_transport::connect(stream).await.map_err(failure)?;
        Ok(Self {
            requester,
            io: Some(io),
        })
    }

    /// Sends and receives for every stream. Says whether the connection is still there.
    pub fn drive(&mut self, cx: &mut Context<'_>) -> bool {
        // Its error reaches each of its streams.
        self.io.take_if(|io| Pin::new(io).poll(cx).is_ready());
        self.io.is_some()
    }

    /// Ready when [`Self::send`] may be called.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.requester.poll_ready(cx).map_err(failure)
    }

    pub fn send(&mut self, request: http::Request<Bytes>) -> Result<Exchange, Failure> {
        let (head, body) = request.into_parts();
        let path = head
            .uri
            .path_and_query()
            .map_or(0, |path| path.as_str().len());
        let sent_bytes = size_of_fields(&head.headers) + (path + body.len()) as u64;
        let sent = self
            .requester
            .send_request(http::Request::from_parts(head, ()), body.is_empty());
        let (response, mut stream) = sent.map_err(failure)?;
        if !body.is_empty() {
            stream.send_data(body, true).map_err(failure)?;
        }
        Ok(Exchange {
            response,
            body: None,
            sent_bytes,
        })
    }
}

impl Exchange {
    pub fn poll_reply(
        &mut self,
        cx: &mut Context<'_>,
        observer: &mut impl Observer,
    ) -> Poll<Result<Reply, Failure>> {
        let (reply, body) = match &mut self.body {
            Some(begun) => begun,
            None => {
                let response = ready!(Pin::new(&mut self.response).poll(cx)).map_err(failure)?;
                let (status, head_bytes) = (
                    response.status().as_u16(),
                    size_of_fields(response.headers()),
                );
                observer.http2_head(status, response.headers());
                self.body.insert((
                    Reply {
                        status,
                        head_bytes,
                        ..Reply::begun()
                    },
                    response.into_body(),
                ))
            }
        };
        while !body.is_end_stream()
            && let Some(content) = ready!(body.poll_data(cx))
        {
            // A reply has begun, so the server did take the request.
            let taken = |failure| {
                if failure == GOING_AWAY {
                    Failure::CLOSED
                } else {
                    failure
                }
            };
            let content = content.map_err(failure).map_err(taken)?;
            observer.content(&content);
            reply.body_bytes += content.len() as u64;
            // This fails only on a stream that is over, which the next poll reports.
            let _ = body.flow_control().release_capacity(content.len());
        }
        Poll::Ready(Ok(*reply))
    }
}

fn size_of_fields(fields: &http::HeaderMap) -> u64 {
    fields
        .iter()
        .map(|(name, value)| (name.as_str().len() + value.len()) as u64)
        .sum()
}

fn failure(error: h2::Error) -> Failure {
    match (error.get_io(), error.reason()) {
        (Some(error), _) => Failure::transferring(error),
        (_, Some(Reason::NO_ERROR)) if error.is_go_away() => GOING_AWAY,
        (_, Some(_)) if error.is_library() => Failure::described(
            Outcome::Malformed,
            format_args!("not valid HTTP/2: {error}"),
        ),
        // Not the error's own text, which would quote the server.
        (_, Some(reason)) => {
            Failure::described(Outcome::Reset, format_args!("HTTP/2 reset: {reason:?}"))
        }
        (_, None) => Failure::CLOSED,
    }
}
