//! Responses that are written in the configuration: fixed texts and redirects.

use bytes::Bytes;
use highwater_http::{Refusal, RequestHead, Status};

use crate::config::{Fixed, Redirect, TemplateVariables, host_name};
use crate::message::{Body, Response};
use crate::routing::Matched;

pub fn respond(fixed: &Fixed) -> Response {
    match fixed.status {
        status if !fixed.body.is_empty() => Response::text(status, fixed.body.clone()),
        // As a refusal it gets the site's error page.
        status @ Status(400..) => {
            Response::refusal(Refusal::new(status, "this path is not served"))
        }
        status => Response {
            status,
            fields: Bytes::new(),
            body: Body::Empty,
        },
    }
}

pub fn redirect(redirect: &Redirect, request: &RequestHead<'_>, matched: &Matched<'_>) -> Response {
    let rest = matched.rest();
    let variables = TemplateVariables {
        host: host_name(request.host),
        path: matched.path,
        rest: rest.strip_prefix(b"/").unwrap_or(rest),
        query: matched.query,
        ..TemplateVariables::default()
    };
    Response::redirect(&redirect.to, &variables, redirect.status)
}
