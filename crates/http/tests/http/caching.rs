use std::time::{Duration, UNIX_EPOCH};

use highwater_http::caching::{Directives, Freshness};
use highwater_http::{FieldLines, Status};
use proptest::prelude::*;

/// Lifetime, age, and the two graces, in seconds.
fn times(status: u16, fields: &str) -> Option<[u64; 4]> {
    let lines: String = fields.lines().map(|line| format!("{line}\r\n")).collect();
    let (delay, assumed) = (Duration::from_secs(1), Some(Duration::from_secs(7)));
    let it = Freshness::of(
        Status(status),
        FieldLines(lines.as_bytes()),
        UNIX_EPOCH,
        delay,
        assumed,
    )?;
    Some([it.lifetime, it.age, it.while_revalidating, it.if_error].map(|time| time.as_secs()))
}

#[test]
fn a_lifetime_comes_from_the_most_specific_field() {
    let expires = "Expires: Thu, 01 Jan 1970 00:01:00 GMT";
    for (status, fields, expected) in [
        (200, "", Some([7, 0, 0, 0])),
        (500, "", None),
        (
            302,
            "Cache-Control: MAX-AGE=\"5\", max-age=9",
            Some([5, 0, 0, 0]),
        ),
        (
            200,
            "Cache-Control: max-age=5\nCache-Control: s-maxage=9\nAge: 3",
            Some([9, 4, 0, 0]),
        ),
        (
            200,
            "Cache-Control: max-age=99999999999999999999999",
            Some([1 << 31, 0, 0, 0]),
        ),
        (200, "Cache-Control: max-age=-1", None),
        (
            200,
            "Cache-Control: x=\"a,\\\"no-store\", max-age=5",
            Some([5, 0, 0, 0]),
        ),
        (200, "Cache-Control: max-age=5, x=\"a, private", None),
        (200, "Cache-Control: private=\"x\", max-age=5", None),
        (
            200,
            "Cache-Control: no-cache, max-age=5, stale-if-error=9\nETag: \"a\"",
            Some([0, 0, 0, 0]),
        ),
        (
            200,
            "Cache-Control: max-age=0, stale-while-revalidate=8, stale-if-error=9",
            Some([0, 0, 8, 9]),
        ),
        (
            200,
            "Cache-Control: max-age=5, must-revalidate, stale-if-error=9",
            Some([5, 0, 0, 0]),
        ),
        (
            200,
            "Cache-Control: s-maxage=5, stale-while-revalidate=8, stale-if-error=9",
            Some([5, 0, 8, 9]),
        ),
        (403, "Cache-Control: no-cache\nETag: \"a\"", None),
        (299, "Cache-Control: max-age=5, must-understand", None),
        (
            200,
            "Cache-Control: max-age=5, must-understand",
            Some([5, 0, 0, 0]),
        ),
        (206, "Cache-Control: max-age=5", None),
        (200, expires, Some([60, 0, 0, 0])),
        (
            200,
            &format!("{expires}\nDate: Thu, 01 Jan 1970 00:00:50 GMT"),
            Some([10, 0, 0, 0]),
        ),
        (200, "Expires: 0", None),
    ] {
        assert_eq!(times(status, fields), expected, "{status} {fields}");
    }
}

#[test]
fn fields_that_are_meant_for_a_gateway_cache_come_first() {
    let (minute, private) = ("Cache-Control: max-age=60", "Cache-Control: private");
    for (standard, other, lifetime) in [
        (minute, "CDN-Cache-Control: private", None),
        (minute, "CDN-Cache-Control: no-store;a=1, max-age=5", None),
        (minute, "CDN-Cache-Control: Private", None),
        (minute, "CDN-Cache-Control: max-age=5", Some(5)),
        (
            minute,
            "CDN-Cache-Control: a\nCDN-Cache-Control: max-age=5;b",
            Some(5),
        ),
        (minute, "CDN-Cache-Control: no-cache\nETag: \"a\"", Some(0)),
        (minute, "CDN-Cache-Control: max-age = 5", Some(60)),
        (minute, "CDN-Cache-Control: max-age=5, &", Some(60)),
        (minute, "CDN-Cache-Control:", Some(60)),
        (private, "CDN-Cache-Control: max-age=5", Some(5)),
        (private, "CDN-Cache-Control: public", None),
        ("Expires: 0", "CDN-Cache-Control: public", Some(7)),
        (minute, "Surrogate-Control: no-store", None),
        (minute, "X-Accel-Expires: 0\nETag: \"a\"", None),
        (minute, "X-Accel-Expires: off", None),
        (minute, "X-Accel-Expires: 5", Some(5)),
        (minute, "X-Accel-Expires: @9", Some(9)),
        (private, "X-Accel-Expires: 5", None),
    ] {
        let found = times(200, &format!("{standard}\n{other}"));
        assert_eq!(found.map(|times| times[0]), lifetime, "{standard} {other}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_after_private_undoes_it(rest in "[ -~]{0,60}") {
        let line = format!("Cache-Control: private,{rest}\r\n");
        prop_assert!(Directives::of(FieldLines(line.as_bytes()).named("cache-control")).no_store);
    }
}
