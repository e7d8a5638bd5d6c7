//! The inactive clients beside the load: idle connections and slow readers.
//!
//! They count in no bucket and no latency. Each is opened again when the server ends it.

use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_io::{Socket, now, sleep_until, spawn, tcp, timeout_at};
use highwater_transport::ClientStream;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::limits;
use super::plan::Plan;
use crate::client::{Connector, Failure, Target, http1};
use crate::results::{Limit, RunResult};
use crate::schedule::Shard;
use crate::workload::{Then, Workload};

/// The gap between new connections, over all threads, so that they do not overflow the server's listen queue.
const OPENING_GAP: Duration = Duration::from_micros(50);
/// The least gap between one client's connections, so that a server that closes them all at once does
/// not turn them into a load of their own.
const REOPENING_GAP: Duration = Duration::from_secs(1);
/// Small, or the kernel would read a whole reply on a slow reader's behalf.
const SLOW_RECEIVE_BUFFER_BYTES: u64 = 2048;
/// From this rate on, a slow reader reads ten times a second and not once.
const SMOOTH_READ_RATE: u64 = 10_000;

/// Where an idle connection stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum IdleMode {
    /// Before its first byte
    #[default]
    Silent,
    /// Before the blank line of its request's head
    MidHead,
    /// After one reply
    AfterReply,
}

#[derive(Clone, Copy)]
enum Role {
    Idle(IdleMode),
    SlowReader,
}

/// One thread's inactive clients.
pub struct InactiveClients {
    plan: Arc<Plan>,
    idle_connector: Connector,
    slow_connector: Connector,
    /// The clients whose first attempt to connect has not ended.
    opening: Cell<u64>,
    established: Cell<u64>,
    peak: Cell<u64>,
    reopened: Cell<u64>,
    ran_out_of: Cell<Option<Limit>>,
}

impl InactiveClients {
    pub fn spawn(plan: &Arc<Plan>, shard: Shard) -> Rc<Self> {
        let options = &plan.options;
        let buffer = (options.slow_read_rate / 4).clamp(SLOW_RECEIVE_BUFFER_BYTES, 1 << 20);
        let slow = Target {
            receive_buffer_bytes: Some(buffer as usize),
            ..plan.inactive_target.clone()
        };
        let clients = Rc::new(Self {
            plan: Arc::clone(plan),
            idle_connector: Connector::new(plan.inactive_target.clone(), shard),
            slow_connector: Connector::new(slow, shard),
            opening: Cell::new(0),
            established: Cell::new(0),
            peak: Cell::new(0),
            reopened: Cell::new(0),
            ran_out_of: Cell::new(None),
        });
        let numbers = shard.index..options.idle + options.slow_readers;
        for number in numbers.step_by(shard.count as usize) {
            let role = if number < options.idle {
                Role::Idle(options.idle_mode)
            } else {
                Role::SlowReader
            };
            clients.opening.update(|count| count + 1);
            spawn(Rc::clone(&clients).keep(role, number.into(), now() + OPENING_GAP * number));
        }
        clients
    }

    /// Whether each has been opened, or has failed once.
    pub fn is_ready(&self) -> bool {
        self.opening.get() == 0
    }

    pub fn report(&self, result: &mut RunResult) {
        result.connections.peak_held = self.peak.get();
        result.connections.held_reopened = self.reopened.get();
        if let Some(limit) = self.ran_out_of.get() {
            limits::ran_out(&mut result.generator, limit);
        }
    }

    async fn keep(self: Rc<Self>, role: Role, number: u64, mut open_at: Instant) {
        let (mut is_first, mut was_open) = (true, false);
        loop {
            sleep_until(open_at).await;
            open_at = now() + REOPENING_GAP;
            let opening = Box::pin(self.open(role, number));
            let opened = timeout_at(now() + self.plan.options.timeout, opening).await;
            self.opening
                .update(|count| count - u64::from(std::mem::take(&mut is_first)));
            match opened {
                Some(Ok(connection)) => {
                    self.reopened.update(|count| count + u64::from(was_open));
                    was_open = true;
                    self.hold(role, connection).await;
                }
                Some(Err(failure)) => self.ran_out_of.update(|limit| limit.or(failure.limit())),
                None => {}
            }
        }
    }

    /// Brings a connection to where it stops.
    async fn open(&self, role: Role, number: u64) -> Result<http1::Connection, Failure> {
        let connector = match role {
            Role::Idle(_) => &self.idle_connector,
            Role::SlowReader => &self.slow_connector,
        };
        let socket = connector.connect().await?;
        let mut stream = match role {
            Role::Idle(IdleMode::Silent) => {
                return Ok(http1::Connection::new(ClientStream::plain(socket)));
            }
            _ => connector.secure(socket).await?,
        };
        let workload = &self.plan.workload;
        match role {
            Role::Idle(IdleMode::MidHead) => {
                write_unfinished_head(workload, number, stream.output())
            }
            Role::Idle(_) => workload.write_http1(number, Then::KeepAlive, stream.output()),
            Role::SlowReader => {
                let workload = self.plan.slow_workload.as_ref().unwrap_or(workload);
                workload.write_http1(number, Then::Close, stream.output());
            }
        }
        poll_fn(|cx| stream.poll_flush(cx))
            .await
            .map_err(|_| Failure::CLOSED)?;
        let mut connection = http1::Connection::new(stream);
        if let Role::Idle(IdleMode::AfterReply) = role {
            connection
                .reply(workload.method() == http::Method::HEAD, &mut ())
                .await?;
        }
        Ok(connection)
    }

    async fn hold(&self, role: Role, mut connection: http1::Connection) {
        self.established.update(|count| count + 1);
        self.peak.update(|peak| peak.max(self.established.get()));
        match role {
            Role::Idle(_) => poll_fn(|cx| connection.poll_closed(cx)).await,
            Role::SlowReader => {
                read_slowly(
                    connection.stream().socket(),
                    self.plan.options.slow_read_rate,
                )
                .await;
            }
        }
        self.established.update(|count| count - 1);
    }
}

fn write_unfinished_head(workload: &Workload, number: u64, out: &mut Vec<u8>) {
    workload.write_http1(number, Then::KeepAlive, out);
    if let Some(end) = memchr::memmem::find(out, b"\r\n\r\n") {
        out.truncate(end + 2);
    }
}

/// Reads the socket's own bytes, beneath any TLS, until the server ends the connection.
async fn read_slowly(socket: &Socket, bytes_per_second: u64) {
    let steps = if bytes_per_second < SMOOTH_READ_RATE {
        1
    } else {
        10
    };
    let mut next = now();
    loop {
        next += Duration::from_secs(1) / steps;
        sleep_until(next).await;
        // What was received before a reset can still be read, for hours at this rate.
        let was_reset = tcp::Info::of(socket.as_fd()).is_ok_and(|info| info.was_reset());
        if was_reset || !discard(socket, (bytes_per_second / u64::from(steps)) as usize) {
            return;
        }
    }
}

/// Drops up to `count` received bytes. Says whether the connection is still open.
fn discard(socket: &Socket, mut count: usize) -> bool {
    let mut scratch = [0; 4096];
    while count > 0 {
        let room = count.min(scratch.len());
        match recv(socket, &mut scratch[..room], RecvFlags::DONTWAIT) {
            Ok((0, _)) => return false,
            Ok((read, _)) => count -= read,
            Err(errno) => return errno == Errno::AGAIN,
        }
    }
    true
}
