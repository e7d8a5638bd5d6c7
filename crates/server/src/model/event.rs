//! The event model: a thread for each worker, with listeners of its own and any number of
//! connections. Under inetd there is one such worker, with one connection and no listener.
//!
//! A keeper thread holds on to each worker's listeners, so that whoever waits in their queues is
//! served by the replacement if the worker dies.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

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
    Stop,
}

pub struct Loops(Sender<Message>);

impl Running for Loops {
    fn stop(&mut self) {
        let _ = self.0.send(Message::Stop);
    }
}

pub fn start(shared: Arc<Shared>, sources: Vec<Source>, report: Reporter) -> anyhow::Result<Loops> {
    let (messages, inbox) = mpsc::channel();
    let keeper = Keeper {
        shared,
        stopping: Arc::default(),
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
    shared: Arc<Shared>,
    stopping: Arc<AtomicBool>,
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
            });
            self.spawn(index, source)?;
        }
        let mut running = self.posts.len();
        while running > 0 {
            match inbox.recv()? {
                Message::Started(index, started) => self.on_started(index, started),
                Message::Ended(_, Ok(())) => running -= 1,
                Message::Ended(_, Err(reason)) if self.stopping.load(Ordering::SeqCst) => {
                    (self.report)(Report::Died(reason));
                    running -= 1;
                }
                Message::Ended(index, Err(reason)) => self.replace(index, reason)?,
                Message::Stop => self.stop(),
            }
        }
        Ok(())
    }

    fn spawn(&self, index: usize, source: Source) -> anyhow::Result<()> {
        let (shared, stopping) = (Arc::clone(&self.shared), Arc::clone(&self.stopping));
        let messages = self.messages.clone();
        let delay = BACK_OFF * self.posts[index].infant_deaths;
        let live = move || {
            thread::sleep(delay);
            let tell = |started| drop(messages.send(Message::Started(index, started)));
            let outcome = attempt(|| serve(&shared, index, source, &stopping, tell));
            let _ = messages.send(Message::Ended(index, outcome));
        };
        thread::Builder::new()
            .name("worker".into())
            .spawn(live)
            .context("cannot start a worker")?;
        Ok(())
    }

    fn on_started(&mut self, index: usize, started: Started) {
        if self.stopping.load(Ordering::SeqCst) {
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
        self.shared.counters(index).writer_died(Instant::now());
        (self.report)(Report::Died(reason));
        self.spawn(index, Source::Listeners(listeners))
    }

    fn stop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        for post in &mut self.posts {
            post.listeners = None;
            if let Some(started) = &post.started {
                started.waker.wake_by_ref();
            }
        }
    }
}

fn serve(
    shared: &Shared,
    index: usize,
    source: Source,
    stopping: &AtomicBool,
    tell: impl FnOnce(Started),
) -> anyhow::Result<()> {
    let (listeners, connection) = match source {
        Source::Listeners(listeners) => (listeners, None),
        Source::Connection(connection) => (Vec::new(), Some(connection)),
    };
    let is_listening = connection.is_none();
    let (mut worker, started) = Worker::start(shared, index, listeners)?;
    tell(started);
    if let Some(connection) = connection {
        shared.counters(index).accept_phase(1);
        worker.adopt(connection);
    }
    while is_listening || worker.open_connections() > 0 {
        if stopping.load(Ordering::Relaxed) {
            return worker.drain();
        }
        worker.turn(None)?;
    }
    Ok(())
}
