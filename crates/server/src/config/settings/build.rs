//! Checks the settings against each other and against the sites, and builds the `Config`.

use std::sync::Arc;

use highwater_http::Limits;

use super::Settings;
use super::error::{Result, refuse, require};
use crate::config::{
    AccessLogs, Address, AdminOptions, Config, Dispatch, Files, Listen, Model, Opener, Process,
    Sites, Timeouts, Trust, values,
};

const DEFAULT_SPOOL_BYTES: u64 = 2 << 30;
const DEFAULT_CACHE_BYTES: u64 = 256 << 20;
const DEFAULT_DISK_HELPERS: usize = 16;
const DEFAULT_PORT: &str = "8080";

impl Settings {
    pub fn into_config(
        self,
        listen: Vec<Listen>,
        mut sites: Sites,
        opener: &Opener,
    ) -> Result<Config> {
        let dispatch = self.dispatch()?;
        let files = self.files(&sites, dispatch.model)?;
        let process = self.process(&listen)?;
        let mut listen = listeners(listen, &dispatch)?;
        let acme = self.apply_https(&mut listen, &mut sites, dispatch.model, opener)?;
        let trust = self.trust(&mut listen)?;
        if dispatch.model == Model::Inetd {
            self.check_inetd(&sites)?;
        }
        let sites = Arc::new(sites);
        Ok(Config {
            file: None,
            inputs: self.listener_flags.inputs(),
            include_directories: Vec::new(),
            access_logs: AccessLogs::new(
                (self.access_log.as_deref()).filter(|path| path.as_os_str() != "off"),
                self.access_log_format,
                &sites,
            ),
            sites,
            listen,
            acme,
            dispatch,
            response_cache_bytes: DEFAULT_CACHE_BYTES,
            spool_bytes: DEFAULT_SPOOL_BYTES,
            limits: Limits {
                head_bytes: self.max_head_size,
                fields: self.max_fields,
                target_bytes: self.max_target_size,
                body_bytes: self.max_body_size,
            },
            timeouts: Timeouts {
                head: self.head_timeout,
                idle: self.idle_timeout,
                stall: self.stall_timeout,
                quiet: self.quiet_timeout,
                shutdown: self.shutdown_timeout,
            },
            files,
            process,
            trust,
            admin: self.admin()?,
        })
    }

    fn files(&self, sites: &Sites, model: Model) -> Result<Files> {
        let by_default = self.preset.is_none_or(|preset| preset.caches());
        let caches = self.cache.unwrap_or(by_default);
        require!(
            caches || self.cache_size.is_none(),
            "cache-size",
            "`cache-size` has no meaning with `cache` off"
        );
        if let Some(key) =
            (self.cache.and(Some("cache"))).or(self.cache_size.and(Some("cache-size")))
        {
            require!(
                sites.roots().next().is_some(),
                key,
                "`{key}` is for files, and none are served (to cache an application's responses, \
                 give its route `cache = true` in a configuration file)"
            );
        }
        // In the other models, a worker that waits for the disk delays no other connection.
        let disk_helpers = match model {
            Model::Event => DEFAULT_DISK_HELPERS,
            _ => 0,
        };
        Ok(Files {
            max_ranges: self.max_ranges,
            cache_bytes: match caches {
                true => self.cache_size.unwrap_or(DEFAULT_CACHE_BYTES),
                false => 0,
            },
            disk_helpers: self.disk_helpers.unwrap_or(disk_helpers),
        })
    }

    fn process(&self, given: &[Listen]) -> Result<Process> {
        for path in &self.sandbox_allow {
            if let Err(error) = path.metadata() {
                refuse!(
                    "sandbox-allow",
                    "`sandbox-allow` {}: {error}",
                    path.display()
                );
            }
        }
        Ok(Process {
            user: self.user.clone(),
            pid_file: self.pid_file.clone(),
            sandbox: self.sandbox,
            sandbox_allow: self.sandbox_allow.clone(),
            listens_by_default: given.is_empty(),
        })
    }

    fn trust(&self, listens: &mut [Listen]) -> Result<Trust> {
        let on_all = self.listener_flags.proxy_protocol;
        require!(
            !(on_all && listens.is_empty()),
            "model",
            "--proxy-protocol needs a listener, and `model` inetd has none"
        );
        for listen in listens {
            listen.options.proxy_protocol |= on_all;
            require!(
                !(listen.options.proxy_protocol && self.trusted_proxy.is_empty()),
                "listen",
                "{} expects the PROXY protocol, so `trusted-proxy` must say who may send it",
                listen.address
            );
        }
        Ok(Trust {
            proxies: self.trusted_proxy.iter().copied().collect(),
            field: self.forwarded_header.unwrap_or_default(),
        })
    }

    fn admin(&self) -> Result<AdminOptions> {
        match &self.admin {
            Some(Address::Tcp(address)) => require!(
                self.admin_open || address.ip().to_canonical().is_loopback(),
                "admin",
                "`admin` {address} is not a loopback address, and the interface has no password \
                 (add `admin-open` if other machines should read it)"
            ),
            Some(Address::Unix(_)) => require!(
                !self.admin_open,
                "admin-open",
                "`admin-open` has no meaning with a Unix socket"
            ),
            None => {}
        }
        Ok(AdminOptions {
            address: self.admin.clone(),
            is_open: self.admin_open,
            print_stats: self.stats,
        })
    }

    fn check_inetd(&self, sites: &Sites) -> Result<()> {
        let guards = sites.routes().filter_map(|route| route.guards.as_ref());
        let mut guards = guards.flat_map(|guards| guards.with_conditional());
        require!(
            guards.all(|guards| guards.rate_limit.is_none()),
            "model",
            "`rate-limit` has no meaning with `model` inetd: the process lasts for one connection"
        );
        require!(
            self.admin.is_none(),
            "admin",
            "`admin` has no meaning with `model` inetd: the process lasts for one connection"
        );
        require!(
            self.pid_file.is_none(),
            "pid-file",
            "`pid-file` has no meaning with `model` inetd: the process lasts for one connection"
        );
        require!(
            !self.stats,
            "stats",
            "`stats` has no meaning with `model` inetd: standard output is the connection"
        );
        Ok(())
    }
}

/// The listeners that were given, or else the default one.
fn listeners(mut listens: Vec<Listen>, dispatch: &Dispatch) -> Result<Vec<Listen>> {
    if dispatch.model == Model::Inetd {
        require!(
            listens.is_empty(),
            "listen",
            "`listen` has no meaning with `model` inetd: it serves standard input"
        );
    } else if listens.is_empty() {
        listens = values::listen(DEFAULT_PORT).expect("a port").0;
    }
    let is_tcp = |listen: &Listen| matches!(listen.address, Address::Tcp(_));
    if !listens.is_empty() && !listens.iter().any(is_tcp) {
        require!(
            dispatch.nodelay,
            "nodelay",
            "`nodelay` has no meaning on a Unix socket"
        );
        require!(
            dispatch.send_buffer.is_none(),
            "send-buffer",
            "`send-buffer` applies to TCP listeners only"
        );
    }
    Ok(listens)
}
