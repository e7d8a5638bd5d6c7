//! A script's head reads the same however it is split, and its fields stay whole lines.
#![no_main]

use highwater_http::Refusal;
use highwater_http::cgi::{Head, HeadReader};

fn read(input: &[u8], read_size: usize) -> Result<Option<(Head, usize)>, Refusal> {
    let (mut reader, mut before) = (HeadReader::default(), 0);
    for piece in input.chunks(read_size) {
        if let Some((head, used)) = reader.read(piece)? {
            return Ok(Some((head, before + used)));
        }
        before += piece.len();
    }
    Ok(None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = read(input, usize::MAX);
    assert_eq!(whole, read(input, 1));
    if let Ok(Some((Head::Document { status, fields, .. }, _))) = whole {
        assert!(!status.is_interim());
        for line in fields.split_inclusive(|&byte| byte == b'\n') {
            let text = line.strip_suffix(b"\r\n").unwrap();
            assert!(text.contains(&b':') && !text.contains(&b'\r') && !text.contains(&0));
        }
    }
});
