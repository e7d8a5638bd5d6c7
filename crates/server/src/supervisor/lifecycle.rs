//! The supervisor's state machine: start, reload, upgrade and stop, one event at a time.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;
use std::{io, mem, thread};

use anyhow::{Context, anyhow};

use super::announce::announce;
use super::broker::Broker;
use super::handover::{Handover, Predecessor, Successor};
use super::inherited::Label;
use super::listeners::Bound;
use super::pid_file::PidFile;
use super::reload_socket::{ReloadOutcome, Requester};
use super::sandbox::Sandbox;
use super::signals::Request;
use super::{Load, reload, systemd, upgrade};
use crate::admin::{Admin, ServerView};
use crate::runtime::{self, Report, Running};
use crate::telemetry::access_log::Writer;
use crate::telemetry::counters::Counter;
use crate::telemetry::error_log::{self, Throttle};
use crate::tls::{self, acme};
use crate::worker::Plan;

/// How long the workers get to let go of their listeners.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Event {
    Report(Report),
    Request(Request),
    HandedOver(io::Result<Successor>),
    PredecessorLeft,
}

pub enum Stage {
    Starting(Option<Predecessor>),
    Serving,
    /// Until every worker has the new configuration. `highwater reload` then gets this answer.
    Reloading(Option<(Requester, ReloadOutcome)>),
    /// Until the successor serves or has failed.
    Upgrading(Child),
    /// The successor has the listeners, and open connections finish without a deadline.
    Replaced,
    Stopping,
}

pub struct Supervisor {
    pub running: Box<dyn Running>,
    pub stage: Stage,
    pub plan: Plan,
    pub load: Load,
    pub program: PathBuf,
    pub sandbox: Option<Sandbox>,
    pub bound: Vec<Bound>,
    pub broker: Option<Broker>,
    pub pid_file: Option<PidFile>,
    pub acme: acme::Manager,
    pub certificate_watcher: tls::Watcher,
    pub admin: Admin,
    pub admin_label: Label,
    pub view: Arc<ServerView>,
    pub writer: Writer,
    pub events: Sender<Event>,
}

impl Supervisor {
    pub fn supervise(&mut self, inbox: &Receiver<Event>) -> anyhow::Result<()> {
        let (deaths, shortages) = (Throttle::default(), Throttle::default());
        let mut deferred = VecDeque::new();
        loop {
            let is_busy = matches!(
                self.stage,
                Stage::Starting(_) | Stage::Reloading(_) | Stage::Upgrading(_)
            );
            let due = if is_busy { None } else { deferred.pop_front() };
            match due.map_or_else(|| inbox.recv(), Ok)? {
                Event::Report(Report::Ready {
                    drivers,
                    uring_refusal,
                }) => self.on_ready(drivers, uring_refusal)?,
                Event::Report(Report::Died(reason)) if matches!(self.stage, Stage::Starting(_)) => {
                    return Err(anyhow!("a worker could not start: {reason}"));
                }
                Event::Report(Report::Died(reason)) => {
                    deaths.post(format_args!("a worker died: {reason}"));
                }
                Event::Report(Report::Shortage(reason)) => shortages.post(format_args!("{reason}")),
                Event::Report(Report::Reloaded) => self.on_reloaded(),
                Event::Report(Report::Ended(outcome)) => {
                    return outcome.map_err(anyhow::Error::msg);
                }
                // A second signal does not wait for the responses in flight.
                Event::Request(Request::Stop) if matches!(self.stage, Stage::Stopping) => {
                    return Ok(());
                }
                Event::Request(Request::ReopenLogs) => {
                    self.writer.reopen();
                    self.plan.config.refresh_protection();
                }
                // Scripts are the children of other threads, which wait for them.
                Event::Request(Request::ReapOrphans) => {
                    highwater_io::process::reap_children_of_thread()
                }
                Event::Request(Request::Stop) => self.stop(),
                event @ Event::Request(_) if is_busy => deferred.push_back(event),
                Event::Request(_) if !matches!(self.stage, Stage::Serving) => {
                    error_log::post("a signal was ignored: this process is on its way out".into());
                }
                Event::Request(Request::Reload(requester)) => self.reload(requester),
                Event::Request(Request::Upgrade) => {
                    if let Err(error) = self.begin_upgrade() {
                        self.on_upgrade_failed(&error);
                    }
                }
                Event::HandedOver(outcome) => self.on_handed_over(outcome),
                Event::PredecessorLeft => self.reset_listeners(),
            }
        }
    }

    fn on_ready(&mut self, drivers: String, uring_refusal: Option<String>) -> anyhow::Result<()> {
        self.view.watch.set_ready(drivers.clone());
        self.admin.start(&self.view)?;
        self.pid_file.iter().for_each(PidFile::claim);
        announce(
            &self.plan,
            &self.bound,
            &self.admin,
            &drivers,
            uring_refusal,
        );
        let Stage::Starting(predecessor) = &mut self.stage else {
            return Ok(());
        };
        if !self.admin_label.is_systemds {
            self.admin.own_file();
        }
        match predecessor.take() {
            Some(predecessor) => self.in_background(move || {
                predecessor.take_over();
                Event::PredecessorLeft
            })?,
            None => systemd::ready("serving"),
        }
        self.stage = Stage::Serving;
        Ok(())
    }

    fn stop(&mut self) {
        if !matches!(self.stage, Stage::Replaced) {
            self.pid_file.iter().for_each(PidFile::unlock);
        }
        match mem::replace(&mut self.stage, Stage::Stopping) {
            Stage::Replaced => {}
            Stage::Upgrading(successor) => {
                upgrade::stop(&successor);
                systemd::stopping();
            }
            _ => systemd::stopping(),
        }
        self.view.watch.begin_draining();
        self.running.stop();
    }

