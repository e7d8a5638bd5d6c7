//! The event model: a thread for each worker, with listeners of its own and any number of
//! connections. Under inetd there is one such worker, with one connection and no listener.
//!
//! A keeper thread holds on to each worker's listeners, so that whoever waits in their queues is
//! served by the replacement if the worker dies.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::board::{Board, Phase};
use super::{Report, Reporter, Running, attempt};
use crate::worker::{Accepted, Listening, Shared, Started, Worker};

/// A worker that dies younger than this, so many times in a row, will never work.
const INFANCY: Duration = Duration::from_secs(1);
const INFANT_DEATHS: u32 = 10;
/// For each of those so far, a replacement waits this long, since the cause may pass.
const BACK_OFF: Duration = Duration::from_millis(50);

/// Where a worker's connections come from.
pub enum Source {
    Listeners(Vec<Listening>),
    Connection(Accepted),
}

enum Message {
    Started(usize, Started),
    Ended(usize, Result<(), String>),
    /// A worker has carried out the orders up to this edition.
    Obeyed(usize, u64),
    Reload(Arc<Shared>),
    End(Phase),
}

pub struct Loops(Sender<Message>);

impl Running for Loops {
    fn stop(&mut self) {
        let _ = self.0.send(Message::End(Phase::Stopping));
    }

    fn give_way(&mut self) {
        let _ = self.0.send(Message::End(Phase::Replaced));
    }

    fn reload(&mut self, shared: Arc<Shared>) {
        let _ = self.0.send(Message::Reload(shared));
    }
}

pub fn start(shared: Arc<Shared>, sources: Vec<Source>, report: Reporter) -> anyhow::Result<Loops> {
    let (messages, inbox) = mpsc::channel();
    let keeper = Keeper {
        board: Arc::new(Board::new(shared)),
        is_reloading: false,
        posts: Vec::new(),
        messages: messages.clone(),
        report: Arc::clone(&report),
    };
    thread::Builder::new()
        .name("keeper".into())
        .spawn(move || report(Report::Ended(attempt(|| keeper.run(sources, &inbox)))))
        .context("cannot start a thread")?;
    Ok(Loops(messages))
}

struct Keeper {
    board: Arc<Board>,
    is_reloading: bool,
    posts: Vec<Post>,
    messages: Sender<Message>,
    report: Reporter,
}

/// A worker's place, which outlives the worker.
struct Post {
    /// `None` once no replacement is wanted.
    listeners: Option<Vec<Listening>>,
    started: Option<Started>,
    since: Instant,
    infant_deaths: u32,
    obeyed: u64,
}

impl Keeper {
    fn run(mut self, sources: Vec<Source>, inbox: &Receiver<Message>) -> anyhow::Result<()> {
        for (index, source) in sources.into_iter().enumerate() {
            self.posts.push(Post {
                listeners: match &source {
                    Source::Listeners(listeners) => Some(listeners.clone()),
                    Source::Connection(_) => None,
                },
                started: None,
                since: Instant::now(),
                infant_deaths: 0,
                obeyed: 0,
            });
            self.spawn(index, source)?;
        }
        let mut running = self.posts.len();
        while running > 0 {
            match inbox.recv()? {
                Message::Started(index, started) => self.on_started(index, started),
                Message::Ended(_, Ok(())) => running -= 1,
                Message::Ended(_, Err(reason)) if self.board.read().phase != Phase::Serving => {
                    (self.report)(Report::Died(reason));
                    running -= 1;
                }
                Message::Ended(index, Err(reason)) => self.replace(index, reason)?,
                Message::Obeyed(index, edition) => self.on_obeyed(index, edition),
                Message::Reload(shared) => {
                    self.is_reloading = true;
                    self.board.post(|orders| orders.shared = shared);
                    self.wake_all();
                }
                Message::End(phase) => {
                    self.posts.iter_mut().for_each(|post| post.listeners = None);
                    self.board.post(|orders| orders.phase = phase);
                    self.wake_all();
                }
            }
        }
        Ok(())
    }

