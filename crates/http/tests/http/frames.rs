use highwater_http::frames::{Kind, PREFACE, Walker};
use proptest::prelude::*;

use crate::{read_sizes, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn frames_are_found_however_the_bytes_are_split(
        frames in prop::collection::vec((0..12u8, any::<u8>(), 0..300usize), 1..8),
        sizes in read_sizes(),
    ) {
        let mut bytes = PREFACE.to_vec();
        for &(code, flags, len) in &frames {
            bytes.extend(&(len as u32).to_be_bytes()[1..]);
            bytes.extend([code, flags, 0, 0, 0, 1]);
            bytes.extend(vec![code; len]);
        }
        let (mut walker, mut found, mut rest) = (Walker::default(), Vec::new(), &bytes[..]);
        for size in sizes.iter().cycle() {
            let Some(read) = rest.chunks(*size).next() else { break };
            walker.walk(read, |kind| found.push(kind));
            rest = &rest[read.len()..];
        }
        let kinds: Vec<Kind> = frames.iter().map(|frame| match frame.0 {
            0 => Kind::Data,
            1 | 9 => Kind::Head,
            3 => Kind::Reset,
            _ => Kind::Control,
        }).collect();
        let is_open = kinds.last() == Some(&Kind::Head) && frames[frames.len() - 1].1 & 4 == 0;
        prop_assert_eq!(found, kinds);
        prop_assert_eq!(walker.is_in_head(), is_open);
    }
}
