//! Tables of cases from the RFCs, and seeded properties checked against simple models.

mod bodies;
mod caching;
mod codings;
mod conditions;
mod h2;
mod heads;
mod lenient_paths;
mod paths;
mod proxies;
mod ranges;
mod scripts;

use highwater_http::{FieldIndex, HeadScanner, Limits, RequestHead};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig::with_cases(2000);
    config.failure_persistence = None;
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(9110);
    }
    config
}

/// Scratch space for a parser, which lives as long as any head that borrows it.
fn index() -> &'static mut FieldIndex {
    Box::leak(Box::default())
}

/// Runs `check` on a request that has these field lines, separated by `\n`.
fn with_request<T>(method: &str, fields: &str, check: impl FnOnce(&RequestHead) -> T) -> T {
    let fields: String = fields.lines().map(|line| format!("{line}\r\n")).collect();
    let head = format!("{method} / HTTP/1.1\r\nHost: h\r\n{fields}\r\n");
    let parsed = HeadScanner::default().request(head.as_bytes(), &Limits::default(), index());
    check(&parsed.unwrap().unwrap().0)
}

/// Valid input with up to two bytes overwritten, inserted or removed, mostly meaningful ones.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![prop::sample::select(&b"\r\n \t:;\"\\0f"[..]), any::<u8>()];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), byte, 0..3), 0..3);
    (valid, edits).prop_map(|(mut bytes, edits)| {
        for (index, byte, kind) in edits {
            let at = index.index(bytes.len());
            match kind {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        bytes
    })
}

/// The sizes of successive reads, to be used in a cycle.
fn read_sizes() -> impl Strategy<Value = Vec<usize>> {
    prop_oneof![Just(vec![1]), prop::collection::vec(1..40usize, 1..8)]
}
