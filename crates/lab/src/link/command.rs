//! `highwater-lab link`: runs a command behind a link.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Link, Metering, Spec};
use crate::exit;

/// After the command, the link stays until it has been empty for `QUIET`, or for `LINGER`.
const QUIET: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// modem, dsl, 3g, 4g, satellite, or a mix such as '70% 4g, 30% modem loss=1%'
    #[arg(short, long, value_name = "LINK")]
    profile: Option<Spec>,
    /// The round-trip time
    #[arg(long, value_name = "TIME")]
    rtt: Option<String>,
    /// Each connection's rate in each direction, such as 56kbit
    #[arg(long, value_name = "RATE")]
    bandwidth: Option<String>,
    /// Each connection's rate to the client
    #[arg(long, value_name = "RATE")]
    down: Option<String>,
    /// Each connection's rate from the client
    #[arg(long, value_name = "RATE")]
    up: Option<String>,
    /// What may wait for that rate before packets are dropped
    #[arg(long, value_name = "SIZE")]
    queue: Option<String>,
    /// The largest packet, in bytes
    #[arg(long, value_name = "N")]
    mtu: Option<String>,
    /// The most by which a round trip differs from --rtt
    #[arg(long, value_name = "TIME")]
    jitter: Option<String>,
    /// The share of packets lost in each direction, such as 1%
    #[arg(long, value_name = "SHARE")]
    loss: Option<String>,
    /// Lose packets in runs of this mean length
    #[arg(long, value_name = "N")]
    loss_burst: Option<String>,
    /// The share of packets held back, so that others overtake them
    #[arg(long, value_name = "SHARE")]
    reorder: Option<String>,
    /// A bottleneck that all connections share, such as 100Mbit
    #[arg(long, value_name = "RATE")]
    shared: Option<String>,
    /// Decides each connection's profile, losses and jitter
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Count the packets on standard error at the end
    #[arg(long)]
    stats: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    fn spec(&self) -> Result<Spec, String> {
        let settings = [
            ("rtt", &self.rtt),
            ("bandwidth", &self.bandwidth),
            ("down", &self.down),
            ("up", &self.up),
            ("queue", &self.queue),
            ("mtu", &self.mtu),
            ("jitter", &self.jitter),
            ("loss-burst", &self.loss_burst),
            ("loss", &self.loss),
            ("reorder", &self.reorder),
            ("shared", &self.shared),
        ];
        let spec = self
            .profile
            .clone()
            .unwrap_or_default()
            .with_each(&settings)?;
        match spec == Spec::default() {
            true => Err("say what the link is like, as with --profile 3g or --rtt 80ms".into()),
            false => Ok(spec),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let spec = args.spec().map_err(exit::usage)?;
    let link = Link::to_this_machine(&spec, args.seed, Metering::Off)?;
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut command = Command::new(&args.command[0]);
    highwater_io::process::signal_when_orphaned(command.args(&args.command[1..]), Signal::TERM);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            eprintln!("highwater-lab: cannot run {:?}: {error}", args.command[0]);
            // As a shell would, since 1 and 2 could be the command's own.
            return Ok(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }
            .into());
        }
    };
    // The gateway needs two for a connection. The command keeps the limit that it would have had.
    let _ = highwater_io::process::raise_descriptor_limit();
    let status = wait(&mut child, &mut signals)?;
    if status.signal().is_none() {
        drain(&link, &mut signals);
    }
    let counters = link.counters();
    if args.stats {
        eprintln!("Link: {counters}");
    }
    if let Some(shortfall) = counters.shortfall() {
        eprintln!("{shortfall}");
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// Passes signals on, except those that a terminal has sent to the command too.
fn wait(child: &mut Child, signals: &mut Signals) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for number in signals.wait().filter(|&number| number != SIGCHLD) {
            let typed = [SIGINT, SIGQUIT].contains(&number) && io::stdin().is_terminal();
            if let Some(signal) = Signal::from_named_raw(number).filter(|_| !typed) {
                kill_process(Pid::from_child(child), signal)?;
            }
        }
    }
}

/// Lets what the command sent last arrive.
fn drain(link: &Link, signals: &mut Signals) {
    let start = Instant::now();
    while start.elapsed() < LINGER && signals.pending().all(|number| number == SIGCHLD) {
        let (was_busy, before) = (link.has_packets_in_flight(), link.counters());
        sleep(QUIET);
        if !was_busy && link.counters().packets() == before.packets() {
            return;
        }
    }
}
