use highwater_http::lenient_path::{Reading, normalise};
use highwater_http::path;
use proptest::prelude::*;

use crate::seeded;

const PIECES: &[&str] = &[
    "/", "/", "a", "b", ".", ";", "\\", "%", "%2f", "%2e", "%25", "2f", "%3b", "%5c", "%20",
];

#[test]
fn a_path_is_read_as_loosely_as_any_program_would() {
    for (raw, lenient, reading) in [
        ("/", "", Reading::Whole),
        ("//a/./b/", "/a/b", Reading::Whole),
        ("/a%2Fb\\c%255cd", "/a/b/c/d", Reading::Whole),
        ("/a;x/;y/%20b%09/100%25", "/a/b/100%", Reading::Whole),
        ("/%%361", "/a", Reading::Whole),
        ("/a/b;x%2Fc/d", "/a/b", Reading::Prefix),
    ] {
        let mut out = b"left over".to_vec();
        assert_eq!(normalise(raw.as_bytes(), &mut out), reading, "{raw}");
        assert_eq!(out, lenient.as_bytes(), "{raw}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn decoding_first_changes_no_whole_reading(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..12),
    ) {
        let raw = format!("/{}", pieces.concat());
        let [mut lenient, mut decoded, mut again] = [const { Vec::new() }; 3];
        if normalise(raw.as_bytes(), &mut lenient) == Reading::Whole
            && path::decode(raw.replace("%2f", "/").as_bytes(), &mut decoded).is_ok()
        {
            prop_assert_eq!(normalise(&decoded, &mut again), Reading::Whole);
            prop_assert_eq!(again, lenient);
        }
    }
}
