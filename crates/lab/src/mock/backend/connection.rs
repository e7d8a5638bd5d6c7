//! One HTTP/1 connection to the stand-in application, a request at a time.

use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_http::{
    BodyDecoder, FieldIndex, HeadScanner, Limits, Method, Refusal, Status, Version,
};
use highwater_io::{Buffer, Outgoing, Socket, now, sleep_until};

use super::application::Application;
use super::route::Route;

const EVENT_PERIOD: Duration = Duration::from_millis(100);

struct Connection {
    socket: Socket,
    input: Buffer,
    index: FieldIndex,
}

/// What the reply depends on.
#[derive(Default)]
struct Request {
    head_only: bool,
    keep_alive: bool,
    is_http_1_0: bool,
}

enum Ended {
    ClientLeft,
    Refused(Refusal),
}

pub async fn serve(socket: Socket, application: Rc<Application>) {
    let input = Buffer::default();
    let mut connection = Connection {
        socket,
        input,
        index: FieldIndex::default(),
    };
    let ended = loop {
        match connection.exchange(&application).await {
            Ok(Request { keep_alive, .. }) if keep_alive => {}
            other => break other,
        }
    };
    if let Err(Ended::Refused(Refusal { status, reason })) = ended {
        let reply = reply(status, "", Bytes::from(reason), &Request::default());
        let _ = connection.socket.send(reply).await;
    }
}

impl Connection {
    async fn exchange(&mut self, application: &Application) -> Result<Request, Ended> {
        let (mut request, route) = self.read_request(application).await?;
        let arrived = now();
        let Some(booking) = application.serve(route).await else {
            let reason = Bytes::from("the queue is full\n");
            let refusal = reply(Status::SERVICE_UNAVAILABLE, "", reason, &request);
            self.socket.send(refusal).await?;
            return Ok(request);
        };
        let timing = format!(
            "Server-Timing: queue;dur={:.3}, service;dur={:.3}\r\n",
            (booking.start - arrived).as_secs_f64() * 1e3,
            (booking.end - booking.start).as_secs_f64() * 1e3,
        );
        if route.streams {
            request.keep_alive &= !request.is_http_1_0;
            sleep_until(booking.start).await;
            self.stream_events(&timing, booking.end, &request).await?;
        } else {
            sleep_until(booking.end).await;
            let reply = reply(Status::OK, &timing, application.body(route), &request);
            self.socket.send(reply).await?;
        }
        Ok(request)
    }

    /// Sends a head now, and events until `end`. HTTP/1.0 has no chunks: a close ends its body.
    async fn stream_events(
        &mut self,
        fields: &str,
        end: Instant,
        request: &Request,
    ) -> io::Result<()> {
        let [framing, event, last] = match request.is_http_1_0 {
            true => ["", "data: x\n\n", ""],
            false => [
                "Transfer-Encoding: chunked\r\n",
                "9\r\ndata: x\n\n\r\n",
                "0\r\n\r\n",
            ],
        };
        let fields = format!("Content-Type: text/event-stream\r\n{framing}{fields}");
        let mut output = head(Status::OK, &fields, request);
        if !request.head_only {
            output.bytes().extend(event.as_bytes());
            while now() < end {
                let ready = std::mem::replace(&mut output, Outgoing::new());
                self.socket.send(ready).await?;
                sleep_until(end.min(now() + EVENT_PERIOD)).await;
                output.bytes().extend(event.as_bytes());
            }
            output.bytes().extend(last.as_bytes());
        }
        self.socket.send(output).await
    }

    /// Reads a whole request, and drops its body.
    async fn read_request<'a>(
        &mut self,
        application: &'a Application,
    ) -> Result<(Request, &'a Route), Ended> {
        let (limits, mut scanner) = (Limits::default(), HeadScanner::default());
        let (request, route, framing, expects_continue) = loop {
            if let Some((head, length)) = scanner.request(&self.input, &limits, &mut self.index)? {
                let request = Request {
                    head_only: head.method == Method::Head,
                    keep_alive: head.keep_alive,
                    is_http_1_0: head.version == Version::Http10,
                };
                let route = application.route(head.path);
                let parsed = (request, route, head.framing(), head.expects_continue);
                self.input.consume(length);
                break parsed;
            }
            self.receive().await?;
        };
        if expects_continue {
            let mut interim = Outgoing::new();
            interim.bytes().extend(b"HTTP/1.1 100 Continue\r\n\r\n");
            self.socket.send(interim).await?;
        }
        let mut body = BodyDecoder::new(framing, limits.body_bytes);
        while !body.is_done() {
            if self.input.is_empty() {
                self.receive().await?;
            }
            let (consumed, _) = body.decode(&self.input)?;
            self.input.consume(consumed);
        }
        Ok((request, route))
    }

    async fn receive(&mut self) -> Result<(), Ended> {
        let more = self.socket.recv().await?.ok_or(Ended::ClientLeft)?;
        self.input.append(more);
        Ok(())
    }
}

fn reply(status: Status, fields: &str, body: Bytes, request: &Request) -> Outgoing {
    let length = body.len();
    let fields = format!("Content-Type: text/plain\r\nContent-Length: {length}\r\n{fields}");
    let mut reply = head(status, &fields, request);
    if !request.head_only {
        reply.push_shared(body);
    }
    reply
}

fn head(status: Status, fields: &str, request: &Request) -> Outgoing {
    let mut head = Outgoing::new();
    let connection = if request.keep_alive {
        "keep-alive"
    } else {
        "close"
    };
    let (code, reason) = (status.0, status.reason());
    write!(
        head.bytes(),
        "HTTP/1.1 {code} {reason}\r\nConnection: {connection}\r\n{fields}\r\n",
    )
    .expect("writing to memory cannot fail");
    head
}

impl From<io::Error> for Ended {
    fn from(_: io::Error) -> Self {
        Self::ClientLeft
    }
}

impl From<Refusal> for Ended {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
