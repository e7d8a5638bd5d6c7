//! The rest of the pipeline, for a request that has to wait.

use std::rc::Rc;

use super::{Outcome, Service, Source, Wait, local_redirect};
use crate::handler::files;
use crate::message::{Placeholders, RequestContext, Response};
use crate::routing::access::Checks;
use crate::routing::{Matched, MatchedBuf, Rewrites};

/// A request that has been routed, and the step at which it waits.
pub struct Pending {
    routed: Rc<Routed>,
    wait: Wait,
}

/// A request's route. It keeps the configuration that it was found in, also over a reload.
pub(super) struct Routed {
    pub service: Rc<Service>,
    matched: MatchedBuf,
}

impl Pending {
    pub(super) fn new(service: &Rc<Service>, matched: &Matched<'_>, wait: Wait) -> Self {
        let routed = Rc::new(Routed {
            service: Rc::clone(service),
            matched: MatchedBuf::new(matched),
        });
        Self { routed, wait }
    }

    pub async fn respond(self, ctx: &mut RequestContext<'_>) -> Response {
        let first = Rc::clone(&self.routed);
        let response = self.resume(ctx).await;
        match local_redirect::is_asked(&response) {
            false => response,
            true => Box::pin(local_redirect::follow(&first, response, ctx)).await,
        }
    }

    pub(super) async fn resume(self, ctx: &mut RequestContext<'_>) -> Response {
        let Self { routed, mut wait } = self;
        let (service, matched) = (&*routed.service, routed.matched());
        let (request, client_info) = (ctx.request, ctx.client_info);
        let response = loop {
            let step = match wait {
                Wait::FileCheck => return Box::pin(routed.route_after_file_check(ctx)).await,
                Wait::Access(checks) => match Box::pin(routed.pass(&checks, ctx)).await {
                    Ok(()) => service.handle(&request, client_info, &matched),
                    Err(refusal) => Ok(refusal),
                },
                Wait::File(need) => {
                    let lookup =
                        files::Lookup::of(&request, &matched).expect("the route has files");
                    match Box::pin(service.files.resume(&lookup, need)).await {
                        Some(response) => Ok(response),
                        None => service.run_action(&request, client_info, &matched),
                    }
                }
                Wait::Application => {
                    let response = routed.ask_through_cache(ctx).await;
                    Ok(super::application::pin_client(
                        response,
                        &matched.route.handler,
                        ctx,
                    ))
                }
            };
            match step {
                Ok(response) => break response,
                Err(next) => wait = next,
            }
        };
        let about = &mut Placeholders {
            request: &request,
            client_info,
            trace: &mut ctx.trace.borrow_mut(),
        };
        service.filter_routed(response, about, &matched)
    }
}

impl Routed {
    async fn pass(&self, checks: &Checks, ctx: &RequestContext<'_>) -> Result<(), Response> {
        let service = &self.service;
        (service
            .shared
            .passwords
            .verify(&checks.passwords, &ctx.request))
        .await?;
        ctx.trace.borrow_mut().is_authenticated |= checks.has_password;
        for auth in &checks.services {
            service.authenticate(auth, ctx, &self.matched()).await?;
        }
        Ok(())
    }

    async fn route_after_file_check(&self, ctx: &mut RequestContext<'_>) -> Response {
        let (service, asked) = (&self.service, self.matched());
        let rewrites = match service.files.has(&asked).await {
            true => Rewrites::Unconditional,
            false => Rewrites::All,
        };
        let outcome = {
            let trace = &mut *ctx.trace.borrow_mut();
            let outcome = service.route(
                asked.site,
                &ctx.request,
                ctx.client_info,
                Source::Client(rewrites),
                trace,
            );
            // The body was opened before its limit was known.
            if let Some(max_bytes) = trace.max_body_bytes {
                ctx.body = ctx.body.take().map(|body| body.limited(max_bytes));
            }
            outcome
        };
        match outcome {
            Outcome::Ready(response) => response,
            Outcome::Pending(pending) => pending.resume(ctx).await,
        }
    }

    pub fn matched(&self) -> Matched<'_> {
        self.matched.get(&self.service.shared.sites)
    }
}
