//! `link`: runs a command behind an emulated network.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::exit;
use crate::link::{Link, Metering, Spec, command};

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
    let status = command::run(&link, &args.command)?;
    let counters = link.counters();
    if args.stats {
        eprintln!("Link: {counters}");
    }
    if let Some(shortfall) = counters.shortfall() {
        eprintln!("{shortfall}");
    }
    Ok(status)
}
