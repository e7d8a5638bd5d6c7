//! HTTP/2's frames are found in the same places however the bytes are split.
#![no_main]

use highwater_http::frames::{Kind, Walker};

fn walk(input: &[u8], read_size: usize) -> (Vec<Kind>, bool) {
    let (mut walker, mut kinds) = (Walker::default(), Vec::new());
    for read in input.chunks(read_size) {
        walker.walk(read, |kind| kinds.push(kind));
    }
    (kinds, walker.is_in_head())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(walk(input, usize::MAX), walk(input, 1));
});
