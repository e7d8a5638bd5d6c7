//! A request head reads the same however it is split, and what is accepted is unambiguous.
#![no_main]

use highwater_fuzz::{LIMITS, scan_both_ways};
use highwater_http::{Framing, Known, RequestHeadBuf};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((head, len)) = scan_both_ways(input, |scanner, input| {
        let index = &mut Default::default();
        let parsed = scanner.request(input, &LIMITS, index)?;
        Ok(parsed.map(|(request, len)| (RequestHeadBuf::new(&request), len)))
    }) else {
        return;
    };
    let request = head.get();
    assert!(len <= LIMITS.head_bytes && input[..len].ends_with(b"\r\n\r\n"));
    assert!(
        input[..len]
            .windows(2)
            .all(|pair| (pair[0] == b'\r') == (pair[1] == b'\n'))
    );
    assert!(request.path.starts_with(b"/") || request.path == b"*");

    let fields = request.fields;
    let count = |name| fields.named(name).count();
    assert!(fields.iter().count() <= LIMITS.fields && count("host") <= 1);
    assert!(count("content-length") + count("transfer-encoding") <= 1);
    assert_eq!(
        request.framing() == Framing::Chunked,
        count("transfer-encoding") == 1
    );
    for known in Known::ALL {
        assert!(fields.all(known).eq(fields.named(known.name())));
    }
});
