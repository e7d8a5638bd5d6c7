//! A file's text, however it was saved: gzipped or not, UTF-8 or UTF-16, with any line ending.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;

/// Servers refuse a request line that is far shorter.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Without its ending, and without space at either end.
pub struct Line {
    pub number: u64,
    pub text: Vec<u8>,
    /// The line was too long to keep, or stands for a rest that could not be read.
    pub is_broken: bool,
}

/// The lines that are not blank.
pub struct Lines {
    /// `None` after an error.
    reader: Option<io::Result<Box<dyn BufRead>>>,
    endings: u64,
    after_return: bool,
}

/// Has a position of its own, so that several threads can read one open file.
struct Cursor {
    file: Arc<File>,
    offset: u64,
}

pub fn decoded(file: &Arc<File>) -> io::Result<Box<dyn BufRead>> {
    let file = Arc::clone(file);
    let mut reader: Box<dyn BufRead> = Box::new(BufReader::new(Cursor { file, offset: 0 }));
    if reader.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        reader = Box::new(BufReader::new(MultiGzDecoder::new(reader)));
    }
    Ok(Box::new(BufReader::new(crate::text::decode(reader))))
}

impl Lines {
    pub fn new(file: &Arc<File>) -> Self {
        Self {
            reader: Some(decoded(file)),
            endings: 0,
            after_return: false,
        }
    }

    fn read(&mut self, reader: &mut dyn BufRead) -> io::Result<Option<Line>> {
        let mut text = Vec::new();
        loop {
            let (buffer, number) = (reader.fill_buf()?, self.endings + 1);
            let end = memchr::memchr2(b'\r', b'\n', buffer);
            let (length, at_the_end) = (end.unwrap_or(buffer.len()), buffer.is_empty());
            text.extend_from_slice(&buffer[..length.min(MAX_LINE_BYTES - text.len())]);
            let ending = end.map(|end| buffer[end]);
            let ends_a_pair = self.after_return && length == 0 && ending == Some(b'\n');
            self.endings += u64::from(ending.is_some() && !ends_a_pair);
            self.after_return = ending == Some(b'\r');
            reader.consume(length + usize::from(ending.is_some()));
            if ending.is_none() && !at_the_end {
                continue;
            }
            match trim(&text) {
                [] if at_the_end => return Ok(None),
                [] => text.clear(),
                trimmed => {
                    return Ok(Some(Line {
                        number,
                        is_broken: text.len() == MAX_LINE_BYTES,
                        text: trimmed.to_vec(),
                    }));
                }
            }
        }
    }
}

/// Also takes off the invisible characters that copying text and joining files leave behind.
fn trim(text: &[u8]) -> &[u8] {
    let is_invisible = |c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}');
    str::from_utf8(text).map_or(text.trim_ascii(), |text| {
        text.trim_matches(is_invisible).as_bytes()
    })
}

impl Iterator for Lines {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        let read = self.reader.take()?.and_then(|mut reader| {
            let line = self.read(&mut reader)?;
            self.reader = Some(Ok(reader));
            Ok(line)
        });
        read.unwrap_or_else(|error| {
            Some(Line {
                number: self.endings + 1,
                text: format!("(the file cannot be read from here on: {error})").into(),
                is_broken: true,
            })
        })
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
