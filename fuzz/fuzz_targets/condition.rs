//! Whatever a condition's value, it can lead only to the outcome that belongs to its field.
#![no_main]

use highwater_fuzz::{CURRENT, with_field};
use highwater_http::condition::{Outcome, evaluate};

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    if value.contains(&b'\n') {
        return;
    }
    for (name, impossible) in [
        ("If-Match", Outcome::NotModified),
        ("If-Unmodified-Since", Outcome::NotModified),
        ("If-None-Match", Outcome::Failed),
        ("If-Modified-Since", Outcome::Failed),
    ] {
        with_field(name, value, |request| {
            assert_ne!(evaluate(request, &CURRENT), impossible)
        });
    }
});
