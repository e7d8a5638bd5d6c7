//! FastCGI to a route's back ends, one request at a time on a connection.

mod download;
mod upload;

use super::gateway::{self, ErrorLog, Job};
use super::proxy::{Exchange, is_idempotent};
use crate::backend::{Group, Lease};
use crate::message::{Call, Response};
use download::Download;

pub async fn respond(
    job: Job,
    keeps_connections: bool,
    group: &Group,
    call: &Call<'_>,
) -> Response {
    let may_repeat = is_idempotent(call.request.method_name);
    let attempt = async |Lease {
                             mut connection,
                             place,
                         }| {
        let upload = upload::begin(&job, keeps_connections, &mut connection.stream);
        let exchange = Exchange::new(connection, upload, job.is_head_request);
        let download = Download::new(
            exchange,
            ErrorLog::new(&job.script),
            keeps_connections,
            may_repeat,
        );
        gateway::unabandoned(gateway::relay(download, place, job.is_head_request)).await
    };
    group.dispatch(call.trace, attempt).await
}
