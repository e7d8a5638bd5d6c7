use std::collections::BTreeSet;

use highwater_http::range::{Selection, Selection::*, select};
use proptest::prelude::*;

use crate::conditions::{CURRENT, fill};
use crate::{seeded, with_request};

fn selection(method: &str, fields: &str, len: u64) -> Selection {
    with_request(method, &fill(fields), |request| {
        select(request, &CURRENT, len, 4)
    })
}

#[test]
fn ranges_are_resolved_against_the_length() {
    for (range, len, expected) in [
        ("bytes=0-0", 10, One(0..1)),
        ("Bytes=3-", 10, One(3..10)),
        ("bytes=-3", 10, One(7..10)),
        ("bytes=-99999999999999999999999", 10, One(0..10)),
        ("bytes=9-99999999999999999999999", 10, One(9..10)),
        ("bytes=4294967296-", 5 << 30, One(4 << 30..5 << 30)),
        ("bytes=8-9, ,0-1", 10, Many(vec![8..10, 0..2])),
        ("bytes=0-,0-,0-,0-", 10, One(0..10)),
        ("bytes=0-1,20-", 10, One(0..2)),
        ("bytes=10-", 10, Unsatisfiable),
        ("bytes=18446744073709551616-", 10, Unsatisfiable),
        ("bytes=-0", 10, Unsatisfiable),
        ("bytes=0-", 0, Unsatisfiable),
        ("bytes=-1", 0, Whole),
        ("bytes=0-0,2-2,4-4,6-6,8-8", 10, Whole),
        ("bytes=2-1", 10, Whole),
        ("bytes=0-1,a", 10, Whole),
        ("bytes=+1-2", 10, Whole),
        ("bytes=-", 10, Whole),
        ("bytes=", 10, Whole),
        ("lines=0-1", 10, Whole),
        ("bytes=0-1\nRange: bytes=2-3", 10, Whole),
    ] {
        assert_eq!(
            selection("GET", &format!("Range: {range}"), len),
            expected,
            "{range}"
        );
    }
    assert_eq!(selection("HEAD", "Range: bytes=0-1", 10), Whole);
}

#[test]
fn if_range_needs_an_exact_strong_match() {
    for (validator, expected) in [
        ("TAG", One(0..2)),
        ("THEN", One(0..2)),
        ("W/TAG", Whole),
        ("\"other\"", Whole),
        ("*", Whole),
        ("BEFORE", Whole),
        ("AFTER", Whole),
    ] {
        let fields = format!("Range: bytes=0-1\nIf-Range: {validator}");
        assert_eq!(selection("GET", &fields, 10), expected, "{validator}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_byte_that_was_asked_for_is_selected_exactly_once(
        specs in prop::collection::vec((0..3, 0..40u64, 0..10u64), 1..=4),
        len in 1..40u64,
    ) {
        let (mut written, mut wanted) = (Vec::new(), BTreeSet::new());
        for (form, first, count) in specs {
            let last = first + count;
            written.push(match form {
                0 => format!("{first}-{last}"),
                1 => format!("{first}-"),
                _ => format!("-{count}"),
            });
            wanted.extend((0..len).filter(|&at| match form {
                0 => first <= at && at <= last,
                1 => first <= at,
                _ => at + count >= len,
            }));
        }
        let ranges = match selection("GET", &format!("Range: bytes={}", written.join(",")), len) {
            Whole => panic!("a valid Range was ignored"),
            Unsatisfiable => Vec::new(),
            One(range) => Vec::from([range]),
            Many(ranges) => ranges,
        };
        prop_assert!(ranges.iter().all(|range| !range.is_empty()));
        let mut selected: Vec<u64> = ranges.into_iter().flatten().collect();
        selected.sort_unstable();
        prop_assert_eq!(selected, Vec::from_iter(wanted));
    }
}
