//! Everything that the operator chose, validated. It never changes: a reload makes another.

mod access_logs;
mod affinity;
mod backends;
mod certificate_files;
mod condition;
mod credentials;
mod dispatch;
mod field_template;
pub mod file;
mod guards;
mod https;
mod networks;
mod opener;
mod overrides;
mod path_mappings;
mod paths;
mod pattern;
mod process;
pub mod protection;
mod responses;
mod routes;
mod scripts;
mod settings;
mod sites;
mod template;
mod text;
mod trust;
pub mod values;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use access_logs::*;
pub use affinity::Affinity;
pub use backends::*;
pub use certificate_files::{CertificateFiles, FileVersions};
pub use condition::*;
pub use credentials::credentials;
pub use dispatch::*;
pub use field_template::*;
pub use guards::*;
use highwater_http::Limits;
pub use https::*;
pub use networks::{Network, Networks};
pub use opener::{FileRole, Opener};
pub use overrides::*;
pub use path_mappings::*;
pub use paths::{Use, spool_directory};
pub use pattern::*;
pub use process::{Process, User};
pub use responses::*;
pub use routes::Routes;
pub use scripts::*;
pub use settings::{SettingError, Settings, describe};
pub use sites::*;
pub use template::*;
pub use text::Text;
pub use trust::{Trust, forwarded_field};

#[derive(Clone, Debug)]
pub struct Config {
    /// The file that it was read from, unless it came from flags.
    pub file: Option<PathBuf>,
    /// The other files that were read for it.
    pub inputs: Vec<PathBuf>,
    /// Where `include` looked for files.
    pub include_directories: Vec<PathBuf>,
    pub sites: Arc<Sites>,
    pub listen: Vec<Listen>,
    pub acme: Option<Acme>,
    pub dispatch: Dispatch,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub files: Files,
    pub response_cache_bytes: u64,
    /// Disk space for spooled requests, and as much again for responses.
    pub spool_bytes: u64,
    pub access_logs: Option<AccessLogs>,
    pub process: Process,
    pub trust: Trust,
    pub admin: AdminOptions,
}

impl Config {
    /// The limits for a request whose route is not known yet: its body may be as long as any route
    /// allows.
    pub fn limits_before_routing(&self) -> Limits {
        let of_sites = self.sites.all().iter().map(|site| site.max_body_bytes);
        let of_routes = self.sites.routes().flat_map(|route| {
            let overridden = route.overrides.iter().map(|it| it.max_body_bytes);
            overridden.chain([route.max_body_bytes])
        });
        Limits {
            body_bytes: (of_sites.chain(of_routes).flatten())
                .fold(self.limits.body_bytes, u64::max),
            ..self.limits
        }
    }

    pub fn logs(&self) -> impl Iterator<Item = &AccessLog> {
        self.access_logs.iter().flat_map(|logs| &logs.all)
    }

    /// The file or the directory that the command named.
    pub fn subject(&self) -> String {
        let root = self.sites.roots().next().map(|root| &root.path);
        let path = self.file.as_ref().or(root);
        let backends = || {
            let all = self
                .sites
                .handlers()
                .filter_map(|handler| handler.backends());
            let names = all.flat_map(|all| &all.members).map(|one| &*one.name);
            Vec::from_iter(names).join(", ")
        };
        path.map_or_else(backends, |path| path.display().to_string())
    }
}

impl Model {
    /// Whether a fixed number of workers take their connections from one queue.
    pub fn has_pool(self) -> bool {
        matches!(self, Self::ThreadPool | Self::Prefork)
    }

    pub fn has_worker_per_connection(self) -> bool {
        matches!(self, Self::ThreadPerConn | Self::Fork)
    }

    pub fn forks(self) -> bool {
        matches!(self, Self::Prefork | Self::Fork)
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name_of(self))
    }
}

/// A choice, as the command line spells it.
pub fn name_of(choice: &impl clap::ValueEnum) -> String {
    let value = choice.to_possible_value().expect("no value is hidden");
    value.get_name().into()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    pub address: Address,
    /// True for an implied address that the machine may lack, such as IPv6 loopback.
    pub optional: bool,
    pub options: ListenerOptions,
}

/// What precedes HTTP on a listener's connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ListenerOptions {
    pub proxy_protocol: bool,
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub head: Duration,
    pub idle: Duration,
    pub stall: Duration,
    /// For a tunnel or a streamed response on which nothing moves.
    pub quiet: Duration,
    pub shutdown: Duration,
}

#[derive(Clone, Debug)]
pub struct Files {
    pub max_ranges: usize,
    /// For all workers together. 0 is no cache.
    pub cache_bytes: u64,
    pub disk_helpers: usize,
}

#[derive(Clone, Debug)]
pub struct AdminOptions {
    pub address: Option<Address>,
    /// Other machines may read the interface, under any host name.
    pub is_open: bool,
    pub print_stats: bool,
}