    fn reload(&mut self, requester: Option<Requester>) {
        systemd::reloading();
        let (mut kept, asked) = (Vec::new(), requester.as_ref().and_then(|it| it.file));
        match runtime::attempt(|| self.begin_reload(asked).map(|lines| kept = lines)) {
            Ok(()) => {
                kept.iter().cloned().for_each(error_log::post);
                let subject = self.plan.config.subject();
                self.stage =
                    Stage::Reloading(requester.zip(Some(ReloadOutcome::Taken { subject, kept })));
            }
            Err(mut reason) => {
                if self.sandbox.is_some() && reason.to_lowercase().contains("permission denied") {
                    reason += " (is it outside the sandbox? only a restart can widen that)";
                }
                self.plan.table.common_row().add(Counter::ReloadsRefused, 1);
                error_log::post(format!("reload refused, and nothing has changed: {reason}"));
                systemd::ready("serving; the last reload was refused");
                if let Some(requester) = requester {
                    requester.answer(&ReloadOutcome::Refused { reason });
                }
            }
        }
    }

    /// Returns a line for each setting that keeps its old value.
    fn begin_reload(&mut self, asked: Option<(u64, u64)>) -> anyhow::Result<Vec<String>> {
        let old = &self.plan.config;
        reload::check_possible(&old.dispatch)?;
        let opener = Broker::opener(self.broker.as_ref());
        reload::check_file(old, asked, &opener)?;
        let mut config = (self.load)(&opener)?;
        if let Some(sandbox) = &self.sandbox {
            sandbox.admit(&config)?;
        }
        let mut kept = reload::reconcile(old, &mut config)?;
        kept.extend(reload::check_room(&config, self.plan.shares)?);
        let log = config.access_logs.as_ref().map(|log| self.writer.open(log));
        let log = log.transpose()?;
        self.plan.state.certificates.configure(&config)?;

        // Nothing below can fail.
        let table = self.plan.table;
        table.set_tuning(reload::retune(
            table.tuning(),
            &old.dispatch,
            &config.dispatch,
        ));
        self.acme.configure(config.acme.clone());
        self.certificate_watcher.configure(&config.sites);
        self.plan
            .state
            .routes
            .configure(&config, self.plan.shares.workers);
        config.protect(Some(old));
        self.plan.config = config;
        self.running.reload(self.plan.clone().share(log));
        Ok(kept)
    }

    fn on_reloaded(&mut self) {
        if let Stage::Reloading(answer) = &mut self.stage {
            let answer = answer.take();
            self.stage = Stage::Serving;
            self.plan.table.common_row().add(Counter::Reloads, 1);
            error_log::post("reloaded".into());
            systemd::ready("serving");
            if let Some((requester, outcome)) = answer {
                requester.answer(&outcome);
            }
        }
    }

    fn begin_upgrade(&mut self) -> anyhow::Result<()> {
        upgrade::check_possible(&self.plan.config.dispatch)?;
        let listeners = self.bound.iter().map(|one| (one.label(), one.sockets()));
        let admin = (
            self.admin_label.clone(),
            Vec::from_iter(self.admin.socket()),
        );
        let handover = Handover {
            addresses: listeners.chain([admin]).collect(),
            sandbox: self.sandbox.clone(),
            pid_file: self
                .pid_file
                .as_ref()
                .map(|it| it.file.try_clone())
                .transpose()?,
            broker: self.broker.clone(),
        };
        let (mut process, successor) = upgrade::start(&self.program)?;
        // Return the socket with the event: closing it tells the successor that this process has
        // stopped accepting.
        let hand_over =
            move || Event::HandedOver(successor.hand_over(handover).map(|()| successor));
        if let Err(error) = self.in_background(hand_over) {
            upgrade::abandon(&mut process, &io::ErrorKind::BrokenPipe.into());
            return Err(error);
        }
        self.stage = Stage::Upgrading(process);
        Ok(())
    }

    fn on_handed_over(&mut self, outcome: io::Result<Successor>) {
        let Stage::Upgrading(process) = &mut self.stage else {
            return;
        };
        match outcome {
            Ok(_link) => {
                let pid = process.id();
                self.retire_listeners(pid);
            }
            Err(error) => {
                let error = upgrade::abandon(process, &error);
                self.on_upgrade_failed(&error);
            }
        }
    }

    fn on_upgrade_failed(&mut self, error: &anyhow::Error) {
        self.stage = Stage::Serving;
        self.pid_file.iter().for_each(PidFile::claim);
        self.reset_listeners();
        error_log::post(format!(
            "upgrade failed, and this process goes on serving: {error:#}"
        ));
    }

    fn retire_listeners(&mut self, pid: u32) {
        self.stage = Stage::Replaced;
        systemd::replaced_by(pid);
        self.admin.retire_listeners();
        self.acme.configure(None);
        self.view.watch.begin_draining();
        self.running.retire_listeners();
        // Wait, because a worker that still holds a listener may change its backlog.
        upgrade::wait_until(RELEASE_TIMEOUT, || {
            self.bound.iter().all(|one| one.sockets().is_empty())
        });
        error_log::post(format!("process {pid} has taken over"));
    }

    fn reset_listeners(&self) {
        for bound in &self.bound {
            bound.reset(&self.plan.config.dispatch);
        }
    }

    fn in_background(&self, job: impl FnOnce() -> Event + Send + 'static) -> anyhow::Result<()> {
        let events = self.events.clone();
        let thread = thread::Builder::new().name("handover".into());
        let started = thread.spawn(move || drop(events.send(job())));
        started.map(drop).context("cannot start a thread")
    }
}
