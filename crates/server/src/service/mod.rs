//! Which handler answers a request: that of its site's most specific route.
//!
//! The steps are site, rewrite, route, guards, files, action, and last the site's error page and
//! headers. A site pays only for those that it has.

mod application;
mod detour;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use highwater_http::{Refusal, Request, Status};

use crate::backend::{Groups, Roster};
use crate::config::{Action, Config, Route, Site, Sites};
use crate::filter::cache;
use crate::filter::headers::Finisher;
use crate::handler::files::{self, Files};
use crate::handler::fixed;
use crate::handler::gateway::LOCAL_REDIRECT;
use crate::message::{Body, Call, Origin, Response};
use crate::routing::guard::Applicant;
pub use crate::routing::guard::share_tables;
use crate::routing::password::Checker;
use crate::routing::{Matched, NO_ROUTE, Paths, https};
use crate::telemetry::counters::Counters;

const NO_SITE: Refusal = Refusal::new(Status::MISDIRECTED_REQUEST, "no site has this host name");
/// A connection may drop a longer response that it got at once, and ask again the slow way.
pub const SURELY_SENT: usize = 64 * 1024;

/// What the routers of one process have in common, for one `Config`.
pub struct Shared {
    sites: Arc<Sites>,
    roster: Arc<Roster>,
    passwords: Checker,
}

impl Shared {
    pub fn new(config: &Config) -> Arc<Self> {
        cache::set_size(config.response_cache_bytes);
        Arc::new(Self {
            sites: Arc::clone(&config.sites),
            roster: Roster::new(config),
            passwords: Checker::new(config.dispatch.workers.get().div_ceil(4).min(4)),
        })
    }
}

/// One worker's router. Making one costs the same for any number of sites.
pub struct Router {
    shared: Arc<Shared>,
    files: Rc<Files>,
    groups: Groups,
    counters: Counters,
    /// Space for the request that is being answered at once.
    paths: RefCell<Paths>,
    guard_space: RefCell<Vec<u8>>,
    finisher: RefCell<Finisher>,
}

impl Router {
    /// `files` is the worker's, and outlives a reload with what it has cached.
    pub fn new(shared: Arc<Shared>, files: Rc<Files>, counters: Counters) -> Self {
        Self {
            counters,
            groups: Groups::new(&shared.roster),
            shared,
            files,
            paths: RefCell::default(),
            guard_space: RefCell::default(),
            finisher: RefCell::default(),
        }
    }

    /// The response to a request without a body, unless it takes waiting. After `None` nothing has
    /// been counted or charged, and [`Self::respond`] begins afresh.
    #[inline]
    pub fn respond_at_once(&self, request: &Request<'_>, origin: Origin) -> Option<Response> {
        let Some(site) = self.shared.sites.find(request.host) else {
            return Some(Response::refusal(NO_SITE));
        };
        if let Some(response) = https::intercept(&site.https, request, origin) {
            return Some(response);
        }
        let paths = &mut *self.paths.borrow_mut();
        let matched = match Matched::find(site, request, paths) {
            Ok(matched) => matched,
            Err(response) => return Some(self.finish(response, origin, site, None, &paths.asked)),
        };
        let response = if site.is_guarded {
            self.guard_at_once(request, origin, &matched)?
        } else {
            self.handle_at_once(request, origin, &matched)?
        };
        Some(self.finish(
            response,
            origin,
            site,
            Some(matched.route),
            matched.asked_path,
        ))
    }

    pub async fn respond(self: &Rc<Self>, call: &mut Call<'_>) -> Response {
        let response = self.route(call).await;
        if response.status != LOCAL_REDIRECT {
            return response;
        }
        Box::pin(self.follow(response, call)).await
    }

