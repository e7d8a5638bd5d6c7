//! What FastCGI and CGI share (RFC 3875): which script runs, what it is told, and its response.

mod error_log;
mod response;
mod script;
mod variables;

use std::sync::Arc;

use crate::config::Gateway;
use crate::handler::files::Files;
use crate::message::spool::{RequestBody, Storage};
use crate::message::{RequestContext, Response};
use crate::routing::Matched;
pub use error_log::ErrorLog;
pub use response::{ScriptOutput, relay};
pub use script::Script;
pub use variables::Variables;

/// A request whose script has been found, and whose body has a known length.
pub struct ScriptRequest {
    pub script: Script,
    pub variables: Variables,
    pub body: RequestBody,
    pub is_head_request: bool,
}

impl ScriptRequest {
    /// Finds the script and receives the body. The error is the response for the client.
    pub async fn prepare(
        gateway: &Gateway,
        files: &Files,
        storage: &Arc<Storage>,
        ctx: &mut RequestContext<'_>,
        matched: &Matched<'_>,
    ) -> Result<Self, Response> {
        let request = ctx.request;
        let script = Script::find(gateway, files, &request, matched).await?;
        let body = match ctx.body.take().filter(|_| !request.asks_upgrade) {
            Some(body) => RequestBody::receive(body, gateway.buffering, storage).await?,
            None => RequestBody::empty(),
        };
        let body_len = body
            .len
            .expect("a script's body is buffered unless it has a length");
        Ok(Self {
            variables: Variables::of(gateway, &script, body_len, ctx, matched),
            script,
            body,
            is_head_request: request.method == highwater_http::Method::Head,
        })
    }
}
