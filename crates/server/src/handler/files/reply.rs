//! Turns an entity into the response that a request's conditions and ranges call for.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use highwater_http::condition::{self, Outcome};
use highwater_http::range::{self, Selection};
use highwater_http::{Refusal, RequestHead, Status};

use super::entity::Entity;
use crate::message::{Body, Response};

#[inline]
pub fn to(request: &RequestHead<'_>, entity: &Entity, max_ranges: usize) -> Response {
    let validators = entity.validators();
    match condition::evaluate(request, &validators) {
        Outcome::Proceed => {}
        Outcome::NotModified => {
            return Response {
                status: Status::NOT_MODIFIED,
                fields: entity.validator_fields(),
                body: Body::Empty,
            };
        }
        Outcome::Failed => {
            return Response::refusal(Refusal {
                status: Status::PRECONDITION_FAILED,
                reason: "the file is not the version asked for",
            });
        }
    }
    let part = |status, range| Response {
        status,
        fields: entity.fields.clone(),
        body: entity.body(range),
    };
    match range::select(request, &validators, entity.len, max_ranges) {
        Selection::Whole => part(Status::OK, 0..entity.len),
        Selection::One(range) => {
            let field = content_range(&range, entity);
            part(Status::PARTIAL_CONTENT, range).with_field("Content-Range", field.as_bytes())
        }
        Selection::Many(ranges) => multipart(ranges, entity),
        Selection::Unsatisfiable => Response::refusal(Refusal {
            status: Status::RANGE_NOT_SATISFIABLE,
            reason: "the range lies past the end of the file",
        })
        .with_field(
            "Content-Range",
            format!("bytes */{}", entity.len).as_bytes(),
        ),
    }
}

/// The site's own page for an error. It has no validators, since it is not what was asked for.
pub fn error_page(status: Status, page: &Entity) -> Response {
    Response {
        status,
        fields: page.content_fields(),
        body: page.body(0..page.len),
    }
}

/// RFC 9110, section 14.6.
fn multipart(ranges: Vec<Range<u64>>, entity: &Entity) -> Response {
    // Unpredictable, so that no file can be written to contain it.
    let boundary = format!("{:016x}", RandomState::new().hash_one(entity.len));
    let mut parts = Vec::with_capacity(2 * ranges.len() + 1);
    for range in ranges {
        let opening = format!(
            "{}--{boundary}\r\n",
            if parts.is_empty() { "" } else { "\r\n" }
        );
        let closing = format!("Content-Range: {}\r\n\r\n", content_range(&range, entity));
        parts.push(Body::Bytes(
            [
                opening.as_bytes(),
                &entity.content_fields(),
                closing.as_bytes(),
            ]
            .concat()
            .into(),
        ));
        parts.push(entity.body(range));
    }
    parts.push(Body::Bytes(format!("\r\n--{boundary}--\r\n").into()));
    Response {
        status: Status::PARTIAL_CONTENT,
        fields: entity.outer_fields(),
        body: Body::Parts(parts),
    }
    .with_field(
        "Content-Type",
        format!("multipart/byteranges; boundary={boundary}").as_bytes(),
    )
}

fn content_range(range: &Range<u64>, entity: &Entity) -> String {
    format!("bytes {}-{}/{}", range.start, range.end - 1, entity.len)
}
