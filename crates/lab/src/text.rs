//! Reads the text files that users write or save. Every reader of the lab goes through [`decode`].

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// All of [`decode`]'s output, for formats that allow bytes that are not UTF-8.
pub fn read_bytes(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decode(source).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A whole text file. The error for any other encoding names the first line that is not text.
pub fn read(path: &Path) -> io::Result<String> {
    let bytes = read_bytes(File::open(path)?)?;
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let valid = valid.split('\0').next().unwrap_or_default();
    if valid.len() < bytes.len() {
        let line = valid.matches('\n').count() + 1;
        let reason = format!("line {line} is not UTF-8 text: save it as UTF-8");
        return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
    }
    Ok(valid.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_saved(bytes: &[u8]) -> io::Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        read(file.path())
    }

    #[test]
    fn a_file_reads_the_same_in_every_unicode_encoding() {
        let (text, marked) = ("é\n𝄞", "\u{feff}é\n𝄞");
        for bytes in [
            Vec::from(text),
            Vec::from(marked),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(read_saved(&bytes).unwrap(), text);
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        for bytes in [&b"a\ncaf\xe9\n"[..], b"a\nb\0"] {
            let error = read_saved(bytes).unwrap_err().to_string();
            assert!(error.starts_with("line 2 is not UTF-8"), "{error}");
        }
    }
}