    fn spawn(&self, index: usize, source: Source) -> anyhow::Result<()> {
        let (board, messages) = (Arc::clone(&self.board), self.messages.clone());
        let delay = BACK_OFF * self.posts[index].infant_deaths;
        let live = move || {
            thread::sleep(delay);
            let tell = |message| drop(messages.send(message));
            let outcome = attempt(|| serve(&board, index, source, tell));
            let _ = messages.send(Message::Ended(index, outcome));
        };
        thread::Builder::new()
            .name("worker".into())
            .spawn(live)
            .context("cannot start a worker")?;
        Ok(())
    }

    fn on_started(&mut self, index: usize, started: Started) {
        if self.board.edition() > 0 {
            started.waker.wake_by_ref();
        }
        let is_replacement = self.posts[index].started.replace(started).is_some();
        let all = self.posts.iter().map(|post| post.started.as_ref());
        if let Some(all) = all.collect::<Option<Vec<_>>>().filter(|_| !is_replacement) {
            let drivers: BTreeSet<_> = all.iter().map(|one| one.driver.to_string()).collect();
            let refusal = all.iter().find_map(|one| one.uring_refusal.as_ref());
            (self.report)(Report::Ready {
                drivers: Vec::from_iter(drivers).join(" and "),
                uring_refusal: refusal.map(ToString::to_string),
            });
        }
    }

    fn replace(&mut self, index: usize, reason: String) -> anyhow::Result<()> {
        let post = &mut self.posts[index];
        let age = std::mem::replace(&mut post.since, Instant::now()).elapsed();
        post.infant_deaths = if age < INFANCY {
            post.infant_deaths + 1
        } else {
            0
        };
        let has_worked = post.started.is_some();
        let Some(listeners) = post.listeners.clone().filter(|_| has_worked) else {
            anyhow::bail!(reason);
        };
        anyhow::ensure!(
            post.infant_deaths < INFANT_DEATHS,
            "a worker keeps dying: {reason}"
        );
        let counters = self.board.read().shared.counters(index);
        counters.writer_died(Instant::now());
        (self.report)(Report::Died(reason));
        self.spawn(index, Source::Listeners(listeners))
    }

    fn on_obeyed(&mut self, index: usize, edition: u64) {
        self.posts[index].obeyed = edition;
        let latest = self.board.edition();
        if self.is_reloading && self.posts.iter().all(|post| post.obeyed == latest) {
            self.is_reloading = false;
            (self.report)(Report::Reloaded);
        }
    }

    fn wake_all(&self) {
        let started = self.posts.iter().filter_map(|post| post.started.as_ref());
        started.for_each(|started| started.waker.wake_by_ref());
    }
}

fn serve(
    board: &Board,
    index: usize,
    source: Source,
    tell: impl Fn(Message),
) -> anyhow::Result<()> {
    let (listeners, connection) = match source {
        Source::Listeners(listeners) => (listeners, None),
        Source::Connection(connection) => (Vec::new(), Some(connection)),
    };
    let mut is_listening = connection.is_none();
    let (mut shared, mut obeyed) = (board.read().shared, 0);
    let (mut worker, started) = Worker::start(&shared, index, listeners)?;
    tell(Message::Started(index, started));
    if let Some(connection) = connection {
        shared.counters(index).accept_phase(1);
        worker.adopt(connection);
    }
    while is_listening || worker.open_connections() > 0 {
        if board.edition() == obeyed {
            worker.turn(None)?;
            continue;
        }
        let orders = board.read();
        if !Arc::ptr_eq(&orders.shared, &shared) {
            worker.reload(&orders.shared);
        }
        match orders.phase {
            Phase::Serving => {}
            Phase::Replaced => {
                worker.give_way();
                is_listening = false;
            }
            Phase::Stopping => return worker.drain(),
        }
        (shared, obeyed) = (orders.shared, orders.edition);
        tell(Message::Obeyed(index, obeyed));
    }
    Ok(())
}
