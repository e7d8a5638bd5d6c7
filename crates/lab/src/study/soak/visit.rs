//! One client of a soak: a few requests in one protocol, on as few connections as it can.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use highwater_io::{now, timeout_at};
use highwater_transport::ClientStream;
use socket2::SockFilter;

use super::clients::{ClientState, Protocol};
use super::request::Request;
use crate::client::http2::{self, GOING_AWAY};
use crate::client::{Failure, http1};
use crate::results::Outcome;

const TIMED_OUT: Failure = Failure::new(Outcome::TimedOut, "no reply in time");
/// The socket filter `ret #0`.
const DROP_EVERY_PACKET: SockFilter = SockFilter::new(0x06, 0, 0, 0);

pub struct Visit {
    clients: Rc<ClientState>,
    protocol: Protocol,
    /// How many requests go out together.
    depth: usize,
    /// A request becomes `None` when it ends.
    requests: Vec<Option<Request>>,
    /// When the present requests could first have been sent.
    due: Instant,
    /// False for a client that will abort: its replies are checked but not counted.
    counts: bool,
}

#[derive(Clone, Copy)]
pub enum Exit {
    Close,
    Reset,
    /// The socket drops every packet, as if its cable were pulled.
    Silence,
}

impl Visit {
    pub fn new(
        clients: Rc<ClientState>,
        protocol: Protocol,
        depth: usize,
        requests: Vec<Request>,
    ) -> Self {
        Self {
            clients,
            protocol,
            depth,
            requests: requests.into_iter().map(Some).collect(),
            due: now(),
            counts: true,
        }
    }

    /// Makes every request, reconnecting as often as needed.
    pub async fn complete(mut self) {
        let (clients, protocol) = (Rc::clone(&self.clients), self.protocol);
        let (connector, deadline) = (clients.connector(protocol), now() + clients.timeout);
        while !self.next(1).is_empty() {
            let attempt = async {
                let stream = connector.secure(connector.connect().await?).await?;
                self.converse(stream).await
            };
            let ended = timeout_at(deadline, attempt).await;
            let blamed = if ended.is_some() { 1 } else { usize::MAX };
            if let Err(failure) = ended.unwrap_or(Err(TIMED_OUT)) {
                for index in self.next(blamed) {
                    self.end(index, Some(&failure));
                }
            }
            self.check_unfinished();
        }
    }

    /// Aborts after `round_trips`, in the middle of a handshake, request or reply.
    pub async fn abort(mut self, round_trips: f64, exit: Exit) {
        let (clients, began) = (Rc::clone(&self.clients), now());
        let connector = clients.connector(self.protocol);
        let Some(Ok(socket)) = timeout_at(began + clients.timeout, connector.connect()).await
        else {
            return;
        };
        // The connection lasts as long as this copy does.
        let Ok(copy) = socket.as_fd().try_clone_to_owned() else {
            return;
        };
        let complete = (now() - began).mul_f64(round_trips).min(clients.timeout);
        self.counts = false;
        let attempt = async { self.converse(connector.secure(socket).await?).await };
        let ended = timeout_at(now() + complete, attempt).await;
        self.check_unfinished();
        match (ended, socket2::Socket::from(copy)) {
            (Some(Ok(())), _) => {}
            (Some(Err(failure)), _) => {
                for index in self.next(1) {
                    self.end(index, Some(&failure));
                }
            }
            (None, socket) => {
                let prepared = match exit {
                    Exit::Close => Ok(()),
                    Exit::Reset => socket.set_linger(Some(std::time::Duration::ZERO)),
                    Exit::Silence => socket.attach_filter(&[DROP_EVERY_PACKET]),
                };
                if prepared.is_ok() {
                    clients.aborted(exit, socket);
                }
            }
        }
    }

    /// Sends requests for as long as the connection takes them. A failure belongs to the first
    /// unfinished request.
    async fn converse(&mut self, stream: ClientStream) -> Result<(), Failure> {
        match self.protocol.is_http2 {
            true => self.in_http2(http2::Connection::new(stream).await?).await,
            false => self.in_http1(http1::Connection::new(stream)).await,
        }
    }

    async fn in_http1(&mut self, mut connection: http1::Connection) -> Result<(), Failure> {
        while let batch @ [_, ..] = &self.next(self.depth)[..] {
            for &index in batch {
                self.request(index).begin_http1(connection.output());
            }
            for &index in batch {
                let reply = connection.reply(false, self.request(index)).await?;
                self.end(index, None);
                if !reply.keep_alive {
                    return Ok(());
                }
            }
            self.due = now();
            if connection.stream().is_backed_up() {
                break;
            }
        }
        Ok(())
    }

    async fn in_http2(&mut self, mut connection: http2::Connection) -> Result<(), Failure> {
        let scheme = if self.protocol.is_tls {
            "https"
        } else {
            "http"
        };
        let (mut is_new, mut is_going) = (true, false);
        while !is_going && !self.next(1).is_empty() {
            let mut open = Vec::new();
            for index in self.next(self.depth) {
                let ready = poll_fn(|cx| {
                    connection.drive(cx);
                    connection.poll_ready(cx)
                });
                let sent =
                    (ready.await).and_then(|()| connection.send(self.request(index).begin(scheme)));
                match sent {
                    Ok(exchange) => open.push((index, exchange)),
                    Err(failure) if is_new => return Err(failure),
                    Err(_) => is_going = true,
                }
                is_new = false;
            }
            poll_fn(|cx| {
                connection.drive(cx);
                open.retain_mut(|(index, exchange)| {
                    match exchange.poll_reply(cx, self.request(*index)) {
                        Poll::Pending => return true,
                        Poll::Ready(Err(failure)) if failure == GOING_AWAY => is_going = true,
                        Poll::Ready(ended) => self.end(*index, ended.err().as_ref()),
                    }
                    false
                });
                match open.is_empty() {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                }
            })
            .await;
            self.due = now();
        }
        Ok(())
    }

    /// The indices of the first `count` unfinished requests.
    fn next(&self, count: usize) -> Vec<usize> {
        let open = (0..self.requests.len()).filter(|&index| self.requests[index].is_some());
        open.take(count).collect()
    }

    fn request(&mut self, index: usize) -> &mut Request {
        self.requests[index].as_mut().expect("it has not ended")
    }

    fn end(&mut self, index: usize, failure: Option<&Failure>) {
        let mut request = self.requests[index].take().expect("it ends once");
        let outcome = (self.clients).check(&mut request, self.protocol, self.due, failure);
        if self.counts {
            (self.clients).count(request.route, self.protocol, outcome, now() - self.due);
        }
    }

    /// Checks the partial replies of a connection that has ended.
    fn check_unfinished(&mut self) {
        for request in self.requests.iter_mut().flatten() {
            (self.clients).check(request, self.protocol, self.due, Some(&Failure::CLOSED));
        }
    }
}
