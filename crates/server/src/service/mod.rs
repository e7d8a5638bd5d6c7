//! The request pipeline, which is the same for every protocol:
//!
//! site → HTTPS redirect → rewrite → route → access → handler → error page and headers
//!
//! [`Service::call`] runs the steps without waiting, and allocates nothing for a cached file. A step
//! that has to wait returns what it waits for, and [`Pending::respond`] goes on from that step. So a
//! request is routed once, and charged to a rate limit once.

mod application;
mod local_redirect;
mod pending;
mod shared;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use highwater_http::{BODY_TOO_LARGE, Refusal, RequestHead, Status};

use crate::backend::Balancers;
use crate::config::{Action, Auth, Route, Site};
use crate::filter::cache;
use crate::filter::headers::HeaderFilter;
use crate::handler::files::{self, Files};
use crate::handler::fixed;
use crate::message::{ClientInfo, Response, Trace};
use crate::routing::access::Access;
use crate::routing::{Matched, NO_ROUTE, Paths, Rewrites, https};
use crate::telemetry::counters::Counters;
use crate::telemetry::routes::RouteCounters;
pub use pending::Pending;
pub use shared::{ServerState, SharedService};

const NO_SITE: Refusal = Refusal::new(Status::MISDIRECTED_REQUEST, "no site has this host name");

/// One worker's pipeline. Making one costs the same for any number of sites.
pub struct Service {
    shared: Arc<SharedService>,
    files: Rc<Files>,
    balancers: Balancers,
    counters: Counters,
    route_counters: Rc<RouteCounters>,
    /// Scratch space, which no request keeps while it waits.
    paths: RefCell<Paths>,
    access_space: RefCell<Vec<u8>>,
    header_filter: RefCell<HeaderFilter>,
}

pub enum Outcome {
    Ready(Response),
    Pending(Pending),
}

/// What a step of the pipeline has to wait for.
enum Wait {
    /// Whether the path names a file, before the request is rewritten and routed.
    FileCheck,
    /// The password must be hashed for each of these.
    Password(Vec<Arc<Auth>>),
    File(files::Need),
    Application,
}

impl Service {
    /// `files` is the worker's, and outlives a reload with what it has cached.
    pub fn new(shared: Arc<SharedService>, files: Rc<Files>, counters: Counters) -> Self {
        Self {
            counters,
            route_counters: RouteCounters::new(Arc::clone(&shared.route_table), counters),
            balancers: Balancers::new(&shared.route_backends),
            shared,
            files,
            paths: RefCell::default(),
            access_space: RefCell::default(),
            header_filter: RefCell::default(),
        }
    }

    #[inline]
    pub fn call(
        self: &Rc<Self>,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        trace: &mut Trace,
    ) -> Outcome {
        let Some(site) = self.shared.sites.find(request.host) else {
            return Outcome::Ready(Response::refusal(NO_SITE));
        };
        let certificates = &self.shared.state.certificates;
        if let Some(response) = https::intercept(&site.https, certificates, request, client_info) {
            self.count_under(site, None, trace);
            return Outcome::Ready(response);
        }
        let rewrites = match site.checks_files {
            false => Rewrites::All,
            true => match self.check_file(site, request, client_info) {
                Ok(rewrites) => rewrites,
                Err(pending) => return Outcome::Pending(pending),
            },
        };
        self.route(site, request, client_info, rewrites, trace)
    }

    /// After an internal redirect, the request still counts under its first route.
    #[inline]
    fn count_under(&self, site: &Site, route: Option<&Route>, trace: &mut Trace) {
        (trace.route).get_or_insert_with(|| self.route_counters.row(site, route));
    }

    /// Decides whether the rewrites with `unless-file` apply, unless that takes the disk.
    fn check_file(
        self: &Rc<Self>,
        site: &Site,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
    ) -> Result<Rewrites, Pending> {
        let paths = &mut *self.paths.borrow_mut();
        if !paths.needs_file_check(site, request) {
            return Ok(Rewrites::All);
        }
        match Matched::find(site, request, client_info.client, Rewrites::None, paths) {
            Ok(asked)
                if asked.route.handler.roots().next().is_some()
                    && !self.files.has_at_once(request, &asked) =>
            {
                Err(Pending::new(self, &asked, Wait::FileCheck))
            }
            _ => Ok(Rewrites::Unconditional),
        }
    }

