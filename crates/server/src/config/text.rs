//! Turns the operator's files into text. Every text file that the server reads goes through
//! [`Text::decode`].

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Keeps a mistaken path, such as `/dev/zero`, from taking all memory.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub struct Text {
    /// With LF line ends, and U+FFFD for bytes that could not be decoded.
    pub lossy: String,
    is_malformed: bool,
}

impl Text {
    pub fn read(path: &Path) -> io::Result<Self> {
        read_bytes(File::open(path)?).map(|bytes| Self::decode(&bytes))
    }

    /// UTF-8, or the encoding that a byte order mark names.
    pub fn decode(bytes: &[u8]) -> Self {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        Self {
            lossy: text.replace("\r\n", "\n").replace('\r', "\n"),
            is_malformed,
        }
    }

    /// The error is the number of the first line that could not be decoded.
    pub fn strict(self) -> Result<String, usize> {
        match self.lossy.split_once(char::REPLACEMENT_CHARACTER) {
            Some((before, _)) if self.is_malformed => Err(before.split('\n').count()),
            _ => Ok(self.lossy),
        }
    }
}

pub fn read_bytes(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = file.take(MAX_FILE_BYTES + 1);
    if file.read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 64 MiB"));
    }
    Ok(bytes)
}
