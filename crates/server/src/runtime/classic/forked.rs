//! The supervisor's side of the process models.
//!
//! The supervisor needs threads for the log and the admin interface, and a process with threads
//! cannot fork safely. So it first forks the manager, which never has a thread and forks the
//! workers. All of them send reports and log lines back over one socket.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{mem, thread};

use anyhow::Context;
use highwater_io::fork;
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::pool::{self, Control, Notifier};
use crate::runtime::{Report, Reporter, Running, attempt};
use crate::telemetry::access_log::Sink;
use crate::worker::{Listening, Plan};

/// Well under the smallest default send buffer, which bounds a message.
const PAYLOAD_BYTES: usize = 32 * 1024;
/// The kind of a message, and its sender's process id.
const HEADER_BYTES: usize = 5;

const READY: u8 = b'R';
const DIED: u8 = b'D';
const SHORTAGE: u8 = b'S';
const FINISHED: u8 = b'F';
const FAILED: u8 = b'X';
const LOG: u8 = b'L';
const MORE_LOG: u8 = b'M';

pub struct Forked {
    manager: Pid,
    link: Arc<OwnedFd>,
    control: Control,
    /// Kept until the stop, so that the lengths of their queues can be read from here.
    listeners: Vec<Listening>,
}

impl Forked {
    pub fn new(
        plan: Plan,
        mut listeners: Vec<Listening>,
        after_fork: impl FnOnce(),
    ) -> anyhow::Result<Self> {
        let (link, far_end) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let (control, notifier) = Control::new()?;
        let child = || {
            after_fork();
            let (listeners, link) = (mem::take(&mut listeners), Arc::new(far_end));
            run_manager(plan, listeners, control.clone(), notifier, link)
        };
        Ok(Self {
            manager: fork::spawn(child).context("cannot fork")?,
            link: Arc::new(link),
            control,
            listeners,
        })
    }

    pub fn start(self, log: Option<Sink>, report: Reporter) -> anyhow::Result<Self> {
        let link = Arc::clone(&self.link);
        thread::Builder::new()
            .name("relay".into())
            .spawn(move || relay(&link, log.as_ref(), &report))
            .context("cannot start a thread")?;
        send(&self.link, READY, &[]);
        Ok(self)
    }
}

impl Running for Forked {
    fn stop(&mut self) {
        self.listeners.clear();
        self.control.stop();
    }
}

impl Drop for Forked {
    /// The kernel kills the workers with their manager.
    fn drop(&mut self) {
        let _ = kill_process(self.manager, Signal::KILL);
        let _ = retry_on_intr(|| waitpid(Some(self.manager), WaitOptions::empty()));
    }
}

fn run_manager(
    plan: Plan,
    listeners: Vec<Listening>,
    control: Control,
    notifier: Notifier,
    link: Arc<OwnedFd>,
) -> u8 {
    // Wait until the supervisor has finished starting, since that can still fail.
    let _ = retry_on_intr(|| net::recv(&link, &mut [0; HEADER_BYTES], RecvFlags::empty()));
    let log_link = Arc::clone(&link);
    let send = move |index, lines: Vec<u8>| send_log(&log_link, index, &lines);
    let log = (plan.config.access_logs.as_ref()).map(|logs| Sink::through(logs, send));
    let report: Reporter = Arc::new(move |report| send_report(&link, report));
    let reporter = Arc::clone(&report);
    let run = || pool::run_processes(plan.share(log), listeners, control, notifier, reporter);
    report(Report::Ended(attempt(run)));
    0
}

fn send_report(link: &OwnedFd, report: Report) {
    let (kind, text) = match report {
        Report::Ready { drivers, .. } => (READY, drivers),
        Report::Died(reason) => (DIED, reason),
        Report::Shortage(reason) => (SHORTAGE, reason),
        Report::Reloaded => return,
        Report::Ended(Ok(())) => (FINISHED, String::new()),
        Report::Ended(Err(reason)) => (FAILED, reason),
    };
    send(link, kind, text.as_bytes());
}

/// Sends the index of the log, and then the lines.
fn send_log(link: &OwnedFd, log: usize, lines: &[u8]) {
    let whole = [&log.to_ne_bytes(), lines].concat();
    for (index, part) in whole.chunks(PAYLOAD_BYTES).enumerate() {
        send(link, if index == 0 { LOG } else { MORE_LOG }, part);
    }
}

/// Blocks only for a moment, since the relay itself never does.
fn send(link: &OwnedFd, kind: u8, payload: &[u8]) {
    let message = [&[kind][..], &std::process::id().to_ne_bytes(), payload].concat();
    // If the other end has gone, this process is about to go too.
    let _ = retry_on_intr(|| net::send(link, &message, SendFlags::NOSIGNAL));
}

/// Forwards messages until the manager reports its end, or every process has exited.
fn relay(link: &OwnedFd, log: Option<&Sink>, report: &Reporter) {
    let mut message = vec![0; HEADER_BYTES + PAYLOAD_BYTES];
    let mut unfinished_lines: HashMap<[u8; 4], Vec<u8>> = HashMap::new();
    let outcome = loop {
        let received = retry_on_intr(|| net::recv(link, &mut message[..], RecvFlags::empty()));
        let len = received.map_or(0, |(len, _)| len);
        let Some((&[kind, sender @ ..], payload)) =
            message[..len].split_first_chunk::<HEADER_BYTES>()
        else {
            break Err("the process that forks the workers has died".into());
        };
        let text = || String::from_utf8_lossy(payload).into_owned();
        match kind {
            READY => report(Report::Ready {
                drivers: text(),
                uring_refusal: None,
            }),
            DIED => report(Report::Died(text())),
            SHORTAGE => report(Report::Shortage(text())),
            FINISHED => break Ok(()),
            FAILED => break Err(text()),
            _ => {
                let earlier = unfinished_lines.remove(&sender);
                let mut lines = earlier.filter(|_| kind == MORE_LOG).unwrap_or_default();
                lines.extend_from_slice(payload);
                if !lines.ends_with(b"\n") {
                    unfinished_lines.insert(sender, lines);
                } else if let Some((log, (index, lines))) = log.zip(lines.split_first_chunk()) {
                    log.send(usize::from_ne_bytes(*index), lines.into());
                }
            }
        }
    };
    report(Report::Ended(outcome));
}
