//! Nothing that comes before a proxy's own entry changes who the client is.
#![no_main]

use highwater_fuzz::with_field;
use highwater_http::forwarded::{Field, read};

libfuzzer_sys::fuzz_target!(|forged: &[u8]| {
    if forged.contains(&b'\n') {
        return;
    }
    for (field, name, entry) in [
        (Field::XForwardedFor, "X-Forwarded-For", ", 192.0.2.1"),
        (Field::Forwarded, "Forwarded", ", for=192.0.2.1"),
    ] {
        with_field(name, &[forged, entry.as_bytes()].concat(), |request| {
            read(&request.fields, field, |_| true);
            let word = read(&request.fields, field, |_| false);
            assert_eq!(word.client, Some([192, 0, 2, 1].into()));
        });
    }
});
