//! What the fuzz targets share. `scripts/fuzz` runs them.

use std::fmt::Debug;

use highwater_http::condition::Validators;
use highwater_http::{HeadScanner, Limits, Refusal, RequestHead};

/// Small enough for a fuzzer to reach.
pub const LIMITS: Limits = Limits {
    head_bytes: 512,
    fields: 8,
    target_bytes: 64,
    body_bytes: 256,
};

pub const CURRENT: Validators = Validators {
    etag: b"\"v\"",
    modified: 784_111_777,
    current_since: 784_111_777,
};

/// Scans `input` whole and a byte at a time, and returns the head that both ways must agree on.
pub fn scan_both_ways<'a, T: PartialEq + Debug>(
    input: &'a [u8],
    scan: impl Fn(&mut HeadScanner, &'a [u8]) -> Result<Option<T>, Refusal>,
) -> Option<T> {
    let mut scanner = HeadScanner::default();
    let trickled = (0..=input.len())
        .map(|len| scan(&mut scanner, &input[..len]))
        .find(|result| *result != Ok(None));
    let whole = scan(&mut HeadScanner::default(), input);
    assert_eq!(whole, trickled.unwrap_or(Ok(None)));
    whole.ok().flatten()
}

/// Runs `check` on a GET whose field `name` is `value`, unless no head can hold that value.
pub fn with_field(name: &str, value: &[u8], check: impl FnOnce(&RequestHead)) {
    let head = [
        b"GET / HTTP/1.0\r\n",
        name.as_bytes(),
        b": ",
        value,
        b"\r\n\r\n",
    ]
    .concat();
    let index = &mut Default::default();
    if let Ok(Some((request, _))) = HeadScanner::default().request(&head, &Limits::default(), index)
    {
        check(&request);
    }
}
