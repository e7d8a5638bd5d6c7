//! A response head reads the same however it is split.
#![no_main]

use highwater_fuzz::{LIMITS, scan_both_ways};
use highwater_http::Framing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((head, len)) = scan_both_ways(input, |scanner, input| {
        scanner.response(input, false, &LIMITS)
    }) else {
        return;
    };
    assert!(len <= LIMITS.head_bytes && input[..len].ends_with(b"\n"));
    assert!(head.status.has_body() || head.framing == Framing::None);
    assert!(!head.keep_alive || head.framing != Framing::UntilClose);
});
