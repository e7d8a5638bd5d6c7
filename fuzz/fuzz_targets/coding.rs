//! A chosen coding is available, and the client named it or sent a wildcard.
#![no_main]

use highwater_fuzz::with_field;
use highwater_http::coding::{Accepted, Coding};

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    with_field("Accept-Encoding", value, |request| {
        let accepted = Accepted::of(&request.fields);
        assert_eq!(accepted.any(), accepted.choose(|_| true).is_some());
        let text = String::from_utf8_lossy(value).to_ascii_lowercase();
        for available in Coding::ALL {
            if let Some(chosen) = accepted.choose(|coding| coding == available) {
                assert_eq!(chosen, available);
                assert!(text.contains(chosen.token()) || text.contains('*'));
            }
        }
    });
});
