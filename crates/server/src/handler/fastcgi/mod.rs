//! FastCGI to a route's back ends, one request at a time on a connection.

mod records;

use std::sync::Arc;

use highwater_http::fastcgi;

use super::exchange::{BackendExchange, Encoding, Upload, is_idempotent};
use super::gateway::{self, ErrorLog, ScriptRequest};
use crate::backend::{Balancer, Lease, RequestInfo};
use crate::message::spool::Storage;
use crate::message::{RequestContext, Response};
use records::RecordReader;

pub async fn respond(
    mut request: ScriptRequest,
    keep_alive: bool,
    balancer: &Balancer,
    storage: &Arc<Storage>,
    ctx: &RequestContext<'_>,
    request_info: &RequestInfo<'_>,
) -> Response {
    let may_retry = is_idempotent(ctx.request.method_name) && request.body.rest.is_none();
    let attempt = async |lease: Lease| {
        let Lease {
            pool,
            permit,
            may_reuse,
        } = lease;
        let mut connection = pool.connection(may_reuse).await?;
        fastcgi::begin(
            keep_alive,
            request.variables.iter(),
            connection.stream.output(),
        );
        let upload = Upload::begin(&mut request.body, Encoding::FastCgi, &mut connection.stream);
        let (exchange, errors) = (
            BackendExchange::new(connection, upload),
            ErrorLog::new(&request.script),
        );
        let output = RecordReader::new(exchange, errors, keep_alive, may_retry);
        gateway::relay(output, request.is_head_request, permit, &pool, storage).await
    };
    balancer.dispatch(request_info, attempt).await
}
