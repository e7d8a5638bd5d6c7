use highwater_http::coding::{Accepted, Coding, Coding::*};

use crate::with_request;

fn accepted(value: &str) -> Accepted {
    let fields = format!("Accept-Encoding: {value}");
    with_request("GET", &fields, |request| Accepted::of(&request.fields))
}

#[test]
fn the_best_liked_coding_wins() {
    for (value, expected) in [
        ("", None),
        ("deflate, identity", None),
        ("GZIP", Some(Gzip)),
        ("x-gzip", Some(Gzip)),
        ("gzip, zstd", Some(Zstd)),
        ("*", Some(Brotli)),
        ("br;q=0, *", Some(Zstd)),
        ("br;q=0.5, gzip ; Q=0.501", Some(Gzip)),
        ("br;q=0.9\nAccept-Encoding: gzip;q=1.000", Some(Gzip)),
        ("gzip;q=0.001", Some(Gzip)),
        ("gzip;q=0.000", None),
        ("gzip;q=0.5, identity", None),
        ("gzip, identity", Some(Gzip)),
        ("gzip, *;q=0", Some(Gzip)),
        ("br;q=2, zstd;q=, gzip;q=0.1234", None),
    ] {
        assert_eq!(accepted(value).choose(|_| true), expected, "{value}");
        assert_eq!(accepted(value).any(), expected.is_some(), "{value}");
    }
    assert!(!with_request("GET", "", |r| Accepted::of(&r.fields).any()));
}

#[test]
fn only_an_available_coding_is_chosen() {
    for coding in Coding::ALL {
        assert_eq!(accepted("*").choose(|other| other == coding), Some(coding));
    }
    assert_eq!(accepted("br").choose(|coding| coding == Gzip), None);
}

#[test]
fn the_shortcuts_for_browsers_agree_with_the_parser() {
    for value in ["gzip, deflate, br, zstd", "gzip, deflate"] {
        assert_eq!(accepted(value), accepted(&value.replace(' ', "")));
    }
}
