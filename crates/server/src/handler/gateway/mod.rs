//! What FastCGI and CGI share (RFC 3875): which script runs, what it is told, and its response.

mod error_log;
mod reply;
mod script;
mod spool;
mod variables;

use crate::config::Gateway;
use crate::handler::files::Files;
use crate::message::{Call, Response};
use crate::routing::Matched;
pub use error_log::ErrorLog;
pub use reply::{Output, relay, unabandoned};
pub use script::Script;
pub use spool::Spool;
pub use variables::Variables;

/// A request that has a script and has arrived whole.
pub struct Job {
    pub script: Script,
    pub variables: Variables,
    pub body: Spool,
    pub is_head_request: bool,
}

impl Job {
    /// The error is the answer to a request that goes no further.
    pub async fn prepare(
        gateway: &Gateway,
        files: &Files,
        call: &mut Call<'_>,
        matched: &Matched<'_>,
    ) -> Result<Self, Response> {
        let request = call.request;
        let script = Script::find(gateway, files, &request, matched).await?;
        let body = match call.body.take().filter(|_| !request.asks_upgrade) {
            Some(body) => Spool::fill(body).await?,
            None => Spool::default(),
        };
        Ok(Self {
            variables: Variables::of(gateway, &script, body.len(), call, matched),
            script,
            body,
            is_head_request: request.method == highwater_http::Method::Head,
        })
    }
}
