//! Selected ranges are few, not empty, within the length, and share no byte.
#![no_main]

use highwater_fuzz::{CURRENT, with_field};
use highwater_http::range::{Selection, select};

const MAX_RANGES: usize = 4;

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    with_field("Range", value, |request| {
        for len in [0, 1, 100, u64::MAX] {
            let mut ranges = match select(request, &CURRENT, len, MAX_RANGES) {
                Selection::Whole | Selection::Unsatisfiable => continue,
                Selection::One(range) => Vec::from([range]),
                Selection::Many(ranges) => ranges,
            };
            ranges.sort_by_key(|range| range.start);
            assert!((1..=MAX_RANGES).contains(&ranges.len()));
            assert!(
                ranges
                    .iter()
                    .all(|range| range.start < range.end && range.end <= len)
            );
            assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
        }
    });
});
