//! A decoded path cannot leave its root, and survives being encoded and decoded again.
//! Loosening a lenient path changes nothing.
#![no_main]

use highwater_http::lenient_path::{Reading, normalise};
use highwater_http::path;

libfuzzer_sys::fuzz_target!(|raw: &[u8]| {
    let (mut decoded, mut encoded, mut again) = (Vec::new(), Vec::new(), Vec::new());
    if normalise(raw, &mut decoded) != Reading::Traversal {
        assert_eq!(normalise(&decoded, &mut again), Reading::Whole);
        assert_eq!(decoded, again);
    }
    if path::decode(raw, &mut decoded).is_err() {
        return;
    }
    assert!(decoded.starts_with(b"/") && !decoded.contains(&0));
    assert!(!decoded.windows(2).any(|pair| pair == b"//"));
    assert!(
        !decoded
            .split(|&byte| byte == b'/')
            .any(|name| name == b"." || name == b"..")
    );

    path::encode(&decoded, &mut encoded);
    path::decode(&encoded, &mut again).unwrap();
    assert_eq!(decoded, again);
});
