//! The link and the probe as `load` and `sweep` use them: set up once, and read around each run.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::{Probe, SAMPLE_PERIOD, Stacks, Traffic, window_of};
use crate::exit;
use crate::link::{Link, Metering, Spec};
use crate::results::{RunResult, Usage};

#[derive(clap::Args)]
#[command(next_help_heading = "Link and probe")]
#[group(id = "probes")]
pub struct Flags {
    /// Run behind an emulated network: modem, dsl, 3g, 4g, satellite, settings such as
    /// 'rtt=80ms loss=1%', or a mix such as '70% 4g, 30% modem'
    #[arg(long, value_name = "LINK", conflicts_with = "unix_socket")]
    link: Option<Spec>,
    /// Deliver packets to the server in batches, this far apart
    #[arg(long, value_name = "TIME", requires = "link")]
    coalesce: Option<String>,
    /// Whether checksums are left to the device [default: on]
    #[arg(long, value_parser = ["on", "off"], requires = "link")]
    offload: Option<String>,
    /// Measure what this process and its descendants spend on each request
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    probe: Option<i32>,
}

pub struct Probes {
    link: Option<Link>,
    server: Option<Pid>,
}

impl Flags {
    pub fn are_given(&self) -> bool {
        self.link.is_some() || self.probe.is_some()
    }

    /// Puts the calling thread behind the link, if there is one. It must be the only thread.
    /// `target` is the address or URL that the load will connect to.
    pub fn set_up(&self, target: Option<&str>, seed: u64) -> Result<Probes> {
        let server = self.probe.and_then(Pid::from_raw);
        if let Some(pid) = server.filter(|&pid| !is_process(pid)) {
            return Err(exit::usage(format_args!(
                "--probe: there is no process {pid}"
            )));
        }
        let Some(spec) = self.link.clone() else {
            return Ok(Probes { link: None, server });
        };
        let spec = spec.with_each(&[("coalesce", &self.coalesce), ("offload", &self.offload)]);
        let spec = spec.map_err(exit::usage)?;
        if target.is_some_and(|target| target.contains("[::1]")) {
            return Err(exit::usage(
                "no packet for ::1 can cross a link: add --connect-to '[fd77::1]', which stands for it",
            ));
        }
        let metering = server.map_or(Metering::Off, |_| Metering::On);
        let link = Some(Link::to_this_machine(&spec, seed, metering)?);
        Ok(Probes { link, server })
    }
}

/// Reading the CPU clock is not enough: a huge PID wraps around to the clock ID of a small one.
fn is_process(pid: Pid) -> bool {
    test_kill_process(pid) != Err(Errno::SRCH) && highwater_io::process::cpu_time(pid).is_ok()
}

/// Every online core, since the server's CPU affinity need not be the lab's.
fn online_cores() -> Vec<usize> {
    let table = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    let core = |row: &str| row.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    table.lines().filter_map(core).collect()
}

impl Probes {
    pub fn has_probe(&self) -> bool {
        self.server.is_some()
    }

    /// Makes a run, and adds to its result the server's usage and the link's counters.
    pub fn observe(&self, run: impl FnOnce() -> Result<RunResult>) -> Result<RunResult> {
        if self.link.is_none() && self.server.is_none() {
            return run();
        }
        let mut probe = self.server.map(Probe::new);
        let mut traffic = self.link.clone().map(Traffic::of);
        let mut stacks = self.server.and_then(|_| Stacks::on(online_cores()));
        let mut sample = || {
            if let Some(probe) = &mut probe {
                probe.sample();
                stacks
                    .iter_mut()
                    .for_each(|it| it.sample(&[probe.members()]));
            }
            traffic.iter_mut().for_each(Traffic::sample);
        };
        sample();
        let mut result = thread::scope(|scope| {
            let (_running, ended) = channel::<()>();
            let watch = move || {
                while ended.recv_timeout(SAMPLE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    sample();
                }
                sample();
            };
            (thread::Builder::new().spawn_scoped(scope, watch)).context("cannot start a thread")?;
            run()
        })?;
        let (from, to) = window_of(&result);
        result.server = probe.map(|probe| Usage {
            samples: stacks.map(|stacks| stacks.between(0, (from, to))),
            ..probe.usage(from, to)
        });
        if let Some(traffic) = traffic {
            traffic.record_in(&mut result);
        }
        Ok(result)
    }
}
