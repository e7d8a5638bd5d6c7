//! Divides the descriptor limit among workers, connections and files, so that a full set of
//! connections still leaves descriptors for their responses.

use std::collections::HashSet;

use anyhow::ensure;
use highwater_io::{DriverKind, SendMethod};
use rustix::process::{Resource, getrlimit};

use crate::admin;
use crate::config::{Config, Dispatch, Handler, Model};
use crate::telemetry::error_log;
use crate::worker::Shares;

/// Standard streams, one log, signals, and the reload socket with one client.
const FOR_PROCESS: usize = 10;
const FOR_PID_FILE: usize = 1;
/// The socket to the file broker, and a pair for its reply.
const FOR_BROKER: usize = 3;
/// The event loop, its wake-up eventfd, and the root directory, twice while it is reopened.
const FOR_WORKER: usize = 4;
/// A connection, the file that it is being sent, and one in the cache.
const FOR_SERVING: usize = 3;
/// The socket pair that wakes a pool's manager, and each pool worker's epoll set.
const FOR_MANAGER: usize = 2;
const FOR_POOL_WORKER: usize = 1;
/// A CGI script's output, its errors, its process and its body, which may outlast the connection.
const FOR_SCRIPT: usize = 4;
/// The kernel's default for `fs.nr_open`. Some container runtimes set a limit of a billion.
const MAX_DESCRIPTORS: u64 = 1 << 20;
/// The default bound on threads or processes that are started for a connection each.
const MAX_PER_CONNECTION_WORKERS: usize = 1024;

/// Raises the soft limit to the hard one, and shares it out.
pub fn divide_limit(config: &Config) -> anyhow::Result<Shares> {
    // Where this is forbidden, the soft limit stands.
    let _ = highwater_io::process::raise_descriptor_limit();
    let limit = getrlimit(Resource::Nofile).current;
    let limit = limit.unwrap_or(MAX_DESCRIPTORS).min(MAX_DESCRIPTORS) as usize;
    let shares = within(limit, config)?;
    let dispatch = &config.dispatch;
    let asked = dispatch.max_connections.map(usize::from);
    let workers = dispatch.workers.get().min(asked.unwrap_or(usize::MAX));
    let lowered = |count, what| {
        error_log::post(format!(
            "a limit of {limit} open files allows only {count} {what} (raise it with `ulimit -n`)"
        ));
    };
    let holds_one_each = matches!(dispatch.model, Model::Prefork | Model::Inetd);
    if shares.workers < workers {
        lowered(shares.workers, "workers");
    } else if asked.is_some_and(|asked| shares.connections < asked) && !holds_one_each {
        lowered(shares.connections, "connections");
    }
    Ok(shares)
}

fn within(limit: usize, config: &Config) -> anyhow::Result<Shares> {
    let (dispatch, listeners) = (&config.dispatch, config.listen.len());
    let asked = dispatch.max_connections.map(usize::from);
    let most = asked.unwrap_or(usize::MAX).min(MAX_DESCRIPTORS as usize);
    let wanted = dispatch.workers.get().min(most);
    let for_process = FOR_PROCESS
        + FOR_PID_FILE * usize::from(config.process.pid_file.is_some())
        + FOR_BROKER * usize::from(config.process.user.is_some());
    let free = limit.saturating_sub(for_process + admin::descriptors(&config.admin));
    let free = free.saturating_sub(config.logs().skip(1).count());
    // Reserve at most half for scripts: routes rarely all reach their process limits at once.
    let free = free - for_scripts(config).min(free / 2);
    let for_worker = for_worker(dispatch);
    // What each of `loops` in one process has for connections and files.
    let share_of = |loops: usize, fixed: usize, overhead: usize| {
        let each = (free.saturating_sub(fixed) / loops).saturating_sub(overhead);
        ensure!(
            each >= FOR_SERVING,
            "a limit of {limit} open files is too low for {loops} worker(s) \
             (raise it with `ulimit -n`, or lower --workers)"
        );
        Ok(each)
    };
    let threads = |wanted: usize, overhead: usize| {
        let fixed = FOR_MANAGER + listeners;
        let room = free.saturating_sub(fixed) / (overhead + FOR_SERVING);
        let loops = wanted.min(room).max(1);
        share_of(loops, fixed, overhead).map(|each| (loops, each))
    };
    // A process has the whole limit to itself.
    let process = || share_of(1, FOR_MANAGER + listeners, for_worker + FOR_POOL_WORKER);
    let one_each = asked
        .unwrap_or(MAX_PER_CONNECTION_WORKERS.min(limit))
        .min(most);
    let (workers, each) = match dispatch.model {
        Model::Event => (
            wanted,
            share_of(wanted, listeners, for_worker + 2 * listeners)?,
        ),
        Model::ThreadPool => threads(wanted, for_worker + FOR_POOL_WORKER)?,
        Model::ThreadPerConn => threads(one_each, for_worker)?,
        Model::Prefork | Model::Inetd => (wanted, process()?),
        Model::Fork => (one_each, process()?),
    };
    // The same number again is reserved for uncached files that are being sent.
    let cached_files = each.div_ceil(16);
    let for_requests = config.sites.handlers().map(|handler| for_request(handler));
    let for_connection = 1 + for_requests.max().unwrap_or(0);
    let descriptor_slots = (each - 2 * cached_files).div_ceil(for_connection);
    let connections = match dispatch.model {
        Model::Event | Model::ThreadPool => most.min(workers * descriptor_slots),
        _ => workers,
    };
    Ok(Shares {
        workers,
        connections,
        cached_files,
        descriptor_slots,
    })
}

/// What a request may hold beside its connection: one to a back end, and a spool file.
fn for_request(handler: &Handler) -> usize {
    let is_connected = handler.gateway().is_none_or(|it| it.cgi().is_none());
    (handler.backends()).map_or(0, |_| 1 + usize::from(is_connected))
}

fn for_scripts(config: &Config) -> usize {
    // Routes that inherit a program share its limit.
    let mut seen = HashSet::new();
    let routes = config.sites.gateways().filter_map(|gateway| gateway.cgi());
    let programs = routes.filter(|&cgi| seen.insert(std::ptr::from_ref(cgi)));
    let limits = programs.filter_map(|cgi| cgi.processes.limits.max_in_flight);
    FOR_SCRIPT * limits.map(usize::from).sum::<usize>()
}

fn for_worker(dispatch: &Dispatch) -> usize {
    let pipe = 2 * usize::from(dispatch.send == SendMethod::Splice);
    let signal_queue = usize::from(dispatch.driver.is_some_and(DriverKind::uses_signals));
    FOR_WORKER + pipe + signal_queue
}
