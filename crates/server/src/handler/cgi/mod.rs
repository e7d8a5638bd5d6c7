//! CGI/1.1 (RFC 3875): a process for each request.
//!
//! A request first takes a place under the learnt limit, as for any back end, and then one of the
//! route's processes. A wait for that counts as the back end's own queue.

mod keeper;
mod launch;
mod output;

use std::rc::Rc;
use std::sync::Arc;

use super::gateway::{self, Job};
use crate::backend::{Group, Place, Pool};
use crate::config::Cgi;
use crate::message::spool::Storage;
use crate::message::{Call, Response};
use launch::Process;

pub async fn respond(
    job: Job,
    cgi: &Cgi,
    group: &Group,
    processes: &Group,
    storage: &Arc<Storage>,
    call: &Call<'_>,
) -> Response {
    let (run_timeout, is_head_request) = (cgi.run_timeout, job.is_head_request);
    let attempt = async |place: Place, pool: Rc<Pool>| {
        let Some(process) = processes.admit().await else {
            return Ok(None);
        };
        let output = Process::start(job, process, Rc::clone(&pool), run_timeout);
        let response = gateway::relay(output, is_head_request, place, &pool, storage);
        response.await.map(Some)
    };
    group.dispatch_unconnected(call.trace, attempt).await
}
