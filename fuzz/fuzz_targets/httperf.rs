//! No `--wlog` or `--wsesslog` file yields an empty session, or a call that breaks its request line.
#![no_main]

use highwater_lab::httperf::logs::{parse_sessions, parse_uris};

fn is_one_word(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|&byte| byte > b' ' && byte != 0x7f)
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for uri in parse_uris(file).unwrap_or_default() {
        assert!(is_one_word(&uri));
    }
    for session in parse_sessions(file).unwrap_or_default() {
        assert!(session.first().is_some_and(|burst| !burst.calls.is_empty()));
        for call in session.into_iter().flat_map(|burst| burst.calls) {
            assert!(is_one_word(&call.uri));
            assert!(call.method.is_none_or(|name| is_one_word(name.as_bytes())));
        }
    }
});
