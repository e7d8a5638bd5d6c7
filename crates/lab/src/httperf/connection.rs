//! A connection of the lab's client, with httperf's timeouts, that counts what passes through it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use highwater_http::ResponseHead;
use highwater_io::{Socket, now, poll_deadline};
use highwater_transport::ClientStream;
use highwater_transport::tls::{self, ClientOptions, Protocol, Trust};
use rustix::io::Errno;
use socket2::SockRef;

use super::logs::Call;
use super::plan::Plan;
use super::requests::Cookies;
use super::stats::{Failure, Stats};
use crate::client::{self, Connector, Observer, Reply, Target, http1};
use crate::exit;
use crate::results::Outcome;
use crate::schedule::Shard;

pub struct Dialer {
    target: Target,
    /// With `--hog`, one connector for the whole run, which moves on to more source addresses.
    hog: Option<Connector>,
}

pub struct Connection<'a> {
    http: http1::Connection,
    plan: &'a Plan,
    count: Counted<'a>,
    sent_at: Instant,
    in_a_reply: bool,
}

/// Keeps a connection in the statistics, from its first SYN until it is dropped.
struct Counted<'a> {
    stats: &'a RefCell<Stats>,
    began: Instant,
    replies: u64,
}

struct ReplyObserver<'a> {
    cookies: Option<&'a RefCell<Cookies>>,
    last_received_at: Option<Instant>,
}

impl Dialer {
    pub fn new(plan: &Plan) -> anyhow::Result<Self> {
        tls_client(plan).transpose().map_err(exit::usage)?;
        let target = Target {
            close_with_reset: plan.close_with_reset,
            receive_buffer_bytes: plan.recv_buffer,
            ..Target::new(Target::resolve(&plan.server, plan.port)?)
        };
        Ok(Self {
            hog: plan.hog.then(|| connector(&target)),
            target,
        })
    }

    async fn connect(&self) -> Result<Socket, client::Failure> {
        match &self.hog {
            Some(connector) => connector.connect().await,
            None => connector(&self.target).connect().await,
        }
    }
}

fn connector(target: &Target) -> Connector {
    Connector::new(target.clone(), Shard { index: 0, count: 1 })
}

/// With `--ssl`, a client that resumes only the TLS sessions which it began itself.
pub fn tls_client(plan: &Plan) -> Option<io::Result<tls::Client>> {
    let server_name = plan.tls_name.as_deref()?;
    let resume = plan.ssl_reuse && plan.sessions.is_some();
    Some(tls::Client::new(ClientOptions {
        server_name,
        trust: Trust::Anyone,
        protocol: Protocol::Http1,
        resume,
    }))
}

impl<'a> Connection<'a> {
    pub async fn open(
        plan: &'a Plan,
        dialer: &Dialer,
        tls: Option<&tls::Client>,
        stats: &'a RefCell<Stats>,
    ) -> Result<Self, Failure> {
        let count = Counted::new(stats);
        let mut opening = pin!(async {
            let socket = dialer.connect().await?;
            if let Some(bytes) = plan.send_buffer {
                SockRef::from(&socket).set_send_buffer_size(bytes)?;
            }
            Ok::<_, Failure>(match tls {
                Some(client) => Box::pin(ClientStream::secure(socket, client.session()?)).await?,
                None => ClientStream::plain(socket),
            })
        });
        let deadline = plan.timeout.map(|timeout| count.began + timeout);
        let stream = poll_fn(|cx| match opening.as_mut().poll(cx) {
            Poll::Pending => poll_timeout(deadline),
            ready => ready,
        })
        .await?;
        stats.borrow_mut().connect_ms.add(ms(now() - count.began));
        Ok(Self {
            http: http1::Connection::new(stream),
            plan,
            count,
            sent_at: now(),
            in_a_reply: false,
        })
    }

