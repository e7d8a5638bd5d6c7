//! Samples the server's kernel stacks from the study's own process, since perf events are forbidden
//! inside the run's user namespace.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use rustix::process::Pid;

use super::children;
use super::job::Cores;
use crate::probe::Stacks;
use crate::probe::tree::{self, ProcessTree};

const PERIOD: Duration = Duration::from_millis(100);

/// Samples the server that each of `runners` starts, while `wait` runs.
pub fn during<T>(
    cores: &Cores,
    runners: &[Option<Pid>],
    has_backend: bool,
    wait: impl FnOnce() -> T,
) -> (T, Option<Stacks>) {
    let (running, ended) = channel::<()>();
    let watch = move || {
        children::pin_to(&cores.client).ok()?;
        let mut stacks = Stacks::on(cores.server.iter().copied())?;
        let mut servers: Vec<Option<ProcessTree>> = runners.iter().map(|_| None).collect();
        while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            for (server, runner) in servers.iter_mut().zip(runners) {
                // A runner starts the back end, the server and the clients, each in its own group.
                let find = || tree::leader((*runner)?, has_backend.into()).map(ProcessTree::of);
                *server = server.take().or_else(find);
                server.as_mut().map(ProcessTree::refresh);
            }
            let members =
                (servers.iter()).map(|it| it.as_ref().map_or(&[][..], ProcessTree::members));
            stacks.sample(&members.collect::<Vec<_>>());
        }
        Some(stacks)
    };
    thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        let output = wait();
        drop(running);
        (output, watcher.join().ok().flatten())
    })
}
