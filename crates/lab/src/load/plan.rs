//! The flags, checked against each other and turned into what the generator's threads need.

use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use highwater_transport::tls::{self, Protocol, Trust};
use socket2::SockAddr;

use super::Options;
use super::groups::{self, Visitors};
use crate::client::Target;
use crate::client::expect::Expectation;
use crate::exit;
use crate::scenario::Addresses;
use crate::schedule::{Schedule, Shape, Shard, Spacing};
use crate::units::format_duration;
use crate::workload::{Origin, Source, Surge, Url, Workload};

/// wrk's default.
pub const CLOSED_LOOP_CONNECTIONS: u32 = 10;
/// The intervals of a long run are widened to stay within this many, so its memory does not grow.
const DEFAULT_INTERVALS: u32 = 3600;
const MAX_INTERVALS: u32 = 100_000;
/// Far past what a process can send, and low enough to count what it could not.
const MAX_RATE: f64 = 1e8;
/// The bound on connections, sessions and pipelines, each of which takes memory up front.
const MAX_COUNT: u32 = 1_000_000;

/// The streams that RFC 9113, section 6.5.2, recommends a server to allow at least.
const DEFAULT_HTTP2_STREAMS: u32 = 100;

/// The plan for one group of a scenario, or for the whole of any other load.
pub struct Plan {
    pub options: Options,
    pub workload: Workload,
    /// What slow readers ask for, if it is not `workload`.
    pub slow_workload: Option<Workload>,
    pub expectation: Expectation,
    pub target: Target,
    /// For idle connections and slow readers, which always speak HTTP/1.1.
    pub inactive_target: Target,
    pub pacing: Pacing,
    /// Over all shards. `None` for as many as it takes.
    pub connections: Option<u32>,
    /// The most requests in flight on one connection.
    pub pipeline: u32,
    pub visitors: Option<Visitors>,
    pub interval: Duration,
    pub start_at: Option<SystemTime>,
}

/// The pace that was asked for.
pub enum LoadSpec {
    /// A recording's own pace if it has one, and otherwise a closed loop.
    Unstated,
    Closed,
    Rate(Shape),
    Speed(f64),
    /// A scenario's closed loop. The shape's rates are numbers of users.
    Users(Shape),
}

/// What decides when requests are due.
pub enum Pacing {
    /// The replies.
    Closed,
    Rate(Shape, Box<Schedule>),
    Recorded {
        speed: f64,
    },
    /// Each of a scenario's users begins a visit when its last one has ended.
    Users(Shape),
}

impl Plan {
    /// One plan, or with a scenario one for each group.
    pub fn all(options: &Options, spec: LoadSpec) -> Result<Vec<Arc<Self>>> {
        let url: Url = options.urls[0].parse().map_err(exit::usage)?;
        let address = address(options, &url.origin)?;
        Self::all_for(options, spec, &address).map_err(exit::usage)
    }

    /// Checks the flags for a run on other machines, without looking up its server.
    pub fn dry_run(options: &Options, spec: LoadSpec) -> Result<Vec<Arc<Self>>> {
        let nowhere = std::net::SocketAddr::from(([0; 4], 0)).into();
        Self::all_for(options, spec, &nowhere)
    }

    fn all_for(options: &Options, spec: LoadSpec, address: &SockAddr) -> Result<Vec<Arc<Self>>> {
        let plans = match &options.scenario {
            Some(path) => groups::plans(path, options, spec, address)?,
            None => vec![Self::new(options, spec, None, address.clone())?],
        };
        Ok(plans.into_iter().map(Arc::new).collect())
    }

    /// The part of the load that a thread offers.
    pub fn shard_of(&self, thread: u32) -> Shard {
        self.options.shard().split(thread, self.options.threads)
    }

    /// The arrivals, if they are known beforehand. SURGE's follow the rate only on average.
    pub fn exact_schedule(&self) -> Option<&Schedule> {
        match (&self.pacing, self.workload.source()) {
            (_, Source::Surge(_)) => None,
            (Pacing::Rate(_, schedule), _) => Some(schedule),
            _ => None,
        }
    }

    /// How many requests an arrival brings.
    pub fn requests_each(&self) -> u32 {
        self.options.requests_per_conn.unwrap_or(1)
    }

    /// This process's mean requests a second.
    pub fn target_rate(&self) -> Option<f64> {
        let Pacing::Rate(_, schedule) = &self.pacing else {
            return None;
        };
        let requests_each = match &self.visitors {
            Some(visitors) => visitors.group.requests_per_visit(),
            None => self.requests_each().into(),
        };
        let requests = schedule.expected() * requests_each;
        Some(requests / self.options.duration.as_secs_f64() / f64::from(self.options.shard().count))
    }

