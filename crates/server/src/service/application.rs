//! The actions that ask an application, with the cache and the compression in front of them.

use std::rc::Rc;

use super::{Matched, Paths, Router};
use crate::config::{Action, Gateway, Protocol};
use crate::filter::cache::{self, Application};
use crate::filter::compress;
use crate::handler::gateway::Job;
use crate::handler::{cgi, fastcgi, proxy};
use crate::message::{Call, Response};

impl Router {
    pub(super) async fn ask_through_cache(
        self: &Rc<Self>,
        call: &mut Call<'_>,
        matched: &Matched<'_>,
    ) -> Response {
        match &matched.route.handler.caching {
            Some(caching) => Box::pin(cache::respond(caching, call, self, self.counters)).await,
            None => Box::pin(self.ask_application(call, matched)).await,
        }
    }

    async fn ask_application(&self, call: &mut Call<'_>, matched: &Matched<'_>) -> Response {
        let handler = &matched.route.handler;
        let response = match &handler.action {
            Some(Action::Proxy(to)) => {
                proxy::respond(to, &self.groups.of(&to.backends), call, matched).await
            }
            Some(Action::Gateway(to)) => Box::pin(self.ask_script(to, call, matched)).await,
            _ => unreachable!("the route has an application"),
        };
        match handler.compresses {
            true => compress::compress(response, &call.request),
            false => response,
        }
    }

    async fn ask_script(
        &self,
        to: &Gateway,
        call: &mut Call<'_>,
        matched: &Matched<'_>,
    ) -> Response {
        let job = match Job::prepare(to, &self.files, call, matched).await {
            Ok(job) => job,
            Err(response) => return response,
        };
        let group = self.groups.of(&to.backends);
        match &to.protocol {
            &Protocol::FastCgi { keeps_connections } => {
                fastcgi::respond(job, keeps_connections, &group, call).await
            }
            Protocol::Cgi(cgi) => {
                cgi::respond(job, cgi, &group, &self.groups.of(&cgi.processes), call).await
            }
        }
    }
}

/// The cache asks with a request of its own, for a target whose guards have been passed.
impl Application for Rc<Router> {
    async fn ask(&self, call: &mut Call<'_>) -> Response {
        let (request, paths) = (call.request, &mut Paths::default());
        let site = self
            .shared
            .sites
            .find(request.host)
            .expect("it was found before");
        match Matched::find(site, &request, paths) {
            Ok(matched) => self.ask_application(call, &matched).await,
            Err(response) => response,
        }
    }
}
