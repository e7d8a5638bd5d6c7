//! Whatever request head we accept, `httparse` reads in the same way. We refuse more than it does.
#![no_main]

use highwater_fuzz::LIMITS;
use highwater_http::{HeadScanner, Version};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let index = &mut Default::default();
    let Ok(Some((ours, len))) = HeadScanner::default().request(input, &LIMITS, index) else {
        return;
    };
    let mut fields = [httparse::EMPTY_HEADER; LIMITS.fields];
    let mut theirs = httparse::Request::new(&mut fields);
    match theirs.parse(input) {
        Ok(status) => assert_eq!(status, httparse::Status::Complete(len)),
        // It knows no HTTP/1.2, and wants a target in UTF-8.
        Err(httparse::Error::Version) => {
            let line = input.trim_ascii_start().split(|&byte| byte == b'\r').next();
            return assert!(matches!(line, Some([.., b'2'..=b'9'])));
        }
        Err(httparse::Error::Token) if str::from_utf8(ours.target).is_err() => return,
        Err(error) => panic!("only httparse refuses it: {error}"),
    }
    assert_eq!(theirs.method, Some(ours.method_name));
    assert_eq!(theirs.path.map(str::as_bytes), Some(ours.target));
    assert_eq!(theirs.version == Some(0), ours.version == Version::Http10);
    let fields = theirs.headers.iter();
    assert!(
        fields
            .map(|it| (it.name.as_bytes(), it.value))
            .eq(ours.fields.iter())
    );
});