    async fn route(self: &Rc<Self>, call: &mut Call<'_>) -> Response {
        let request = call.request;
        let Some(site) = self.shared.sites.find(request.host) else {
            return Response::refusal(NO_SITE);
        };
        if let Some(response) = https::intercept(&site.https, &request, call.origin) {
            return response;
        }
        let paths = &mut Paths::default();
        let matched = match Matched::find(site, &request, paths) {
            Ok(matched) => matched,
            Err(response) => return self.finish(response, call.origin, site, None, &paths.asked),
        };
        let response = match self.guard(&request, call.origin, &matched).await {
            Ok(()) => self.handle(call, &matched).await,
            Err(refusal) => refusal,
        };
        self.finish(
            response,
            call.origin,
            site,
            Some(matched.route),
            matched.asked_path,
        )
    }

    fn guard_at_once(
        &self,
        request: &Request<'_>,
        origin: Origin,
        matched: &Matched<'_>,
    ) -> Option<Response> {
        let screened =
            Applicant::screen(request, origin, matched, &mut self.guard_space.borrow_mut());
        let applicant = match screened {
            Ok(applicant) if applicant.needs_password_check => return None,
            Ok(applicant) => applicant,
            Err(refusal) => return Some(refusal),
        };
        let response = self.handle_at_once(request, origin, matched)?;
        let is_surely_sent = match &response.body {
            Body::Empty | Body::Refusal(_) => true,
            Body::Bytes(bytes) => bytes.len() <= SURELY_SENT,
            _ => false,
        };
        (is_surely_sent || !applicant.is_rate_limited())
            .then(|| applicant.charge().err().unwrap_or(response))
    }

    async fn guard(
        &self,
        request: &Request<'_>,
        origin: Origin,
        matched: &Matched<'_>,
    ) -> Result<(), Response> {
        if !matched.site.is_guarded {
            return Ok(());
        }
        let applicant =
            Applicant::screen(request, origin, matched, &mut self.guard_space.borrow_mut())?;
        applicant.charge()?;
        if applicant.needs_password_check {
            Box::pin(applicant.check_password(request, &self.shared.passwords)).await?;
        }
        Ok(())
    }

    #[inline]
    fn finish(
        &self,
        mut response: Response,
        origin: Origin,
        site: &Site,
        route: Option<&Route>,
        path: &[u8],
    ) -> Response {
        let is_finished = site.headers.is_empty()
            && site.header_rules.is_empty()
            && route.is_none_or(|route| route.headers.is_empty())
            && (response.status.0 < 400 || site.error_pages.is_empty());
        if !is_finished {
            self.finisher
                .borrow_mut()
                .finish(&mut response, site, route, path);
        }
        https::finish(&site.https, origin, response)
    }

    #[inline]
    fn handle_at_once(
        &self,
        request: &Request<'_>,
        origin: Origin,
        matched: &Matched<'_>,
    ) -> Option<Response> {
        if let Some(lookup) = files::Lookup::of(request, matched)
            && let Some(response) = self.files.respond_at_once(&lookup).ok()?
        {
            return Some(response);
        }
        match &matched.route.handler.action {
            None => Some(Response::refusal(NO_ROUTE)),
            Some(Action::Redirect(to)) => Some(fixed::redirect(to, request, matched)),
            Some(Action::Respond(fixed)) => Some(fixed::respond(fixed)),
            Some(_) => {
                let caching = matched.route.handler.caching.as_ref()?;
                cache::respond_at_once(caching, request, origin, self.counters)
            }
        }
    }

    async fn handle(self: &Rc<Self>, call: &mut Call<'_>, matched: &Matched<'_>) -> Response {
        if let Some(lookup) = files::Lookup::of(&call.request, matched)
            && let Some(response) = self.files.respond(&lookup).await
        {
            return response;
        }
        match &matched.route.handler.action {
            None => Response::refusal(NO_ROUTE),
            Some(Action::Redirect(to)) => fixed::redirect(to, &call.request, matched),
            Some(Action::Respond(fixed)) => fixed::respond(fixed),
            Some(_) => self.ask_through_cache(call, matched).await,
        }
    }
}
