//! Which back ends each route has, for one `Config`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use highwater_admission::backend::Policy;

use super::pool::Pool;
use super::{Backend, BackendRegistry, Balancer, check};
use crate::config::{Action, BackendLimits, Backends, Config, Handler, Site};

/// With admission off for connections, back ends are still protected, at the usual target.
const USUAL_TARGET: Duration = Duration::from_millis(30);

/// A route's [`Backends`], by their address in the `Config`, which does not move.
type Key = usize;

/// For all workers. It is made before the one that it replaces is dropped, so it takes over the
/// back ends that stay.
pub struct RouteBackends {
    backends: HashMap<Key, Vec<Arc<Backend>>>,
    /// Each with a host name of its site.
    checked: Vec<(Arc<Handler>, Option<String>)>,
}

/// For one worker. A group is made when it is first needed.
pub struct Balancers {
    route_backends: Arc<RouteBackends>,
    balancers: RefCell<HashMap<Key, Rc<Balancer>>>,
}

impl RouteBackends {
    pub fn new(config: &Config, registry: &BackendRegistry) -> Arc<Self> {
        registry.forget_unused();
        let (mut backends, mut checked) = (HashMap::default(), Vec::new());
        let sites = config.sites.all().iter();
        let handlers = sites.flat_map(|site| site.handlers().map(move |it| (site, it)));
        let of_handler = |(site, handler)| {
            Handler::all_backends(Arc::as_ref(handler)).map(move |given| (site, handler, given))
        };
        for (site, handler, given) in handlers.flat_map(of_handler) {
            let policy = Self::policy(config, given.limits);
            let named = given
                .members
                .iter()
                .map(|one| registry.get(&one.name, policy));
            let is_new = backends.insert(key_of(given), named.collect()).is_none();
            if is_new && given.health_check.is_some() {
                checked.push((Arc::clone(handler), Site::example_host(site)));
            }
        }
        Arc::new(Self { backends, checked })
    }

    pub fn policy(config: &Config, limits: BackendLimits) -> Policy {
        Policy {
            limit: limits.max_in_flight,
            target_delay: config.dispatch.admission.unwrap_or(USUAL_TARGET),
            queue_timeout: limits.queue,
        }
    }
}

impl Balancers {
    /// Starts the health checks, which end when this is dropped.
    pub fn new(route_backends: &Arc<RouteBackends>) -> Self {
        let balancers = Self {
            route_backends: Arc::clone(route_backends),
            balancers: RefCell::default(),
        };
        for (handler, site_host) in &route_backends.checked {
            let Some(Action::Proxy(proxy)) = &handler.action else {
                unreachable!("only a proxy has health checks");
            };
            let given = &proxy.backends;
            let balancer = balancers.of(given);
            for index in 0..balancer.pools.len() {
                let how = given.health_check.clone().expect("it is checked");
                let fields = proxy.fixed_request_fields();
                let fields = check::with_host(fields, &how, site_host.as_deref());
                highwater_io::spawn(check::repeat(Rc::downgrade(&balancer), index, how, fields));
            }
        }
        balancers
    }

    pub fn of(&self, given: &Backends) -> Rc<Balancer> {
        let make = || {
            let backends = self.route_backends.backends[&key_of(given)].iter().cloned();
            let pool = |(backend, member)| Pool::new(backend, member, given.limits);
            let pools = backends.zip(given.members.iter().cloned()).map(pool);
            Rc::new(Balancer::new(pools.collect()))
        };
        Rc::clone(
            self.balancers
                .borrow_mut()
                .entry(key_of(given))
                .or_insert_with(make),
        )
    }
}

fn key_of(backends: &Backends) -> Key {
    std::ptr::from_ref(backends).addr()
}
