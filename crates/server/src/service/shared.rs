//! The state that pipelines share.

use std::hash::RandomState;
use std::sync::{Arc, Mutex};

use highwater_admission::Clients;
use highwater_admission::queue::Priority;

use crate::backend::{BackendRegistry, RouteBackends};
use crate::config::{Config, Sites};
use crate::filter::cache::ResponseCache;
use crate::handler::cgi::Launcher;
use crate::message::spool::Storage;
use crate::overload::episode::EpisodeLog;
use crate::routing::access::AccessControl;
use crate::routing::password::Hasher;
use crate::telemetry::routes::{RouteMetrics, RouteTable};
use crate::tls::CertificateStore;

/// What all workers share, and what outlives a reload. It is made before any worker is forked.
#[derive(Default)]
pub struct ServerState {
    pub(super) access: AccessControl,
    /// Each client's open connections, for `--max-conns-per-client`.
    pub clients: Mutex<Clients>,
    pub backends: BackendRegistry,
    pub certificates: Arc<CertificateStore>,
    pub response_cache: Arc<ResponseCache>,
    /// Keyed, so that no user can choose a name that shares another's cached responses.
    pub(super) principal_hasher: RandomState,
    pub(super) cgi: Launcher,
    pub(super) spool: Arc<Storage>,
    pub routes: RouteMetrics,
    pub episodes: EpisodeLog,
}

/// What the pipelines of one process share, for one `Config`.
pub struct SharedService {
    pub state: Arc<ServerState>,
    /// Present if any site has a certificate.
    pub tls: Option<highwater_transport::tls::Server>,
    pub(super) sites: Arc<Sites>,
    pub(super) route_backends: Arc<RouteBackends>,
    pub(super) route_table: Arc<RouteTable>,
    pub(super) passwords: Hasher,
    pub(super) has_priorities: bool,
    /// Where neither the route nor the site has a limit.
    pub(super) max_body_bytes: u64,
}

impl SharedService {
    pub fn new(config: &Config, state: Arc<ServerState>) -> Arc<Self> {
        state.response_cache.set_size(config.response_cache_bytes);
        state.spool.set_size(config.spool_bytes);
        let threads = config.dispatch.workers.get().div_ceil(4).min(4);
        let mut routes = (config.sites.all().iter()).flat_map(|site| site.routes.iter());
        Arc::new(Self {
            has_priorities: routes.any(|route| {
                let mut overrides = route.overrides.iter();
                route.priority != Priority::Normal || overrides.any(|it| it.priority.is_some())
            }),
            sites: Arc::clone(&config.sites),
            tls: state.certificates.server(&config.sites),
            route_backends: RouteBackends::new(config, &state.backends),
            route_table: state.routes.table(),
            passwords: Hasher::new(threads, state.access.verified.clone()),
            max_body_bytes: config.limits.body_bytes,
            state,
        })
    }
}