    pub fn send<'c>(&mut self, calls: impl Iterator<Item = &'c Call>, cookies: &Cookies) {
        let (out, mut stats) = (self.http.output(), self.count.stats.borrow_mut());
        for call in calls {
            let before = out.len();
            call.write(self.plan, cookies, out);
            stats.request_bytes.add((out.len() - before) as f64);
        }
        self.sent_at = now();
    }

    pub async fn reply(
        &mut self,
        to_head_request: bool,
        cookies: Option<&RefCell<Cookies>>,
    ) -> Result<Reply, Failure> {
        let mut observer = ReplyObserver {
            cookies,
            last_received_at: None,
        };
        let (mut sent, mut waiting_since) = (0, now());
        let reply = poll_fn(|cx| {
            if let Poll::Ready(reply) = self.http.poll_reply(cx, to_head_request, &mut observer) {
                return Poll::Ready(Ok(reply?));
            }
            let socket = self.http.stream().socket();
            if socket.is_send_blocked() && socket.bytes_sent() > sent {
                (sent, waiting_since) = (socket.bytes_sent(), now());
            }
            let since = observer
                .last_received_at
                .unwrap_or(waiting_since + self.plan.think_timeout);
            poll_timeout(self.plan.timeout.map(|timeout| since + timeout))
        })
        .await;
        self.in_a_reply = reply.is_err() && observer.last_received_at.is_some();
        reply.inspect(|reply| self.count.reply(reply, self.sent_at))
    }

    /// Whether it has carried a reply, and no other has begun.
    pub fn is_between_replies(&self) -> bool {
        self.count.replies > 0 && !self.in_a_reply
    }
}

fn poll_timeout<T>(deadline: Option<Instant>) -> Poll<Result<T, Failure>> {
    deadline
        .map_or(Poll::Pending, poll_deadline)
        .map(|()| Err(Failure::ClientTimeout))
}

impl<'a> Counted<'a> {
    fn new(state: &'a RefCell<Stats>) -> Self {
        let mut stats = state.borrow_mut();
        stats.connections += 1;
        stats.open += 1;
        stats.peak_open = stats.peak_open.max(stats.open);
        Self {
            stats: state,
            began: now(),
            replies: 0,
        }
    }

    fn reply(&mut self, reply: &Reply, sent_at: Instant) {
        self.replies += 1;
        let mut stats = self.stats.borrow_mut();
        stats.response_ms.add(ms(reply.first_byte_at - sent_at));
        stats.transfer_ms.add(ms(now() - reply.first_byte_at));
        stats.header_bytes.add(reply.head_bytes as f64);
        stats.content_bytes.add(reply.body_bytes as f64);
        stats.footer_bytes.add(reply.framing_bytes as f64);
        stats.statuses[usize::from(reply.status / 100).clamp(1, 5) - 1] += 1;
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let mut stats = self.stats.borrow_mut();
        stats.open -= 1;
        if self.replies > 0 {
            stats.add_lifetime(now() - self.began);
        }
    }
}

impl Observer for ReplyObserver<'_> {
    fn head(&mut self, head: &ResponseHead<'_>) {
        self.last_received_at = Some(now());
        if let Some(cookies) = self.cookies {
            head.fields
                .named("set-cookie")
                .for_each(|field| cookies.borrow_mut().set(field));
        }
    }

    fn content(&mut self, _: &[u8]) {
        self.last_received_at = Some(now());
    }
}

impl From<client::Failure> for Failure {
    fn from(failure: client::Failure) -> Self {
        match (failure.errno, failure.outcome) {
            (Some(errno), _) => errno.into(),
            (None, Outcome::Reset) => Self::Reset,
            (None, _) => Self::Other,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(errno) => errno.into(),
            None if error.kind() == io::ErrorKind::UnexpectedEof => Self::Reset,
            None => Self::Other,
        }
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::TIMEDOUT => Self::SocketTimeout,
            Errno::CONNREFUSED => Self::Refused,
            Errno::CONNRESET | Errno::PIPE => Self::Reset,
            Errno::MFILE => Self::NoDescriptor,
            Errno::ADDRNOTAVAIL | Errno::ADDRINUSE => Self::NoAddress,
            Errno::NFILE => Self::FileTableFull,
            _ => Self::Other,
        }
    }
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
