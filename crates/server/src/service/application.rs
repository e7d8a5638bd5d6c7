//! The actions that ask an application, with the cache and compression in front of them.

use std::rc::Rc;

use super::Service;
use super::pending::Routed;
use crate::config::{Action, Gateway, Protocol};
use crate::filter::cache::{self, NextHandler};
use crate::filter::compress;
use crate::handler::gateway::ScriptRequest;
use crate::handler::{cgi, fastcgi, proxy};
use crate::message::{Call, Response};
use crate::routing::Matched;

impl Routed {
    pub(super) async fn ask_through_cache(self: &Rc<Self>, call: &mut Call<'_>) -> Response {
        let cache = &self.service.shared.state.response_cache;
        let counters = self.service.counters;
        match &self.matched().route.handler.caching {
            Some(caching) => Box::pin(cache::respond(cache, caching, call, self, counters)).await,
            None => Box::pin(self.ask(call)).await,
        }
    }
}

/// The handler that the cache is given.
impl NextHandler for Rc<Routed> {
    async fn ask(&self, call: &mut Call<'_>) -> Response {
        let (service, matched) = (&self.service, &self.matched());
        let handler = &matched.route.handler;
        let response = match &handler.action {
            Some(Action::Proxy(to)) => {
                let group = service.groups.of(&to.backends);
                proxy::respond(to, &group, &service.shared.state.spool, call, matched).await
            }
            Some(Action::Gateway(to)) => Box::pin(service.ask_script(to, call, matched)).await,
            _ => unreachable!("the route has an application"),
        };
        match handler.compresses {
            true => compress::compress(response, &call.request),
            false => response,
        }
    }
}

impl Service {
    async fn ask_script(
        &self,
        to: &Gateway,
        call: &mut Call<'_>,
        matched: &Matched<'_>,
    ) -> Response {
        let spool = &self.shared.state.spool;
        let request = match ScriptRequest::prepare(to, &self.files, spool, call, matched).await {
            Ok(request) => request,
            Err(response) => return response,
        };
        let group = self.groups.of(&to.backends);
        match &to.protocol {
            &Protocol::FastCgi { keep_alive } => {
                fastcgi::respond(request, keep_alive, &group, spool, call).await
            }
            Protocol::Cgi(cgi) => {
                let processes = self.groups.of(&cgi.processes);
                cgi::respond(
                    request,
                    cgi,
                    &group,
                    &processes,
                    &self.shared.state.cgi,
                    spool,
                    call,
                )
                .await
            }
        }
    }
}
