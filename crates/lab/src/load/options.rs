//! The flags of `load`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Conclusion;
use super::inactive::IdleMode;
use super::kubernetes::Emit;
use super::plan::LoadSpec;
use crate::client::expect::StatusRange;
use crate::schedule::{Burst, Shape, Shard, Spacing, Spike};
use crate::units::{
    parse_count, parse_duration, parse_nonzero_count, parse_nonzero_duration, parse_rate,
    parse_size,
};
use crate::workload;

#[derive(clap::Args)]
#[group(id = "load")]
pub struct Args {
    /// Requests a second, kept up whatever the server does. Without it the load is a closed loop
    /// at full speed, or a recording at its own pace
    #[arg(short = 'R', long, value_parser = parse_rate, help_heading = "Schedule")]
    rate: Option<f64>,

    /// Replay a log or HAR file this many times as fast as it was recorded [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = parse_speed, conflicts_with_all = ["rate", "spike", "burst", "scenario"], help_heading = "Schedule")]
    speed: Option<f64>,

    /// Change the rate evenly, from --rate at the start to this at the end
    #[arg(long, value_name = "RATE", value_parser = parse_rate, requires = "rate", conflicts_with = "scenario", help_heading = "Schedule")]
    ramp_to: Option<f64>,

    /// Use another rate for a while, such as 5k@10s+2s
    #[arg(
        long,
        value_name = "RATE@START+LENGTH",
        conflicts_with = "scenario",
        help_heading = "Schedule"
    )]
    spike: Vec<Spike>,

    /// Add N requests, or sessions, that are all due at once
    #[arg(
        long,
        value_name = "N[@TIME]",
        conflicts_with = "scenario",
        help_heading = "Schedule"
    )]
    burst: Vec<Burst>,

    /// Ignore the pace of a recording or scenario, and run --connections clients at full speed
    #[arg(long, conflicts_with_all = ["rate", "speed", "spike", "burst"], help_heading = "Schedule")]
    closed_loop: bool,

    #[command(flatten)]
    pub options: Options,

    #[command(flatten)]
    pub(super) probes: crate::probe::Flags,

    #[command(flatten)]
    pub conclusion: Conclusion,

    #[command(flatten)]
    pub emit: Emit,

    /// wrk's flag. Percentiles are always printed
    #[arg(short = 'L', long, hide = true)]
    latency: bool,
}

impl Args {
    pub(super) fn spec(&self) -> LoadSpec {
        if self.closed_loop {
            return LoadSpec::Closed;
        }
        if self.rate.is_none() && self.spike.is_empty() && self.burst.is_empty() {
            return self.speed.map_or(LoadSpec::Unstated, LoadSpec::Speed);
        }
        LoadSpec::Rate(Shape {
            rate: self.rate.unwrap_or_default(),
            ramp_to: self.ramp_to,
            spikes: self.spike.clone(),
            bursts: self.burst.clone(),
        })
    }
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.trim_end_matches('x').parse().ok();
    let speed = speed.filter(|speed| (1e-3..=1e6).contains(speed));
    speed.ok_or("give a factor from 0.001 to 1000000, such as 2 or 0.5")
}

fn parse_start(text: &str) -> Result<f64, &'static str> {
    let date = humantime::parse_rfc3339(text).ok();
    let since_epoch = date.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    (since_epoch.map(|since| since.as_secs_f64()))
        .or(text.parse().ok())
        .ok_or("give a Unix time in seconds, or a time such as 2030-01-31T12:00:00Z")
}

/// Everything about a run but its rate and its outputs.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "load-options")]
pub struct Options {
    /// What to ask for. Several URLs of one server take turns
    #[arg(value_name = "URL", required = true, help_heading = None::<&str>)]
    pub urls: Vec<String>,

    /// How long to measure, after the warm-up
    #[arg(short, long, default_value = "10s", value_name = "TIME", value_parser = parse_nonzero_duration, help_heading = "Schedule")]
    pub duration: Duration,

    /// How long to run before measuring
    #[arg(long, default_value = "0s", value_name = "TIME", value_parser = parse_duration, help_heading = "Schedule")]
    pub warmup: Duration,

    /// How long a client waits for a whole reply, from when the request was due
    #[arg(short = 'T', long, default_value = "2s", value_name = "TIME", value_parser = parse_nonzero_duration, help_heading = "Schedule")]
    pub timeout: Duration,

    /// How long a client waits for the TCP handshake, within --timeout. Under 1s, no dropped SYN is sent again
    #[arg(long, value_name = "TIME", value_parser = parse_nonzero_duration, help_heading = "Schedule")]
    pub connect_timeout: Option<Duration>,

    /// How requests are spaced at a given rate [default: even]
    #[arg(long, value_enum, help_heading = "Schedule")]
    pub arrivals: Option<Spacing>,

    /// The least time between two releases of requests. A wake-up costs as much as a request, so
    /// above 5,000 a second they go out in small batches. The wait counts in their latency
    #[arg(long, hide = true, default_value = "200us", value_parser = parse_duration)]
    pub batch_gap: Duration,

    /// Decides Poisson arrivals, random placeholders and a model's files and requests
    #[arg(long, default_value_t = 1, help_heading = "Schedule")]
    pub seed: u64,

    /// The step of the result's time series [default: 1s, or more in runs of over an hour]
    #[arg(long, value_name = "TIME", value_parser = parse_nonzero_duration, help_heading = "Schedule")]
    pub interval: Option<Duration>,

    /// Offer only part I (from 0) of N of the load that the other flags describe [default: what
    /// Kubernetes, Slurm or Open MPI says, or else 0/1]
    #[arg(long, value_name = "I/N", help_heading = "Schedule")]
    pub shard: Option<Shard>,

