//! Which handler answers a request: that of its site's most specific route.

mod https;
mod matched;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use highwater_http::{Refusal, Request, Status};

use crate::backend::{Groups, Roster};
use crate::call::{Call, Origin};
use crate::config::{Action, Config, Sites};
use crate::handler::files::{self, Files};
use crate::handler::{fixed, proxy};
use crate::response::Response;
pub use matched::Matched;
use matched::Paths;

const NO_SITE: Refusal = Refusal::new(Status::MISDIRECTED_REQUEST, "no site has this host name");
const NO_ROUTE: Refusal = Refusal::new(Status::NOT_FOUND, "no route has this path");

/// What the routers of one process have in common, for one `Config`.
pub struct Shared {
    sites: Arc<Sites>,
    roster: Arc<Roster>,
}

impl Shared {
    pub fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            sites: Arc::clone(&config.sites),
            roster: Roster::new(config),
        })
    }
}

/// One worker's router. Making one costs the same for any number of sites.
pub struct Router {
    shared: Arc<Shared>,
    files: Rc<Files>,
    groups: Groups,
    /// Space for the request that is being answered at once.
    paths: RefCell<Paths>,
}

impl Router {
    /// `files` is the worker's, and outlives a reload with what it has cached.
    pub fn new(shared: Arc<Shared>, files: Rc<Files>) -> Self {
        Self {
            groups: Groups::new(&shared.roster),
            shared,
            files,
            paths: RefCell::default(),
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
        let response = match Matched::find(site, request, &mut self.paths.borrow_mut()) {
            Ok(matched) => self.handle_at_once(request, &matched)?,
            Err(response) => response,
        };
        Some(https::finish(&site.https, origin, response))
    }

    pub async fn respond(&self, call: &mut Call<'_>) -> Response {
        let request = call.request;
        let Some(site) = self.shared.sites.find(request.host) else {
            return Response::refusal(NO_SITE);
        };
        if let Some(response) = https::intercept(&site.https, &request, call.origin) {
            return response;
        }
        let response = match Matched::find(site, &request, &mut Paths::default()) {
            Ok(matched) => self.handle(call, &matched).await,
            Err(response) => response,
        };
        https::finish(&site.https, call.origin, response)
    }

    #[inline]
    fn handle_at_once(&self, request: &Request<'_>, matched: &Matched<'_>) -> Option<Response> {
        if let Some(lookup) = files::Lookup::of(request, matched)
            && let Some(response) = self.files.respond_at_once(&lookup).ok()?
        {
            return Some(response);
        }
        match &matched.route.handler.action {
            None => Some(Response::refusal(NO_ROUTE)),
            Some(Action::Respond(fixed)) => Some(fixed::respond(fixed)),
            Some(Action::Proxy(_)) => None,
        }
    }

    async fn handle(&self, call: &mut Call<'_>, matched: &Matched<'_>) -> Response {
        if let Some(lookup) = files::Lookup::of(&call.request, matched)
            && let Some(response) = self.files.respond(&lookup).await
        {
            return response;
        }
        match &matched.route.handler.action {
            None => Response::refusal(NO_ROUTE),
            Some(Action::Respond(fixed)) => fixed::respond(fixed),
            Some(Action::Proxy(to)) => {
                Box::pin(proxy::respond(
                    to,
                    &self.groups.of(&to.backends),
                    call,
                    matched,
                ))
                .await
            }
        }
    }
}
