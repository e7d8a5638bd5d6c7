//! CGI/1.1 (RFC 3875): a process for each request.
//!
//! A request first takes a place under the learnt limit, as for any back end, and then one of the
//! route's processes. A wait for that counts as the back end's own queue.

mod keeper;
mod launch;
mod output;

use std::rc::Rc;

use super::gateway::{self, Job};
use crate::backend::{Group, Place, Pool};
use crate::config::Cgi;
use crate::message::{Call, Response};

pub async fn respond(
    job: Job,
    cgi: &Cgi,
    group: &Group,
    processes: &Group,
    call: &Call<'_>,
) -> Response {
    let (run_timeout, is_head_request) = (cgi.run_timeout, job.is_head_request);
    let attempt = async |place: Place, pool: Rc<Pool>| {
        let Some(process) = processes.admit().await else {
            return Ok(None);
        };
        let run = async move {
            let output = launch::start(job, process, pool, run_timeout).await?;
            gateway::relay(output, place, is_head_request).await
        };
        gateway::unabandoned(run).await.map(Some)
    };
    group.dispatch_unconnected(call.trace, attempt).await
}
