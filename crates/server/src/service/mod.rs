//! The request pipeline, which is the same for every protocol:
//!
//! site → HTTPS and client certificate → rewrite → route → access → handler → error page and headers
//!
//! [`Service::call`] runs the steps without waiting, and allocates nothing for a cached file. A step
//! that has to wait returns what it waits for, and [`Pending::respond`] goes on from that step. So a
//! request is routed once, and charged to a rate limit once.

mod accel_redirect;
mod application;
mod forward_auth;
mod local_redirect;
mod pending;
mod shared;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use highwater_admission::queue::Priority;
use highwater_http::{BODY_TOO_LARGE, Refusal, RequestHead, Status};

use crate::backend::Balancers;
use crate::config::{Action, Route, Site};
use crate::filter::cache;
use crate::filter::headers::HeaderFilter;
use crate::handler::files::{self, Files};
use crate::handler::fixed;
use crate::message::{ClientInfo, Placeholders, Response, Trace};
use crate::routing::access::{Access, Checks};
use crate::routing::{Matched, NO_ROUTE, Paths, Rewrites, https};
use crate::telemetry::counters::Counters;
use crate::telemetry::error_log::Throttle;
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
    route_counters: Option<Rc<RouteCounters>>,
    /// Scratch space, which no request keeps while it waits.
    paths: RefCell<Paths>,
    access_space: RefCell<Vec<u8>>,
    header_filter: RefCell<HeaderFilter>,
    auth_failures: Throttle,
    bad_redirects: Throttle,
}

pub enum Outcome {
    Ready(Response),
    Pending(Pending),
}

/// Where a request's path has come from.
#[derive(Clone, Copy)]
enum Source<'a> {
    Client(Rewrites),
    /// The application of this route, by `X-Accel-Redirect`.
    Application(&'a Route),
}

/// What a step of the pipeline has to wait for.
enum Wait {
    /// Whether the path names a file, before the request is rewritten and routed.
    FileCheck,
    Access(Box<Checks>),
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
            auth_failures: Throttle::default(),
            bad_redirects: Throttle::default(),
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
        if let Some(auth) = &site.https.client_auth
            && let Err(refusal) = https::check_certificate(auth, client_info, trace)
        {
            self.count_under(site, None, trace);
            let about = &mut Placeholders {
                request,
                client_info,
                trace,
            };
            return Outcome::Ready(self.filter(Response::refusal(refusal), about, site, None, b""));
        }
        let rewrites = match site.checks_files {
            false => Rewrites::All,
            true => match self.check_file(site, request, client_info) {
                Ok(rewrites) => rewrites,
                Err(pending) => return Outcome::Pending(pending),
            },
        };
        self.route(site, request, client_info, Source::Client(rewrites), trace)
    }

    /// Whether any route has a priority, without which [`Self::priority`] is not worth asking.
    #[inline]
    pub fn has_priorities(&self) -> bool {
        self.shared.has_priorities
    }

    /// The priority of the request's route, for a request that may have to wait for the loop.
    pub fn priority(&self, request: &RequestHead<'_>, client_info: ClientInfo) -> Priority {
        let paths = &mut *self.paths.borrow_mut();
        let matched = (self.shared.sites.find(request.host)).and_then(|site| {
            Matched::find(site, request, client_info.client, Rewrites::All, paths).ok()
        });
        matched.map_or(Priority::Normal, |matched| matched.priority())
    }

    /// After an internal redirect, the request still counts under its first route.
    #[inline]
    fn count_under(&self, site: &Site, route: Option<&Route>, trace: &mut Trace) {
        if let Some(counters) = &self.route_counters {
            (trace.route).get_or_insert_with(|| counters.row(site, route));
        }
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
        source: Source<'_>,
        trace: &mut Trace,
    ) -> Outcome {
        let (rewrites, redirected_by) = match source {
            Source::Client(rewrites) => (rewrites, None),
            Source::Application(route) => (Rewrites::None, Some(route)),
        };
        let paths = &mut *self.paths.borrow_mut();
        let mut found = Matched::find(site, request, client_info.client, rewrites, paths);
        if redirected_by.is_some() && !found.as_ref().is_ok_and(|it| it.route.is_internal()) {
            found = Err(self.refuse_redirect(request.path));
        }
        let about = &mut Placeholders {
            request,
            client_info,
            trace,
        };
        let matched = match found {
            Ok(matched) => matched,
            Err(response) => {
                self.count_under(site, None, about.trace);
                return Outcome::Ready(self.filter(response, about, site, None, &paths.asked));
            }
        };
        self.count_under(site, Some(matched.route), about.trace);
        let allowed = self.check_body(request, &matched, about.trace);
        let access =
            allowed.and_then(|()| self.check_access(request, client_info, &matched, redirected_by));
        let step = match access {
            Ok(Access::Open) => self.handle(request, client_info, &matched),
            Ok(Access::Authenticated) => {
                about.trace.is_authenticated = true;
                self.handle(request, client_info, &matched)
            }
            Ok(Access::Pending(checks)) => Err(Wait::Access(checks)),
            Err(refusal) => Ok(refusal),
        };
        match step {
            Ok(response) => Outcome::Ready(self.filter_routed(response, about, &matched)),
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
            let own = matched.max_body_bytes();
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
        redirected_by: Option<&Route>,
    ) -> Result<Access, Response> {
        if !matched.site.is_guarded {
            return Ok(Access::Open);
        }
        let space = &mut *self.access_space.borrow_mut();
        self.shared
            .state
            .access
            .check(request, client_info, matched, redirected_by, space)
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
            Some(Action::Proxy(_) | Action::Gateway(_)) => (matched.caching())
                // A principal has responses of its own, which `ask_through_cache` finds.
                .filter(|_| !matched.site.has_principals)
                .and_then(|caching| {
                    cache::fresh(
                        &self.shared.state.response_cache,
                        &caching,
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
        about: &mut Placeholders<'_>,
        matched: &Matched<'_>,
    ) -> Response {
        self.filter(
            response,
            about,
            matched.site,
            Some(matched),
            matched.asked_path,
        )
    }

    /// Adds the site's error page and the configured headers.
    #[inline]
    fn filter(
        &self,
        mut response: Response,
        about: &mut Placeholders<'_>,
        site: &Site,
        matched: Option<&Matched<'_>>,
        path: &[u8],
    ) -> Response {
        let is_unchanged = site.headers.is_empty()
            && site.header_rules.is_empty()
            && about.trace.carried_fields.is_empty()
            && matched.is_none_or(|it| it.route.headers.is_empty() && it.overrides == 0)
            && (response.status.0 < 400 || site.error_pages.is_empty());
        if !is_unchanged {
            let filter = &mut *self.header_filter.borrow_mut();
            filter.apply(&mut response, site, matched, path, about);
        }
        https::finish(&site.https, about.client_info, response)
    }
}