    /// Begin at this Unix time in seconds, or at a time such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_start, help_heading = "Schedule")]
    pub start_at: Option<f64>,

    /// The most connections at once [default: as many as the rate needs, or 10 in a closed loop]
    #[arg(short, long, value_name = "N", value_parser = parse_nonzero_count, help_heading = "Connections")]
    pub connections: Option<u32>,

    /// Open a connection for each session of N requests, in place of a pool
    #[arg(long, value_name = "N", value_parser = parse_nonzero_count, help_heading = "Connections")]
    pub requests_per_conn: Option<u32>,

    /// The most requests in flight on one connection: pipelined, or as HTTP/2 streams [default: 1,
    /// or 100 for HTTP/2 at a rate or in a scenario]
    #[arg(long, value_name = "N", value_parser = parse_nonzero_count, help_heading = "Connections")]
    pub pipeline: Option<u32>,

    /// Threads to share the load
    #[arg(short, long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024), help_heading = "Connections")]
    pub threads: u32,

    /// Close with a reset, which leaves no TIME_WAIT behind
    #[arg(long, conflicts_with = "unix_socket", help_heading = "Connections")]
    pub close_with_reset: bool,

    /// Connect here, and keep the URL's Host and SNI
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Connections")]
    pub connect_to: Option<String>,

    /// Connect to a Unix socket, and keep the URL's Host and SNI
    #[arg(
        long,
        value_name = "PATH",
        conflicts_with = "connect_to",
        help_heading = "Connections"
    )]
    pub unix_socket: Option<PathBuf>,

    /// Connect from these local addresses in turn [default: the system's choice, and many
    /// addresses on loopback]
    #[arg(
        long,
        value_name = "ADDRESS",
        value_delimiter = ',',
        conflicts_with = "unix_socket",
        help_heading = "Connections"
    )]
    pub source: Vec<IpAddr>,

    /// How to wait for events
    #[arg(long, value_enum, default_value_t, help_heading = "Connections")]
    pub driver: Driver,

    /// Speak HTTP/2: by ALPN for https, and with prior knowledge for http
    #[arg(long, help_heading = "Protocol")]
    pub http2: bool,

    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = "Protocol")]
    pub ca: Option<PathBuf>,

    /// Accept any certificate
    #[arg(short = 'k', long, conflicts_with = "ca", help_heading = "Protocol")]
    pub insecure: bool,

    /// Resume TLS sessions, in place of a full handshake for each connection
    #[arg(long, help_heading = "Protocol")]
    pub tls_resume: bool,

    #[command(flatten)]
    pub request: workload::Options,

    /// Run the groups of visitors in this TOML file. Their paths go under the URL
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workload", "method", "body", "body_file", "data_file", "expect_body", "requests_per_conn"], help_heading = "Workload")]
    pub scenario: Option<PathBuf>,

    /// Take the text of --scenario from this file, in which a study has filled its parameters
    #[arg(long, hide = true, requires = "scenario", value_parser = |path: &str| std::fs::read_to_string(path))]
    pub scenario_text: Option<String>,

    /// The statuses of a good reply
    #[arg(
        long,
        default_value = "2xx,304",
        value_name = "LIST",
        value_delimiter = ',',
        help_heading = "Replies"
    )]
    pub expect_status: Vec<StatusRange>,

    /// Text that the body of a good reply contains
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Replies")]
    pub expect_body: Option<String>,

    /// Hold N inactive connections beside the load, and reopen those that the server closes
    #[arg(long, default_value = "0", value_name = "N", value_parser = parse_count, help_heading = "Inactive clients")]
    pub idle: u32,

    /// Where those connections stop
    #[arg(
        long,
        value_enum,
        default_value_t,
        value_name = "MODE",
        requires = "idle",
        help_heading = "Inactive clients"
    )]
    pub idle_mode: IdleMode,

    /// Keep N clients beside the load that read their replies slowly
    #[arg(long, default_value = "0", value_name = "N", value_parser = parse_count, help_heading = "Inactive clients")]
    pub slow_readers: u32,

    /// How much each of them reads in a second
    #[arg(long, default_value = "1B", value_name = "SIZE", value_parser = parse_size, requires = "slow_readers", help_heading = "Inactive clients")]
    pub slow_read_rate: u64,

    /// What they ask for [default: the load's URLs]
    #[arg(
        long,
        value_name = "PATH",
        requires = "slow_readers",
        help_heading = "Inactive clients"
    )]
    pub slow_path: Option<String>,
}

impl Options {
    /// Sets up the link and the probe that `flags` ask for, for a load with these options.
    pub fn set_up(&self, flags: &crate::probe::Flags) -> anyhow::Result<crate::probe::Probes> {
        let target = self.connect_to.as_ref().or(self.urls.first());
        flags.set_up(target.map(String::as_str), self.seed)
    }

    pub fn shard(&self) -> Shard {
        self.shard.unwrap_or(Shard::WHOLE)
    }

    /// The files that a run reads.
    pub fn inputs(&self) -> Vec<&Path> {
        let request = &self.request;
        let recording = match &request.workload {
            Some(workload::Named::File(path)) => Some(path),
            _ => None,
        };
        let others = [
            &request.data_file,
            &request.body_file,
            &self.ca,
            &self.scenario,
        ];
        let paths = others.into_iter().flatten().chain(recording);
        paths.map(PathBuf::as_path).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Driver {
    /// io_uring where it is allowed, and otherwise epoll
    #[default]
    Auto,
    Uring,
    Epoll,
}
