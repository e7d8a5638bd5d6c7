//! What holds for a whole server. Each is a flag, and a top-level key of the configuration file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use highwater_http::Limits;

use super::Request;
use super::admin::AdminArgs;
use super::dispatch::{self, DispatchArgs};
use super::operating::{ProcessArgs, TrustArgs};
use super::tls::TlsArgs;
use super::values::{self, Switch};
use crate::config::{
    AccessLog, Address, Config, Dispatch, Files, Listen, LogFormat, Model, Sites, Timeouts,
};

const DEFAULT_CACHE_BYTES: u64 = 256 << 20;
const DEFAULT_DISK_HELPERS: u16 = 16;
const DEFAULT_PORT: &str = "8080";

#[derive(clap::Args)]
pub struct Settings {
    /// Append a line for each request to this file; - is standard output
    #[arg(long, value_name = "PATH")]
    access_log: Option<PathBuf>,
    /// The form of those lines
    #[arg(
        long,
        value_enum,
        value_name = "FORMAT",
        default_value = "combined",
        requires = "access_log"
    )]
    access_log_format: LogFormat,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    process: ProcessArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    admin: AdminArgs,
    #[command(flatten)]
    dispatch: DispatchArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "File cache")]
struct CacheArgs {
    /// Keep small files in memory, large ones open, and text compressed [default: on]
    #[arg(long, value_enum)]
    cache: Option<Switch>,
    /// Memory for the cache, all workers together [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    cache_size: Option<u64>,
    /// Threads that read files which are not in memory; 0 reads them on the workers
    /// [default: 16, and 0 with a --model other than event]
    #[arg(long, value_name = "N")]
    disk_helpers: Option<u16>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Time to send a whole request head; then 408
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::duration)]
    head_timeout: Duration,
    /// Time that a connection may stay idle between requests
    #[arg(long, value_name = "TIME", default_value = "75s", value_parser = values::duration)]
    idle_timeout: Duration,
    /// Time that a client may stall in sending a body or reading a response
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
    stall_timeout: Duration,
    /// Time that a WebSocket or a streamed response may stay quiet
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = values::duration)]
    quiet_timeout: Duration,
    /// Time that responses in flight get to finish after SIGTERM or Ctrl-C
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = values::duration)]
    shutdown_timeout: Duration,
    /// The largest request head; then 431
    #[arg(long, value_name = "SIZE", default_value = "64KiB", value_parser = values::buffer_size)]
    max_head_size: usize,
    /// The most fields in a request head; then 431
    #[arg(long, value_name = "N", default_value = "200", value_parser = clap::value_parser!(u16).range(1..))]
    max_fields: u16,
    /// The longest request target; then 414
    #[arg(long, value_name = "SIZE", default_value = "16KiB", value_parser = values::buffer_size)]
    max_target_size: usize,
    /// The largest request body; then 413
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
    max_body_size: u64,
    /// The most ranges in one request; then the whole file
    #[arg(long, value_name = "N", default_value = "16")]
    max_ranges: u16,
}

impl Settings {
    /// As [`Self::into_config`], unless `--print-config` is given.
    pub fn into_request(self, listen: Vec<Listen>, sites: Sites) -> anyhow::Result<Request> {
        let prints_config = self.dispatch.prints_config();
        let config = self.into_config(listen, sites)?;
        Ok(if prints_config {
            Request::Print(dispatch::describe(
                &config.dispatch,
                config.files.cache_bytes > 0,
            ))
        } else {
            Request::Serve(Box::new(config))
        })
    }

    pub fn into_config(self, listen: Vec<Listen>, mut sites: Sites) -> anyhow::Result<Config> {
        let Self { cache, limits, .. } = self;
        let caches = cache
            .cache
            .map_or(self.dispatch.caches_by_default(), |given| {
                given == Switch::On
            });
        ensure!(
            caches || cache.cache_size.is_none(),
            "--cache-size has no meaning with --cache off"
        );
        ensure!(
            (cache.cache.is_none() && cache.cache_size.is_none()) || sites.roots().next().is_some(),
            "--{} is for files, and none are served (to cache an application's responses, \
             give its route `cache = true` in a configuration file)",
            if cache.cache.is_some() {
                "cache"
            } else {
                "cache-size"
            }
        );
        let dispatch = self.dispatch.into_config()?;
        let process = self.process.into_config(&listen)?;
        let mut listen = addresses(listen, &dispatch)?;
        let inputs = self.tls.inputs();
        let acme = self.tls.apply(&mut listen, &mut sites, dispatch.model)?;
        let sites = Arc::new(sites);
        let trust = self.trust.into_config(&mut listen)?;
        let admin = self.admin.into_config()?;
        if dispatch.model == Model::Inetd {
            let mut guards = sites.routes().filter_map(|route| route.guards.as_ref());
            ensure!(
                guards.all(|guards| guards.rate_limit.is_none()),
                "`rate-limit` has no meaning with --model inetd: the process lasts for one connection"
            );
            ensure!(
                admin.address.is_none(),
                "--admin has no meaning with --model inetd: the process lasts for one connection"
            );
            ensure!(
                !admin.print_stats,
                "--stats has no meaning with --model inetd: standard output is the connection"
            );
        }
        // In the other models a worker that waits for the disk holds up nobody else.
        let disk_helpers = match dispatch.model {
            Model::Event => DEFAULT_DISK_HELPERS,
            _ => 0,
        };
        let files = Files {
            max_ranges: limits.max_ranges.into(),
            cache_bytes: if caches {
                cache.cache_size.unwrap_or(DEFAULT_CACHE_BYTES)
            } else {
                0
            },
            disk_helpers: cache.disk_helpers.unwrap_or(disk_helpers).into(),
        };
        Ok(Config {
            file: None,
            inputs,
            tls: crate::tls::server(&sites),
            sites,
            listen,
            acme,
            dispatch,
            response_cache_bytes: DEFAULT_CACHE_BYTES,
            limits: Limits {
                head_bytes: limits.max_head_size,
                fields: limits.max_fields.into(),
                target_bytes: limits.max_target_size,
                body_bytes: limits.max_body_size,
            },
            timeouts: Timeouts {
                head: limits.head_timeout,
                idle: limits.idle_timeout,
                stall: limits.stall_timeout,
                quiet: limits.quiet_timeout,
                shutdown: limits.shutdown_timeout,
            },
            files,
            process,
            trust,
            admin,
            access_log: self.access_log.map(|path| AccessLog {
                path: (path != Path::new("-")).then_some(path),
                format: self.access_log_format,
            }),
        })
    }
}

fn addresses(mut listens: Vec<Listen>, dispatch: &Dispatch) -> anyhow::Result<Vec<Listen>> {
    if dispatch.model == Model::Inetd {
        ensure!(
            listens.is_empty(),
            "--listen has no meaning with --model inetd: it serves standard input"
        );
    } else if listens.is_empty() {
        listens = values::listen(DEFAULT_PORT).expect("a port").0;
    }
    let is_tcp = |listen: &Listen| matches!(listen.address, Address::Tcp(_));
    if !listens.is_empty() && !listens.iter().any(is_tcp) {
        ensure!(
            dispatch.nodelay,
            "--nodelay has no meaning on a Unix socket"
        );
        ensure!(
            dispatch.send_buffer.is_none(),
            "--send-buffer applies to TCP listeners only"
        );
    }
    Ok(listens)
}
