//! A request that outlives the poll in which it arrived, because its handler has to wait or its
//! response takes time to send. HTTP/1 and HTTP/2 both take it through these steps.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use highwater_http::{RequestHead, RequestHeadBuf, Status};
use highwater_io::now;

use super::Context;
use crate::message::{ClientInfo, RequestContext, Response, Sender, Stream, Trace};
use crate::overload;
use crate::service::Outcome;
use crate::telemetry::counters::Counter;

/// nginx's status for a request whose client left before the response. It is logged, never sent.
const CLIENT_CLOSED_REQUEST: Status = Status(499);

pub struct Exchange {
    pub context: Rc<Context>,
    head: RequestHeadBuf,
    client_info: ClientInfo,
    arrived: Instant,
    trace: RefCell<Trace>,
}

impl Exchange {
    pub fn new(
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        mut trace: Trace,
        context: &Rc<Context>,
    ) -> Self {
        trace.arrived = Some(now());
        Self {
            context: Rc::clone(context),
            head: RequestHeadBuf::new(request),
            client_info,
            arrived: now(),
            trace: trace.into(),
        }
    }

    pub fn request(&self) -> RequestHead<'_> {
        self.head.get()
    }

    pub fn max_body_bytes(&self) -> u64 {
        (self.trace.borrow().max_body_bytes).unwrap_or(self.context.limits.get().body_bytes)
    }

    /// Gives the request to the pipeline, if it was not given as it arrived.
    pub fn route(&self) -> Outcome {
        let (service, trace) = (self.context.service.borrow(), &mut *self.trace.borrow_mut());
        service.call(&self.request(), self.client_info, trace)
    }

    /// Waits for the response, unless the pipeline has given it already.
    pub async fn respond(
        &self,
        outcome: Outcome,
        body: Option<Stream>,
        sender: &dyn Sender,
    ) -> Response {
        let mut ctx = RequestContext {
            request: self.request(),
            client_info: self.client_info,
            body,
            sender,
            trace: &self.trace,
        };
        let response = match outcome {
            Outcome::Ready(response) => response,
            Outcome::Pending(pending) => pending.respond(&mut ctx).await,
        };
        let (shedding, counters) = (self.context.shedding.get(), self.context.counters);
        overload::shed_if_large(response, &ctx.request, shedding, counters)
    }

    /// Call this as the response's head is written.
    pub fn record_latency(&self) {
        let latency = self.arrived.elapsed();
        self.context.counters.latency(latency, 1);
        if let Some(route) = &self.trace.borrow().route {
            route.latency(latency, 1);
        }
    }

    /// Counts and logs the request. `status` is `None` if the client left before a head was written.
    pub fn record(&self, status: Option<Status>, body_bytes: u64) {
        let context = &self.context;
        if status.is_none() && context.shedding.get().cold {
            context.counters.add(Counter::RefusedClientLeft, 1);
        }
        let (client, trace) = (self.client_info.client, self.trace.borrow());
        // A route that is so slow that its clients give up must not look idle.
        if let (None, Some(route)) = (status, &trace.route) {
            route.latency(self.arrived.elapsed(), 1);
        }
        let status = status.unwrap_or(CLIENT_CLOSED_REQUEST);
        context.record(client, Some(&self.request()), status, body_bytes, &trace);
    }
}
