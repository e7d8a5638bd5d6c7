//! Reads Basic authentication (RFC 7617), for the `auth` guard and for the access log.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use highwater_http::RequestHead;

/// A longer Authorization field is not decoded.
const MAX_CREDENTIALS_BYTES: usize = 2048;

/// The user name and password, decoded into `space`. Two `Authorization` fields count as none,
/// since a back end might believe the other one.
pub fn credentials<'a>(
    request: &RequestHead<'_>,
    space: &'a mut Vec<u8>,
) -> Option<(&'a [u8], &'a [u8])> {
    let mut fields = request.fields.named("authorization");
    let (scheme, token) = fields.next()?.split_at_checked("basic ".len())?;
    if !scheme.eq_ignore_ascii_case(b"basic ")
        || token.len() > MAX_CREDENTIALS_BYTES
        || fields.next().is_some()
    {
        return None;
    }
    space.clear();
    STANDARD.decode_vec(token.trim_ascii(), space).ok()?;
    let colon = memchr::memchr(b':', space)?;
    Some((&space[..colon], &space[colon + 1..]))
}
