//! Which handler answers a request. Each worker has its own router.

use std::rc::Rc;

use highwater_http::Request;

use crate::call::{Call, Origin};
use crate::handler::files::Files;
use crate::response::Response;

pub struct Router {
    files: Rc<Files>,
}

impl Router {
    pub fn new(files: Rc<Files>) -> Self {
        Self { files }
    }

    /// The response to a request without a body, unless it takes waiting. After `None` nothing has
    /// been counted or charged, and [`Self::respond`] begins afresh.
    #[inline]
    pub fn respond_at_once(&self, request: &Request<'_>, _origin: Origin) -> Option<Response> {
        self.files.respond_at_once(request)
    }

    pub async fn respond(&self, call: &mut Call<'_>) -> Response {
        self.files.respond(&call.request).await
    }
}
