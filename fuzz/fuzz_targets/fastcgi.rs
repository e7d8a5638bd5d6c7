//! A FastCGI response reads the same however it is split, and the decoder always moves on.
#![no_main]

use highwater_http::Refusal;
use highwater_http::fastcgi::{Decoder, Part};

/// Fills `streams` with the output and the errors, and says whether the response has ended.
fn decode(input: &[u8], read_size: usize, streams: &mut [Vec<u8>; 2]) -> Result<bool, Refusal> {
    let mut decoder = Decoder::default();
    for mut piece in input.chunks(read_size) {
        while !piece.is_empty() {
            let (used, part) = decoder.decode(piece)?;
            assert!(used > 0);
            piece = &piece[used..];
            match part {
                Some(Part::Output(bytes)) => streams[0].extend(bytes),
                Some(Part::Errors(bytes)) => streams[1].extend(bytes),
                Some(Part::End) => return Ok(true),
                None => {}
            }
        }
    }
    Ok(false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut whole, mut trickled) = Default::default();
    assert_eq!(
        decode(input, usize::MAX, &mut whole),
        decode(input, 1, &mut trickled)
    );
    assert_eq!(whole, trickled);
});
