//! FastCGI to a route's back ends, one request at a time on a connection.

mod records;

use std::rc::Rc;
use std::sync::Arc;

use highwater_http::fastcgi;

use super::exchange::{Encoding, Exchange, Upload, is_idempotent};
use super::gateway::{self, ErrorLog, ScriptRequest};
use crate::backend::{Group, Lease};
use crate::message::spool::Storage;
use crate::message::{Call, Response};
use records::RecordReader;

pub async fn respond(
    mut request: ScriptRequest,
    keep_alive: bool,
    group: &Group,
    storage: &Arc<Storage>,
    call: &Call<'_>,
) -> Response {
    let may_retry = is_idempotent(call.request.method_name) && request.body.rest.is_none();
    let attempt = async |lease: Lease| {
        let Lease {
            mut connection,
            place,
        } = lease;
        let pool = Rc::clone(&connection.pool);
        fastcgi::begin(
            keep_alive,
            request.variables.iter(),
            connection.stream.output(),
        );
        let upload = Upload::begin(&mut request.body, Encoding::FastCgi, &mut connection.stream);
        let (exchange, errors) = (
            Exchange::new(connection, upload),
            ErrorLog::new(&request.script),
        );
        let output = RecordReader::new(exchange, errors, keep_alive, may_retry);
        gateway::relay(output, request.is_head_request, place, &pool, storage).await
    };
    group.dispatch(call.trace, attempt).await
}