    #[inline]
    fn route(
        self: &Rc<Self>,
        site: &Site,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        rewrites: Rewrites,
        trace: &mut Trace,
    ) -> Outcome {
        let paths = &mut *self.paths.borrow_mut();
        let matched = match Matched::find(site, request, client_info.client, rewrites, paths) {
            Ok(matched) => matched,
            Err(response) => {
                self.count_under(site, None, trace);
                return Outcome::Ready(self.filter(
                    response,
                    client_info,
                    site,
                    None,
                    &paths.asked,
                ));
            }
        };
        self.count_under(site, Some(matched.route), trace);
        let allowed = self.check_body(request, &matched, trace);
        let step = match allowed.and_then(|()| self.check_access(request, client_info, &matched)) {
            Ok(Access::Open) => self.handle(request, client_info, &matched),
            Ok(Access::Authenticated) => {
                trace.is_authenticated = true;
                self.handle(request, client_info, &matched)
            }
            Ok(Access::Unverified(auths)) => Err(Wait::Password(auths)),
            Err(refusal) => Ok(refusal),
        };
        match step {
            Ok(response) => Outcome::Ready(self.filter_routed(response, client_info, &matched)),
            Err(wait) => Outcome::Pending(Pending::new(self, &matched, wait)),
        }
    }

    /// The protocol holds a body without a stated length to the limit that is noted here.
    #[inline]
    fn check_body(
        &self,
        request: &RequestHead<'_>,
        matched: &Matched<'_>,
        trace: &mut Trace,
    ) -> Result<(), Response> {
        if request.has_body() {
            let own = matched.route.max_body_bytes.or(matched.site.max_body_bytes);
            trace.max_body_bytes = own.or(Some(self.shared.max_body_bytes));
            if request.body_len > trace.max_body_bytes {
                return Err(Response::refusal(BODY_TOO_LARGE));
            }
        }
        Ok(())
    }

    #[inline]
    fn check_access(
        &self,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        matched: &Matched<'_>,
    ) -> Result<Access, Response> {
        if !matched.site.is_guarded {
            return Ok(Access::Open);
        }
        let space = &mut *self.access_space.borrow_mut();
        self.shared
            .state
            .access
            .check(request, client_info, matched, space)
    }

    /// Gives a request to its route's files, and then to its action. Each request that has a route
    /// and access passes here once, before any work is done for it.
    #[inline]
    fn handle(
        &self,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        matched: &Matched<'_>,
    ) -> Result<Response, Wait> {
        if let Some(lookup) = files::Lookup::of(request, matched)
            && let Some(response) = self.files.respond(&lookup).map_err(Wait::File)?
        {
            return Ok(response);
        }
        self.run_action(request, client_info, matched)
    }

    fn run_action(
        &self,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        matched: &Matched<'_>,
    ) -> Result<Response, Wait> {
        let handler = &matched.route.handler;
        match &handler.action {
            None => Ok(Response::refusal(NO_ROUTE)),
            Some(Action::Redirect(to)) => Ok(fixed::redirect(to, request, matched)),
            Some(Action::Respond(fixed)) => Ok(fixed::respond(fixed)),
            Some(Action::Proxy(_) | Action::Gateway(_)) => (matched.route.caching.as_ref())
                .and_then(|caching| {
                    cache::fresh(
                        &self.shared.state.response_cache,
                        caching,
                        request,
                        client_info,
                        self.counters,
                    )
                })
                .ok_or(Wait::Application),
        }
    }

    #[inline]
    fn filter_routed(
        &self,
        response: Response,
        client_info: ClientInfo,
        matched: &Matched<'_>,
    ) -> Response {
        self.filter(
            response,
            client_info,
            matched.site,
            Some(matched.route),
            matched.asked_path,
        )
    }

    /// Adds the site's error page and the configured headers.
    #[inline]
    fn filter(
        &self,
        mut response: Response,
        client_info: ClientInfo,
        site: &Site,
        route: Option<&Route>,
        path: &[u8],
    ) -> Response {
        let is_unchanged = site.headers.is_empty()
            && site.header_rules.is_empty()
            && route.is_none_or(|route| route.headers.is_empty())
            && (response.status.0 < 400 || site.error_pages.is_empty());
        if !is_unchanged {
            let filter = &mut *self.header_filter.borrow_mut();
            filter.apply(&mut response, site, route, path);
        }
        https::finish(&site.https, client_info, response)
    }
}
