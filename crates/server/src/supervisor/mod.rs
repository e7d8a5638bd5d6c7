//! The main thread: binds the listeners, starts the workers, and stops them on a signal.

mod bind;
mod descriptors;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Context, anyhow};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::config::Config;
use crate::handler::files;
use crate::observe::access_log::Writer;
use crate::observe::notice;
use crate::worker::{self, Shared, Started, Worker};
use bind::Bound;

enum Event {
    Started(Started),
    Ended(anyhow::Result<()>),
    Signal,
}

/// Serves until a signal, or until a worker fails.
pub fn run(config: Config) -> anyhow::Result<()> {
    let shares = descriptors::share_out(&config)?;
    let writer = config.access_log.as_ref().map(Writer::start).transpose()?;
    let mut bound = bind::all(&config.listen, config.dispatch.workers.get())?;
    let shared = Arc::new(Shared {
        files: files::Shared::new(
            &config.files,
            config.dispatch.workers.get(),
            shares.cached_files,
        ),
        access_log: writer.as_ref().map(Writer::sink),
        max_connections: shares.connections,
        stopping: AtomicBool::new(false),
        config,
    });
    let (events, inbox) = mpsc::channel();
    forward_signals(events.clone())?;
    for _ in 0..shared.config.dispatch.workers.get() {
        let listeners = bound.iter_mut().map(Bound::take_listener).collect();
        spawn_worker(Arc::clone(&shared), listeners, events.clone())?;
    }
    let outcome = supervise(&shared, &bound, &inbox);
    writer.into_iter().for_each(Writer::finish);
    notice::flush();
    outcome
}

fn forward_signals(events: Sender<Event>) -> anyhow::Result<()> {
    // SIGXFSZ is caught only so that a log which reaches a size limit fails like a full disk.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGXFSZ]).context("cannot catch signals")?;
    let forward = move || {
        for _ in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            let _ = events.send(Event::Signal);
        }
    };
    thread::Builder::new()
        .name("signals".into())
        .spawn(forward)
        .context("cannot start a thread")?;
    Ok(())
}

fn spawn_worker(
    shared: Arc<Shared>,
    listeners: Vec<worker::Listening>,
    events: Sender<Event>,
) -> anyhow::Result<()> {
    let serve = move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let (worker, started) = Worker::start(shared, listeners)?;
            let _ = events.send(Event::Started(started));
            worker.run().context("a worker's loop failed")
        }));
        let _ = events.send(Event::Ended(
            outcome.unwrap_or_else(|_| Err(anyhow!("a worker panicked"))),
        ));
    };
    thread::Builder::new()
        .name("worker".into())
        .spawn(serve)
        .context("cannot start a worker")?;
    Ok(())
}

fn supervise(shared: &Shared, bound: &[Bound], inbox: &Receiver<Event>) -> anyhow::Result<()> {
    let count = shared.config.dispatch.workers.get();
    let (mut workers, mut ended) = (Vec::new(), 0);
    while ended < count {
        match inbox.recv()? {
            Event::Started(worker) => {
                workers.push(worker);
                if workers.len() == count {
                    announce(&shared.config, bound, &workers);
                }
            }
            Event::Ended(outcome) => {
                outcome?;
                ended += 1;
            }
            // A second signal does not wait for the responses in flight.
            Event::Signal if shared.stopping.swap(true, Ordering::SeqCst) => break,
            Event::Signal => {}
        }
        if shared.stopping.load(Ordering::SeqCst) {
            workers.iter().for_each(|worker| worker.waker.wake_by_ref());
        }
    }
    Ok(())
}

fn announce(config: &Config, bound: &[Bound], workers: &[Started]) {
    if let Some(refusal) = workers
        .iter()
        .find_map(|worker| worker.uring_refusal.as_ref())
    {
        notice::print(format_args!(
            "io_uring is not available: {refusal}; using epoll"
        ));
    }
    let mut drivers: Vec<String> = workers
        .iter()
        .map(|worker| worker.driver.to_string())
        .collect();
    drivers.sort();
    drivers.dedup();
    let urls: Vec<String> = bound.iter().map(Bound::url).collect();
    notice::print(format_args!(
        "serving {} on {} (driver {}, {} worker{})",
        config.files.root.display(),
        urls.join(" "),
        drivers.join(" and "),
        workers.len(),
        if workers.len() == 1 { "" } else { "s" },
    ));
}