    pub(super) fn new(
        options: &Options,
        spec: LoadSpec,
        visitors: Option<Visitors>,
        address: SockAddr,
    ) -> Result<Self> {
        let workload = Workload::new(&options.urls, &options.request, options.seed)?;
        let pacing = pacing(options, spec, &workload)?;
        let connections = options
            .connections
            .or(matches!(pacing, Pacing::Closed).then_some(CLOSED_LOOP_CONNECTIONS));
        check_counts(options, connections)?;
        let group_sources = (visitors.iter()).flat_map(|visitors| &visitors.group.source);
        let sources = group_sources.flat_map(Addresses::bounds);
        check_sources(sources.chain(options.source.iter().copied()), &address)?;
        let multiplexes = options.http2
            && options.requests_per_conn.is_none()
            && !matches!(pacing, Pacing::Closed);
        let default_pipeline = if multiplexes {
            DEFAULT_HTTP2_STREAMS
        } else {
            1
        };
        check_workload(options, &pacing, &workload)?;
        let origin = workload.origin();
        let tls_flags = options.ca.is_some() || options.insecure || options.tls_resume;
        ensure!(
            origin.tls || !tls_flags,
            "--ca, --insecure and --tls-resume need an https URL"
        );
        ensure!(
            options.expect_body.is_none() || workload.method() != http::Method::HEAD,
            "a reply to HEAD has no body for --expect-body"
        );
        ensure!(
            matches!(pacing, Pacing::Rate(..)) || options.arrivals != Some(Spacing::Poisson),
            "--arrivals needs a --rate"
        );
        if options.http2 {
            workload.check_http2()?;
        }

        let protocol = if options.http2 {
            Protocol::Http2
        } else {
            Protocol::Http1
        };
        let target = Target {
            tls: tls_client(options, origin, protocol)?,
            sources: options.source.clone(),
            close_with_reset: options.close_with_reset,
            no_delay: origin.tls || options.http2 || options.requests_per_conn != Some(1),
            ..Target::new(address)
        };
        let mut inactive_target = Target {
            close_with_reset: true,
            ..target.clone()
        };
        if options.http2 {
            inactive_target.tls = tls_client(options, origin, Protocol::Http1)?;
        }
        Ok(Self {
            options: options.clone(),
            slow_workload: slow_workload(options, origin)?,
            expectation: Expectation::new(&options.expect_status, options.expect_body.as_deref()),
            pacing,
            interval: interval(options)?,
            start_at: start_at(options)?,
            workload,
            target,
            inactive_target,
            connections,
            pipeline: options.pipeline.unwrap_or(default_pipeline),
            visitors,
        })
    }
}

fn address(options: &Options, origin: &Origin) -> Result<SockAddr> {
    if let Some(path) = &options.unix_socket {
        let address =
            SockAddr::unix(path).with_context(|| format!("cannot use {}", path.display()));
        return address.map_err(exit::usage);
    }
    let (host, port) = match &options.connect_to {
        Some(text) => Origin::host_and_port(text, origin.port)
            .context("--connect-to takes HOST or HOST:PORT")
            .map_err(exit::usage)?,
        None => (origin.host.clone(), origin.port),
    };
    Target::resolve(&host, port)
}

fn check_counts(options: &Options, connections: Option<u32>) -> Result<()> {
    for (flag, count) in [
        ("--connections", connections.unwrap_or(1)),
        (
            "--requests-per-conn",
            options.requests_per_conn.unwrap_or(1),
        ),
        ("--pipeline", options.pipeline.unwrap_or(1)),
        ("--idle", options.idle),
        ("--slow-readers", options.slow_readers),
    ] {
        ensure!(count <= MAX_COUNT, "{flag} can be at most {MAX_COUNT}");
    }
    let threads = options.threads * options.shard().count;
    ensure!(
        connections.is_none_or(|connections| connections >= threads),
        "each thread of each shard needs a connection: give --connections {threads} or more"
    );
    Ok(())
}

fn pacing(options: &Options, spec: LoadSpec, workload: &Workload) -> Result<Pacing> {
    let has_times = matches!(workload.source(), Source::Recorded(file) if file.has_times());
    Ok(match spec {
        LoadSpec::Unstated if has_times => Pacing::Recorded { speed: 1.0 },
        LoadSpec::Unstated | LoadSpec::Closed => Pacing::Closed,
        LoadSpec::Speed(speed) if has_times => Pacing::Recorded { speed },
        LoadSpec::Speed(_) => bail!("--speed needs a --workload with times: a log or a HAR file"),
        LoadSpec::Users(shape) => {
            check_spikes_start_in_window(options, &shape)?;
            ensure!(
                shape.peak() <= MAX_COUNT.into(),
                "there can be at most {MAX_COUNT} users"
            );
            Pacing::Users(shape)
        }
        LoadSpec::Rate(shape) => {
            let schedule = schedule(options, &shape)?;
            Pacing::Rate(shape, schedule.into())
        }
    })
}

