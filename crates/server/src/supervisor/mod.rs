//! The main thread: takes the listeners, gives up its privileges, starts a concurrency model, and
//! then does what signals ask.

mod announce;
mod bind;
mod broker;
mod descriptors;
mod fd_passing;
mod handover;
mod inherited;
mod lifecycle;
mod listeners;
mod pid_file;
mod privileges;
mod reload;
mod reload_socket;
mod sandbox;
mod signals;
mod systemd;
mod upgrade;

use std::sync::{Arc, mpsc};

use anyhow::Context;

use crate::admin::{Admin, ServerView};
use crate::config::{Config, Model, Opener};
use crate::runtime;
use crate::telemetry::access_log::Writer;
use crate::telemetry::error_log;
use crate::telemetry::status::ServerStatus;
use crate::tls::{self, acme};
use crate::worker::Plan;
use broker::Broker;
pub use handover::inherit;
use handover::{Inheritance, Predecessor};
use inherited::{Inherited, Label};
use lifecycle::{Event, Stage, Supervisor};
use pid_file::PidFile;
pub use reload_socket::{ReloadOutcome, request_reload};
use signals::Request;

/// Builds the configuration anew, as the command line asks.
pub type Load = fn(&Opener) -> anyhow::Result<Config>;

/// Serves until it is stopped or replaced, or until the model fails.
pub fn run(
    config: Config,
    load: Load,
    predecessor: Option<Predecessor>,
    inheritance: Inheritance,
) -> anyhow::Result<()> {
    let shares = descriptors::divide_limit(&config)?;
    let mut inherited = match &predecessor {
        None if config.dispatch.model != Model::Inetd => systemd::sockets()?,
        _ => inheritance.sockets,
    };
    let mut broker = match inheritance.broker {
        // A forked broker would keep the predecessor's listeners open.
        None if predecessor.is_none() => {
            Broker::start(&config, load).context("cannot start the file broker")?
        }
        inherited => inherited,
    };
    let plan = Plan::new(config, shares);
    let config = &plan.config;
    plan.state.certificates.configure(config)?;
    let admin_socket = take_admin_socket(config, &mut inherited);
    let (bound, sets) = listeners::open(config, runtime::sockets_per_address(&plan), inherited)?;
    let (admin_label, mut admin) = open_admin(config, admin_socket)?;
    let sockets = sets.iter().flatten().map(|listener| &listener.socket);
    let watch = ServerStatus::new(plan.table, sockets, &config.dispatch);
    let view = Arc::new(ServerView {
        watch,
        state: Arc::clone(&plan.state),
    });
    let program = upgrade::program();
    let pid_file = config.process.pid_file.as_ref();
    let mut pid_file = pid_file
        .map(|path| PidFile::open(path, inheritance.pid_file))
        .transpose()?;
    let sandbox = privileges::drop_privileges(
        config,
        &program,
        inheritance.sandbox,
        &Broker::opener(broker.as_ref()),
    )?;
    let prepared = runtime::prepare(plan.clone(), sets, || {
        error_log::start_in_child();
        admin.close();
        drop((broker.take(), pid_file.take()));
    })?;

    // Nothing above may start a thread: Landlock confines only threads started after it, and a
    // model may fork. In an upgrade, the predecessor answers health probes until this process is
    // ready.
    error_log::start();
    // A predecessor answers the probes until we are ready.
    if predecessor.is_none() {
        admin.start(&view)?;
    }
    let opener = Broker::opener(broker.as_ref());
    let mut acme = acme::Manager::new(Arc::clone(&plan.state.certificates), opener.clone());
    acme.configure(config.acme.clone());
    let mut certificate_watcher = tls::Watcher::new(opener);
    // Forked workers have their own copies of the certificates.
    if !config.dispatch.model.forks() && config.dispatch.model != Model::Inetd {
        certificate_watcher.configure(&config.sites);
    }
    let mut writer = Writer::new(plan.table.common_row());
    let log = config.access_logs.as_ref().map(|log| writer.open(log));
    let log = log.transpose()?;
    config.refresh_protection();
    let (events, inbox) = mpsc::channel();
    let (requests, reports) = (events.clone(), events.clone());
    signals::forward(move |request| drop(requests.send(Event::Request(request))))?;
    if config.dispatch.model == Model::Event {
        listen_for_reloads(events.clone());
    }
    let report = Arc::new(move |report| drop(reports.send(Event::Report(report))));
    let mut supervisor = Supervisor {
        running: prepared.start(log, report)?,
        stage: Stage::Starting(predecessor),
        plan,
        load,
        program,
        sandbox,
        bound,
        broker,
        pid_file,
        acme,
        certificate_watcher,
        admin,
        admin_label,
        view,
        writer,
        events,
    };
    let outcome = supervisor.supervise(&inbox);
    drop(supervisor.running);
    supervisor.writer.finish();
    supervisor.admin.finish(&supervisor.view);
    outcome
}

fn listen_for_reloads(events: mpsc::Sender<Event>) {
    let take = move |requester| drop(events.send(Event::Request(Request::Reload(Some(requester)))));
    if let Err(error) = reload_socket::listen(take) {
        error_log::post(format!(
            "`highwater reload` will not reach this server, though SIGHUP will: {error}"
        ));
    }
}

/// Removes the admin interface's sockets from `inherited`, and returns the one that is still
/// configured.
fn take_admin_socket(config: &Config, inherited: &mut Vec<Inherited>) -> Option<Inherited> {
    let is_admins = |one: &Inherited| {
        let mut wanted = config.admin.address.iter();
        (one.label.is_admins || one.label.asked.is_empty()) && wanted.any(|it| one.is_for(it))
    };
    let admin_socket = inherited::take(inherited, is_admins);
    inherited.retain(|one| !one.label.is_admins);
    admin_socket
}

fn open_admin(config: &Config, inherited: Option<Inherited>) -> anyhow::Result<(Label, Admin)> {
    let is_systemds = inherited.as_ref().is_some_and(|one| one.label.is_systemds);
    let asked = config.admin.address.as_ref().map(ToString::to_string);
    let label = Label {
        asked: asked.unwrap_or_default(),
        is_systemds,
        is_admins: true,
    };
    let admin = match inherited {
        Some(mut one) => Admin::adopt(&config.admin, one.address, one.sockets.remove(0)),
        None => Admin::bind(&config.admin)?,
    };
    Ok((label, admin))
}
