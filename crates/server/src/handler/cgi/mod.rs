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
use crate::backend::{Group, Place, Pool};
use crate::config::Cgi;
use crate::message::spool::Storage;
use crate::message::{Call, Response};
pub use launch::Launcher;

pub async fn respond(
    request: ScriptRequest,
    cgi: &Cgi,
    group: &Group,
    processes: &Group,
    launcher: &Launcher,
    storage: &Arc<Storage>,
    call: &Call<'_>,
) -> Response {
    let (run_timeout, is_head_request) = (cgi.run_timeout, request.is_head_request);
    let attempt = async |place: Place, pool: Rc<Pool>| {
        let Some(process) = processes.admit().await else {
            return Ok(None);
        };
        let output = launcher.start(request, process, Rc::clone(&pool), run_timeout);
        let response = gateway::relay(output, is_head_request, place, &pool, storage);
        response.await.map(Some)
    };
    group.dispatch_unconnected(call.trace, attempt).await
}
