//! The main thread: binds the listeners, starts a concurrency model, and stops it on a signal.

mod bind;
mod descriptors;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Context, anyhow};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::admin::Admin;
use crate::config::{Config, Model};
use crate::model::{self, Report, Running};
use crate::observe::access_log::Writer;
use crate::observe::notice::{self, Throttle};
use crate::observe::watch::Watch;
use crate::worker::Plan;
use bind::Bound;

enum Event {
    Report(Report),
    Signal,
}

/// Serves until a signal, or until the model fails.
pub fn run(config: Config) -> anyhow::Result<()> {
    let shares = descriptors::share_out(&config)?;
    let plan = Plan::new(config, shares);
    let sets = model::sockets_per_address(&plan);
    let mut bound = bind::all(&plan.config, sets)?;
    let listeners: Vec<Vec<_>> = (0..sets)
        .map(|_| bound.iter_mut().map(Bound::take_listener).collect())
        .collect();
    let sockets = listeners.iter().flatten().map(|listener| &listener.socket);
    let watch = Watch::new(plan.table, sockets, &plan.config.dispatch);
    let prepared = model::prepare(plan.clone(), listeners)?;

    // Nothing above may start a thread, since a model may fork.
    let mut admin = Admin::bind(&plan.config.admin)?;
    admin.start(&watch)?;
    let start_log = |log| Writer::start(log, plan.table.common_row());
    let writer = plan.config.access_log.as_ref().map(start_log).transpose()?;
    let (events, inbox) = mpsc::channel();
    forward_signals(events.clone())?;
    let report = Arc::new(move |report| drop(events.send(Event::Report(report))));
    let running = prepared.start(writer.as_ref().map(Writer::sink), report)?;
    let outcome = supervise(running, &inbox, &watch, |drivers, uring_refusal| {
        announce(&plan, &bound, drivers, uring_refusal);
        admin.announce();
    });
    writer.into_iter().for_each(Writer::finish);
    admin.finish(&watch);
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

fn supervise(
    mut running: Box<dyn Running>,
    inbox: &Receiver<Event>,
    watch: &Watch,
    announce: impl Fn(&str, Option<String>),
) -> anyhow::Result<()> {
    let (mut is_ready, mut is_stopping) = (false, false);
    let (deaths, shortages) = (Throttle::default(), Throttle::default());
    loop {
        match inbox.recv()? {
            Event::Report(Report::Ready {
                drivers,
                uring_refusal,
            }) => {
                is_ready = true;
                watch.set_ready(drivers.clone());
                announce(&drivers, uring_refusal);
            }
            Event::Report(Report::Died(reason)) if !is_ready => {
                return Err(anyhow!("a worker could not start: {reason}"));
            }
            Event::Report(Report::Died(reason)) => {
                deaths.post(format_args!("a worker died: {reason}"));
            }
            Event::Report(Report::Shortage(reason)) => shortages.post(format_args!("{reason}")),
            Event::Report(Report::Ended(outcome)) => return outcome.map_err(anyhow::Error::msg),
            // A second signal does not wait for the responses in flight.
            Event::Signal if is_stopping => return Ok(()),
            Event::Signal => {
                is_stopping = true;
                watch.begin_draining();
                running.stop();
            }
        }
    }
}

fn announce(plan: &Plan, bound: &[Bound], drivers: &str, uring_refusal: Option<String>) {
    if let Some(refusal) = uring_refusal {
        notice::print(format_args!(
            "io_uring is not available: {refusal}; using epoll"
        ));
    }
    let (model, count) = (plan.config.dispatch.model, plan.shares.workers);
    let workers = format!("{count} worker{}", if count == 1 { "" } else { "s" });
    let how = match model {
        // It would be a line for each connection.
        Model::Inetd => return,
        Model::Event => format!("driver {drivers}, {workers}"),
        _ if model.has_pool() => format!("model {model}, driver {drivers}, {workers}"),
        _ => format!("model {model}, driver {drivers}, up to {workers}"),
    };
    let urls: Vec<String> = bound.iter().map(Bound::url).collect();
    notice::print(format_args!(
        "serving {} on {} ({how})",
        plan.config.subject(),
        urls.join(" "),
    ));
}
