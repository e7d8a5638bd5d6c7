//! A response that the configuration spells out.

use crate::config::Fixed;
use crate::response::Response;

pub fn respond(fixed: &Fixed) -> Response {
    Response::text(fixed.status, fixed.body.clone())
}
