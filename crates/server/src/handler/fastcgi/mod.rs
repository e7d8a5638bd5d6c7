//! FastCGI to a route's back ends, one request at a time on a connection.

mod download;

use std::rc::Rc;
use std::sync::Arc;

use highwater_http::fastcgi;

use super::exchange::{Encoding, Exchange, Upload, is_idempotent};
use super::gateway::{self, ErrorLog, Job};
use crate::backend::{Group, Lease};
use crate::message::spool::Storage;
use crate::message::{Call, Response};
use download::RecordReader;

pub async fn respond(
    mut job: Job,
    keep_alive: bool,
    group: &Group,
    storage: &Arc<Storage>,
    call: &Call<'_>,
) -> Response {
    let may_retry = is_idempotent(call.request.method_name) && job.body.rest.is_none();
    let attempt = async |lease: Lease| {
        let Lease {
            mut connection,
            place,
        } = lease;
        let pool = Rc::clone(&connection.pool);
        fastcgi::begin(keep_alive, job.variables.iter(), connection.stream.output());
        let upload = Upload::begin(&mut job.body, Encoding::FastCgi, &mut connection.stream);
        let (exchange, errors) = (
            Exchange::new(connection, upload),
            ErrorLog::new(&job.script),
        );
        let output = RecordReader::new(exchange, errors, keep_alive, may_retry);
        gateway::relay(output, job.is_head_request, place, &pool, storage).await
    };
    group.dispatch(call.trace, attempt).await
}
