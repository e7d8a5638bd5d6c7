//! A chunked body decodes the same however it is split, always advances, and keeps to its limit.
#![no_main]

use highwater_fuzz::LIMITS;
use highwater_http::{BodyDecoder, Framing, Refusal};

/// The content, and how many bytes were left over.
fn decode(mut input: &[u8], read_size: usize) -> (Vec<u8>, Result<usize, Refusal>) {
    let mut decoder = BodyDecoder::new(Framing::Chunked, LIMITS.body_bytes);
    let mut content = Vec::new();
    while !decoder.is_done() && !input.is_empty() {
        match decoder.decode(&input[..input.len().min(read_size)]) {
            Ok((consumed, bytes)) => {
                assert!(consumed > 0);
                content.extend(bytes);
                input = &input[consumed..];
            }
            Err(refusal) => return (content, Err(refusal)),
        }
    }
    (content, Ok(input.len()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = decode(input, usize::MAX);
    assert!(whole.0.len() as u64 <= LIMITS.body_bytes);
    assert_eq!(whole, decode(input, 1));
});
