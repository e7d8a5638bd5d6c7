use highwater_http::condition::{Outcome, Outcome::*, Validators, evaluate};
use proptest::prelude::*;

use crate::{damaged, seeded, with_request};

pub const CURRENT: Validators = Validators {
    etag: b"\"v,1\"",
    modified: 784_111_777,
    current_since: 784_111_777,
};

/// Fills in the current tag, and dates a second before, at and after the modification.
pub fn fill(fields: &str) -> String {
    fields
        .replace("TAG", "\"v,1\"")
        .replace("BEFORE", "Sun, 06 Nov 1994 08:49:36 GMT")
        .replace("THEN", "Sun, 06 Nov 1994 08:49:37 GMT")
        .replace("AFTER", "Sun, 06 Nov 1994 08:49:38 GMT")
}

fn outcome(method: &str, fields: &str) -> Outcome {
    with_request(method, &fill(fields), |request| evaluate(request, &CURRENT))
}

#[test]
fn preconditions_apply_in_the_rfcs_order() {
    for (fields, expected) in [
        ("", Proceed),
        ("If-Match: TAG", Proceed),
        ("If-Match: *", Proceed),
        ("If-Match: \"a\"\nIf-Match: ,\"b\" , TAG", Proceed),
        ("If-Match: W/TAG", Failed),
        ("If-Match: \"*\"", Failed),
        ("If-Match:", Failed),
        ("If-Unmodified-Since: THEN", Proceed),
        ("If-Unmodified-Since: BEFORE", Failed),
        ("If-Unmodified-Since: soon", Proceed),
        ("If-Match: TAG\nIf-Unmodified-Since: BEFORE", Proceed),
        ("If-None-Match: TAG", NotModified),
        ("If-None-Match: \"a\", W/TAG", NotModified),
        ("If-None-Match: *", NotModified),
        ("If-None-Match: \"v\", \"1\"", Proceed),
        ("If-None-Match: TAG\nIf-Match: \"a\"", Failed),
        ("If-None-Match: TAG\nIf-Unmodified-Since: BEFORE", Failed),
        ("If-None-Match: \"a\"\nIf-Modified-Since: AFTER", Proceed),
        ("If-Modified-Since: BEFORE", Proceed),
        ("If-Modified-Since: THEN", NotModified),
        ("If-Modified-Since: AFTER", NotModified),
        (
            "If-Modified-Since: Sunday, 06-Nov-94 08:49:37 GMT",
            NotModified,
        ),
        ("If-Modified-Since: Sun Nov  6 08:49:37 1994", NotModified),
        ("If-Modified-Since: THEN\nIf-Modified-Since: THEN", Proceed),
        ("If-Modified-Since: Sat, 01 Jan 0000 00:00:00 GMT", Proceed),
        ("If-Modified-Since: Sun, 99 Nov 9999 99:99:99 GMT", Proceed),
    ] {
        assert_eq!(outcome("GET", fields), expected, "{fields}");
        assert_eq!(outcome("HEAD", fields), expected, "{fields}");
    }
}

#[test]
fn only_reads_are_answered_with_not_modified() {
    assert_eq!(outcome("PUT", "If-None-Match: *"), Failed);
    assert_eq!(outcome("PUT", "If-Modified-Since: THEN"), Proceed);
    assert_eq!(outcome("OPTIONS", "If-Match: \"a\""), Proceed);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_odd_date_never_fails_a_read(date in damaged(
        "(Sun|Fri), [0-3][0-9] (Feb|Dec) (0000|1969|1970|9999|[0-9]{4}) [0-2][0-9]:[0-6]0:[0-6]0 GMT"
            .prop_map(String::into_bytes),
    )) {
        let date = String::from_utf8_lossy(&date).replace(char::is_control, "");
        prop_assert_ne!(outcome("GET", &format!("If-Modified-Since: {date}")), Failed);
    }
}
