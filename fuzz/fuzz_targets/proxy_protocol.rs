//! A PROXY header lies within its input, and is known neither sooner nor later than at its end.
#![no_main]

use highwater_http::proxy_protocol::{MAX_HEADER_BYTES, parse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match parse(input) {
        Ok(Some(header)) => {
            assert_eq!(parse(&input[..header.len]), Ok(Some(header)));
            assert_eq!(parse(&input[..header.len - 1]), Ok(None));
        }
        Ok(None) => assert!(input.len() < MAX_HEADER_BYTES),
        Err(_) => assert!(parse(&[input, b"\r\n"].concat()).is_err()),
    }
});
