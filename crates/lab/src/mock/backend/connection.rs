//! One HTTP/1 connection to the stand-in application, a request at a time.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use bytes::Bytes;
use highwater_http::{BodyDecoder, FieldIndex, HeadScanner, Limits, Method, Refusal, Status};
use highwater_io::{Buffer, Outgoing, Socket};

use super::workers::Workers;

pub struct Application {
    pub workers: RefCell<Workers>,
    pub body: Bytes,
}

struct Connection {
    socket: Socket,
    input: Buffer,
    index: FieldIndex,
}

/// What the reply depends on.
#[derive(Default)]
struct Asked {
    head_only: bool,
    keep_alive: bool,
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
            Ok(Asked { keep_alive, .. }) if keep_alive => {}
            other => break other,
        }
    };
    if let Err(Ended::Refused(Refusal { status, reason })) = ended {
        let reply = reply(status, "", Bytes::from(reason), &Asked::default());
        let _ = connection.socket.send(reply).await;
    }
}

impl Connection {
    async fn exchange(&mut self, application: &Application) -> Result<Asked, Ended> {
        let asked = self.read_request().await?;
        let arrived = highwater_io::now();
        let booking = application.workers.borrow_mut().book(arrived);
        let reply = match booking {
            Some(booking) => {
                highwater_io::sleep_until(booking.end).await;
                let timing = format!(
                    "Server-Timing: queue;dur={:.3}, service;dur={:.3}\r\n",
                    (booking.start - arrived).as_secs_f64() * 1e3,
                    (booking.end - booking.start).as_secs_f64() * 1e3,
                );
                reply(Status::OK, &timing, application.body.clone(), &asked)
            }
            None => {
                let reason = Bytes::from("the queue is full\n");
                reply(Status::SERVICE_UNAVAILABLE, "", reason, &asked)
            }
        };
        self.socket.send(reply).await?;
        Ok(asked)
    }

    /// Reads a whole request, and drops its body.
    async fn read_request(&mut self) -> Result<Asked, Ended> {
        let (limits, mut scanner) = (Limits::default(), HeadScanner::default());
        let (asked, framing, expects_continue) = loop {
            if let Some((request, length)) =
                scanner.request(&self.input, &limits, &mut self.index)?
            {
                let asked = Asked {
                    head_only: request.method == Method::Head,
                    keep_alive: request.keep_alive,
                };
                let head = (asked, request.framing(), request.expects_continue);
                self.input.consume(length);
                break head;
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
        Ok(asked)
    }

    async fn receive(&mut self) -> Result<(), Ended> {
        let more = self.socket.recv().await?.ok_or(Ended::ClientLeft)?;
        self.input.append(more);
        Ok(())
    }
}

fn reply(status: Status, fields: &str, body: Bytes, asked: &Asked) -> Outgoing {
    let mut reply = Outgoing::new();
    let connection = if asked.keep_alive {
        "keep-alive"
    } else {
        "close"
    };
    write!(
        reply.bytes(),
        "HTTP/1.1 {} {}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: {connection}\r\n{fields}\r\n",
        status.0,
        status.reason(),
        body.len(),
    )
    .expect("writing to memory cannot fail");
    if !asked.head_only {
        reply.push_shared(body);
    }
    reply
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
