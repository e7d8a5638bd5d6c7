//! The actions that ask an application, with the cache and compression in front of them.

use std::hash::BuildHasher;
use std::rc::Rc;

use highwater_admission::backend::Request;

use super::pending::Routed;
use super::{Service, accel_redirect};
use crate::backend::RequestInfo;
use crate::config::{Action, Gateway, Handler, Protocol};
use crate::filter::cache::{self, NextHandler};
use crate::filter::compress;
use crate::handler::gateway::ScriptRequest;
use crate::handler::{cgi, fastcgi, proxy};
use crate::message::{RequestContext, Response};
use crate::routing::Matched;

impl Routed {
    pub(super) async fn ask_through_cache(
        self: &Rc<Self>,
        ctx: &mut RequestContext<'_>,
    ) -> Response {
        let cache = &self.service.shared.state.response_cache;
        let counters = self.service.counters;
        let Some(mut caching) = self.matched().caching() else {
            return highwater_io::boxed(|| self.ask(ctx)).await;
        };
        // The application is told who asks, and seldom says in Vary that it cares.
        if let Some(principal) = &ctx.trace.borrow().principal {
            let hasher = &self.service.shared.state.principal_hasher;
            caching.to_mut().route_id = hasher.hash_one((caching.route_id, principal));
        }
        Box::pin(cache::respond(cache, &caching, ctx, self, counters)).await
    }
}

/// The handler that the cache is given.
impl NextHandler for Rc<Routed> {
    async fn ask(&self, ctx: &mut RequestContext<'_>) -> Response {
        let matched = &self.matched();
        let response = accel_redirect::intercept(self.service.ask_application(ctx, matched).await);
        match matched.route.handler.compresses {
            true => compress::compress(response, &ctx.request),
            false => response,
        }
    }
}

impl Service {
    async fn ask_application(
        &self,
        ctx: &mut RequestContext<'_>,
        matched: &Matched<'_>,
    ) -> Response {
        match &matched.route.handler.action {
            Some(Action::Proxy(to)) => {
                let balancer = self.balancers.of(&to.backends);
                let (spool, info) = (&self.shared.state.spool, request_info(ctx, matched));
                proxy::respond(to, &balancer, spool, ctx, matched, &info).await
            }
            Some(Action::Gateway(to)) => Box::pin(self.ask_script(to, ctx, matched)).await,
            _ => unreachable!("the route has an application"),
        }
    }

    async fn ask_script(
        &self,
        to: &Gateway,
        ctx: &mut RequestContext<'_>,
        matched: &Matched<'_>,
    ) -> Response {
        let spool = &self.shared.state.spool;
        let request = match ScriptRequest::prepare(to, &self.files, spool, ctx, matched).await {
            Ok(request) => request,
            Err(response) => return response,
        };
        let (balancer, info) = (self.balancers.of(&to.backends), request_info(ctx, matched));
        match &to.protocol {
            &Protocol::FastCgi { keep_alive } => {
                fastcgi::respond(request, keep_alive, &balancer, spool, ctx, &info).await
            }
            Protocol::Cgi(cgi) => {
                let processes = self.balancers.of(&cgi.processes);
                cgi::respond(
                    request,
                    cgi,
                    &balancer,
                    &processes,
                    &self.shared.state.cgi,
                    spool,
                    &info,
                )
                .await
            }
        }
    }
}

/// Sets the affinity cookie, if a back end other than the client's own has answered. It comes after
/// the cache, which stores no response with a cookie.
pub(super) fn pin_client(
    response: Response,
    handler: &Handler,
    ctx: &RequestContext<'_>,
) -> Response {
    let (Some(affinity), Some(backends)) = (&handler.affinity, handler.backends()) else {
        return response;
    };
    let trace = ctx.trace.borrow();
    let answerer = trace.backend_status.and(trace.backend.as_deref());
    match (backends.members.iter()).position(|member| Some(&*member.name) == answerer) {
        Some(index) if affinity.pinned(&ctx.request) != Some(index) => {
            let cookie = affinity.set_cookie(index, ctx.client_info.is_secure);
            response.with_field("Set-Cookie", cookie.as_bytes())
        }
        _ => response,
    }
}

pub(super) fn request_info<'a>(ctx: &RequestContext<'a>, matched: &Matched<'a>) -> RequestInfo<'a> {
    RequestInfo {
        class: Request {
            site: &matched.site.hosts[0],
            route: matched.route.index,
            path: matched.asked_path,
            priority: matched.priority(),
        },
        client: ctx.client_info.client,
        pinned: (matched.route.handler.affinity.as_ref()).and_then(|it| it.pinned(&ctx.request)),
        trace: ctx.trace,
    }
}
