//! CGI/1.1 (RFC 3875): a process for each request.
//!
//! A request first takes a permit, as for any back end, and then one of the route's
//! `max-processes`. The limiter sees the wait for a process as the back end's own latency.

mod launch;
mod output;
mod reaper;

use std::rc::Rc;
use std::sync::Arc;

use super::gateway::{self, ScriptRequest};
use crate::backend::{Balancer, Permit, Pool, RequestInfo};
use crate::config::Cgi;
use crate::message::Response;
use crate::message::spool::Storage;
pub use launch::Launcher;

pub async fn respond(
    request: ScriptRequest,
    cgi: &Cgi,
    balancer: &Balancer,
    processes: &Balancer,
    launcher: &Launcher,
    storage: &Arc<Storage>,
    request_info: &RequestInfo<'_>,
) -> Response {
    let (run_timeout, is_head_request) = (cgi.run_timeout, request.is_head_request);
    let attempt = async |permit: Permit, pool: Rc<Pool>| {
        let Some(process) = processes.admit(request_info).await else {
            return Ok(None);
        };
        let output = launcher.start(request, process, Rc::clone(&pool), run_timeout);
        let response = gateway::relay(output, is_head_request, permit, &pool, storage);
        response.await.map(Some)
    };
    balancer.dispatch_unconnected(request_info, attempt).await
}
