//! `X-Accel-Redirect`: an application has the server answer from an `internal` route in its place.
//! The field never reaches a client.

use bytes::Bytes;
use highwater_http::hop::is_one_of;
use highwater_http::lenient_path::{self, Reading};
use highwater_http::{FieldLines, Refusal, Status};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::Service;
use crate::message::{AccelRedirect, Body, Response, Trace};

pub const FIELD: &str = "x-accel-redirect";
/// Applications also give a file's name as it is.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'#');
/// These describe the application's own, unused body.
const DROPPED_FIELDS: [&[u8]; 8] = [
    b"accept-ranges",
    b"content-encoding",
    b"content-range",
    b"date",
    b"etag",
    b"last-modified",
    b"location",
    b"trailer",
];

const NOT_INTERNAL: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the application's X-Accel-Redirect leads to no route with `internal = true`",
);

/// Turns an application's response into a redirect for the pipeline, if it asks for that.
#[inline]
pub fn intercept(response: Response) -> Response {
    match FieldLines(&response.fields).has(FIELD) {
        true => redirect_for(FieldLines(&response.fields)),
        false => response,
    }
}

/// Whether a target stays within the directory that it begins with. An application may have put a
/// user's text into it.
pub fn is_confined(target: &[u8]) -> bool {
    let path = target
        .split(|&byte| byte == b'?')
        .next()
        .unwrap_or_default();
    path.starts_with(b"/") && lenient_path::normalise(path, &mut Vec::new()) != Reading::Traversal
}

/// Has the application's fields go into the response. Of those that were there, cookies stay.
pub fn carry(fields: &[u8], trace: &mut Trace) {
    let (earlier, carried) = (
        std::mem::take(&mut trace.carried_fields),
        &mut trace.carried_fields,
    );
    FieldLines(&earlier).copy_if(carried, |name, _| name.eq_ignore_ascii_case(b"set-cookie"));
    carried.extend_from_slice(fields);
}

impl Service {
    #[cold]
    pub(super) fn refuse_redirect(&self, target: &[u8]) -> Response {
        let (reason, target) = (NOT_INTERNAL.reason, target.escape_ascii());
        self.bad_redirects.post(format_args!("{reason}: {target}"));
        Response::refusal(NOT_INTERNAL)
    }
}

fn escaped(target: &[u8]) -> String {
    let mut text = String::new();
    for (index, piece) in target.split(|&byte| byte == b'%').enumerate() {
        let is_escape = (piece.get(..2)).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
        if index > 0 {
            text += if is_escape { "%" } else { "%25" };
        }
        text.extend(percent_encode(piece, ESCAPED));
    }
    text
}

fn redirect_for(lines: FieldLines<'_>) -> Response {
    let target = lines.named(FIELD).next().unwrap_or_default();
    let mut fields = Vec::new();
    lines.copy_if(&mut fields, |name, value| {
        let is_for_us =
            (name.get(..8)).is_some_and(|start| start.eq_ignore_ascii_case(b"x-accel-"));
        !(is_for_us || value.is_empty() || is_one_of(name, &DROPPED_FIELDS))
    });
    Response {
        status: Status::FOUND,
        fields: Bytes::from_static(b"Cache-Control: no-store\r\n"),
        body: Body::AccelRedirect(Box::new(AccelRedirect {
            target: escaped(target),
            fields,
        })),
    }
}