fn check_workload(options: &Options, pacing: &Pacing, workload: &Workload) -> Result<()> {
    ensure!(
        options.requests_per_conn != Some(1) || options.pipeline.unwrap_or(1) == 1,
        "--pipeline does not apply to connections of one request each"
    );
    match workload.source() {
        Source::Surge(_) => {
            ensure!(
                options.arrivals != Some(Spacing::Even),
                "surge's sessions always arrive at random: leave out --arrivals"
            );
            ensure!(
                options.requests_per_conn.is_none(),
                "surge has sessions of its own: leave out --requests-per-conn"
            );
            ensure!(
                !matches!(pacing, Pacing::Rate(shape, _) if shape.peak() > Surge::MAX_RATE),
                "surge's rate can be at most 1M"
            );
        }
        Source::Recorded(_) => ensure!(
            options.requests_per_conn.unwrap_or(1) == 1,
            "a recording goes on a pool of connections, or with --requests-per-conn 1 on one each"
        ),
        Source::Urls | Source::Specweb(_) => {}
    }
    Ok(())
}

fn check_sources(sources: impl Iterator<Item = IpAddr>, address: &SockAddr) -> Result<()> {
    for source in sources {
        let same_family = source.is_ipv4() == address.is_ipv4();
        ensure!(
            same_family,
            "--source {source} and the server are not both IPv4 or both IPv6"
        );
        UdpSocket::bind((source, 0)).with_context(|| format!("cannot use --source {source}"))?;
    }
    Ok(())
}

fn tls_client(
    options: &Options,
    origin: &Origin,
    protocol: Protocol,
) -> Result<Option<tls::Client>> {
    let read = |path| crate::text::read_bytes(std::fs::File::open(path)?);
    let ca = options
        .ca
        .as_ref()
        .filter(|_| origin.tls)
        .map(read)
        .transpose();
    let ca = ca.context("cannot read --ca")?;
    let ca = ca.as_deref().map(String::from_utf8_lossy);
    let trust = match &ca {
        _ if !origin.tls => return Ok(None),
        Some(pem) => Trust::Pem(pem),
        None if options.insecure => Trust::Anyone,
        None => Trust::System,
    };
    let resume = options.tls_resume;
    let client = tls::ClientOptions {
        server_name: &origin.host,
        trust,
        protocol,
        resume,
    };
    Ok(Some(tls::Client::new(client).context("cannot set up TLS")?))
}

fn slow_workload(options: &Options, origin: &Origin) -> Result<Option<Workload>> {
    let Some(path) = &options.slow_path else {
        return Ok(None);
    };
    ensure!(path.starts_with('/'), "--slow-path must start with a slash");
    let fixed = options
        .request
        .headers
        .iter()
        .filter(|header| !header.contains("{{csv:"));
    let request = crate::workload::Options {
        headers: fixed.cloned().collect(),
        ..Default::default()
    };
    Workload::new(&[format!("{origin}{path}")], &request, options.seed).map(Some)
}

fn check_spikes_start_in_window(options: &Options, shape: &Shape) -> Result<()> {
    let spikes = shape.spikes.iter();
    let starts = spikes
        .map(|spike| spike.start)
        .chain(shape.bursts.iter().map(|burst| burst.at));
    if let Some(last) = starts.max() {
        let [at, end] = [last, options.duration].map(format_duration);
        ensure!(
            last < options.duration,
            "a spike or burst at {at} is outside a --duration of {end}"
        );
    }
    Ok(())
}

fn schedule(options: &Options, shape: &Shape) -> Result<Schedule> {
    ensure!(shape.peak() <= MAX_RATE, "a rate can be at most 100M");
    check_spikes_start_in_window(options, shape)?;
    let Options {
        warmup,
        duration,
        arrivals,
        seed,
        ..
    } = *options;
    let requests_each = options.requests_per_conn.unwrap_or(1);
    Ok(Schedule::new(
        shape,
        requests_each,
        warmup,
        duration,
        arrivals.unwrap_or_default(),
        seed,
    ))
}

fn interval(options: &Options) -> Result<Duration> {
    let Some(interval) = options.interval else {
        let seconds = options
            .duration
            .as_secs()
            .div_ceil(DEFAULT_INTERVALS.into());
        return Ok(Duration::from_secs(seconds.max(1)));
    };
    let least = (options.duration / MAX_INTERVALS).max(Duration::from_millis(1));
    ensure!(
        interval >= least,
        "--interval must be at least {} in this run",
        format_duration(least)
    );
    Ok(interval)
}

fn start_at(options: &Options) -> Result<Option<SystemTime>> {
    let Some(seconds) = options.start_at else {
        return Ok(None);
    };
    let now = SystemTime::now();
    let at = Duration::try_from_secs_f64(seconds).ok();
    let at = at.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
    let at = at.filter(|at| *at < now + Duration::from_secs(366 * 24 * 3600));
    let at = at.context("--start-at takes a Unix time in seconds, such as $(($(date +%s) + 5))")?;
    ensure!(
        at + options.warmup + options.duration > now,
        "a run from --start-at {seconds} is already over"
    );
    Ok(Some(at))
}
