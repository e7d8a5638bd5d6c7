//! One session, or one connection's calls: bursts, think times and cookies.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::iter;
use std::task::Poll;
use std::time::Duration;

use highwater_io::{now, sleep_until};
use highwater_transport::tls;

use super::connection::{self, Connection};
use super::generator::RunState;
use super::logs::Call;
use super::plan::{Script, Sessions};
use super::requests::Cookies;
use super::stats::Failure;

pub struct Session<'a> {
    state: &'a RunState,
    /// `None` for a plain connection, which ends when the server closes it.
    rules: Option<&'a Sessions>,
    /// The calls of this burst that are yet to be sent.
    waiting: RefCell<VecDeque<Call>>,
    /// Connections that are open and have no call outstanding.
    idle: RefCell<Vec<Connection<'a>>>,
    cookies: RefCell<Cookies>,
    tls: Option<tls::Client>,
    /// Whether the server kept the connection open after its last reply.
    persistent: Cell<bool>,
    connections: Cell<u64>,
    replies: Cell<u64>,
}

/// The session is over. Its error, if it was one, has been counted.
struct Failed;

impl<'a> Session<'a> {
    pub fn new(state: &'a RunState) -> Self {
        Self {
            state,
            rules: state.plan.sessions.as_ref(),
            waiting: RefCell::default(),
            idle: RefCell::default(),
            cookies: RefCell::default(),
            tls: connection::tls_client(&state.plan)
                .map(|client| client.expect("the dialer made one like it")),
            persistent: Cell::new(true),
            connections: Cell::new(0),
            replies: Cell::new(0),
        }
    }

    /// Runs the run's Nth session.
    pub async fn run(self, number: u64) {
        let began = now();
        let outcome = self.follow_script(number).await;
        self.idle.take();
        if let Some(stats) = &mut self.state.stats.borrow_mut().sessions {
            let seconds = (now() - began).as_secs_f64();
            *stats.lengths.entry(self.replies.get()).or_default() += 1;
            if outcome.is_ok() {
                stats.lifetime_s.add(seconds);
                stats.connections.add(self.connections.get() as f64);
            } else {
                stats.failtime_s.add(seconds);
            }
        }
    }

    async fn follow_script(&self, number: u64) -> Result<(), Failed> {
        let plan = &self.state.plan;
        let think = self.rules.map_or(Duration::ZERO, |rules| rules.think);
        let mut pause = Duration::ZERO;
        match &plan.script {
            Script::Regular { calls: 0, .. } => drop(self.connection().await?),
            &Script::Regular {
                calls,
                burst_length,
            } => {
                for done in (0..calls).step_by(burst_length as usize) {
                    let uris = iter::from_fn(|| plan.uris.next())
                        .take(burst_length.min(calls - done) as usize);
                    self.burst(
                        pause,
                        uris.map(|uri| Call {
                            uri,
                            ..Call::default()
                        }),
                    )
                    .await?;
                    if plan.uris.exhausted() {
                        break;
                    }
                    pause = think;
                }
            }
            Script::Logged(sessions) => {
                for burst in &sessions[number as usize % sessions.len()] {
                    self.burst(pause, burst.calls.iter().cloned()).await?;
                    pause = burst.think.unwrap_or(think);
                }
            }
        }
        Ok(())
    }

    /// In a session the first call goes alone, like a page before its images.
    async fn burst(
        &self,
        pause: Duration,
        mut calls: impl Iterator<Item = Call>,
    ) -> Result<(), Failed> {
        sleep_until(now() + pause).await;
        if let Some(rules) = self.rules {
            self.waiting.borrow_mut().extend(calls.next());
            self.send_waiting().await?;
            self.waiting.borrow_mut().extend(calls);
            let senders = rules.max_connections.min(self.waiting.borrow().len());
            all((0..senders).map(|_| self.send_waiting())).await
        } else {
            self.waiting.borrow_mut().extend(calls);
            self.send_waiting().await
        }
    }

    /// Sends waiting calls on one connection at a time, until none is left.
    async fn send_waiting(&self) -> Result<(), Failed> {
        loop {
            let depth = match self.rules {
                None => usize::MAX,
                Some(rules) if self.persistent.get() => rules.max_piped_calls,
                Some(_) => 1,
            };
            let mut batch: VecDeque<_> = iter::from_fn(|| self.waiting.borrow_mut().pop_front())
                .take(depth)
                .collect();
            if batch.is_empty() {
                return Ok(());
            }
            let connection = self.connection().await?;
            self.exchange(connection, &mut batch).await?;
            self.waiting.borrow_mut().extend(batch);
        }
    }

    async fn connection(&self) -> Result<Connection<'a>, Failed> {
        if let Some(connection) = self.idle.borrow_mut().pop() {
            return Ok(connection);
        }
        if self.connections.replace(self.connections.get() + 1) > 0 && self.rules.is_none() {
            return Err(self.fail(Failure::Reset));
        }
        let RunState {
            plan,
            dialer,
            stats,
            ..
        } = self.state;
        Connection::open(plan, dialer, self.tls.as_ref(), stats)
            .await
            .map_err(|failure| self.fail(failure))
    }

    /// Pipelines the calls. Those that the server left unanswered when it closed stay in `batch`.
    async fn exchange(
        &self,
        mut connection: Connection<'a>,
        batch: &mut VecDeque<Call>,
    ) -> Result<(), Failed> {
        let plan = &self.state.plan;
        connection.send(batch.iter(), &self.cookies.borrow());
        while let Some(call) = batch.front() {
            let cookies = self
                .rules
                .filter(|rules| rules.cookies)
                .map(|_| &self.cookies);
            let reply = match connection.reply(call.method(plan) == "HEAD", cookies).await {
                Ok(reply) => reply,
                // A server may close between two replies. A browser then asks again.
                Err(Failure::Reset) if self.rules.is_some() && connection.is_between_replies() => {
                    return Ok(());
                }
                Err(failure) => return Err(self.fail(failure)),
            };
            batch.pop_front();
            self.replies.update(|replies| replies + 1);
            self.persistent.set(reply.keep_alive);
            if self
                .rules
                .is_some_and(|rules| rules.failure_status == Some(reply.status))
            {
                return Err(Failed);
            }
            if !reply.keep_alive {
                return Ok(());
            }
        }
        self.idle.borrow_mut().push(connection);
        Ok(())
    }

    fn fail(&self, failure: Failure) -> Failed {
        self.state.stats.borrow_mut().fail(failure);
        Failed
    }
}

/// Runs the senders concurrently in this task, until all are done or one fails.
async fn all(
    senders: impl Iterator<Item = impl Future<Output = Result<(), Failed>>>,
) -> Result<(), Failed> {
    let mut senders: Vec<_> = senders.map(Box::pin).collect();
    poll_fn(|cx| {
        let mut index = 0;
        while let Some(sender) = senders.get_mut(index) {
            match sender.as_mut().poll(cx)? {
                Poll::Ready(()) => drop(senders.remove(index)),
                Poll::Pending => index += 1,
            }
        }
        if senders.is_empty() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    })
    .await
}
