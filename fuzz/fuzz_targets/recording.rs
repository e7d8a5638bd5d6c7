//! No log, list of URLs or HAR file panics, goes back in time, or breaks a request line.
#![no_main]

use highwater_lab::workload::{InTimeOrder, Recording, Selection, SharedReading};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let Ok(recording) = Recording::open(file.path(), &Selection::default()) else {
        return;
    };
    let calls: Vec<_> = InTimeOrder::new(&recording, &SharedReading::default()).collect();
    assert!(calls.is_sorted_by_key(|(time, _)| *time));
    for (_, call) in calls {
        assert!(call.target.starts_with('/'));
        assert!(call.target.bytes().all(|byte| byte.is_ascii_graphic()));
    }
});
