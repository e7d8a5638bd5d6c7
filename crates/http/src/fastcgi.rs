//! The records of FastCGI 1.0, for a server that has one request at a time on a connection.

use crate::{Refusal, Status};

const VERSION: u8 = 1;
const REQUEST_ID: [u8; 2] = [0, 1];
const HEADER_BYTES: usize = 8;
const MAX_CONTENT_BYTES: usize = u16::MAX as usize;
const RESPONDER: u8 = 1;

const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;

const NOT_FASTCGI: Refusal =
    Refusal::new(Status::BAD_GATEWAY, "the back end does not speak FastCGI");
const UNEXPECTED: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end sent a FastCGI record that is no part of the response",
);
const REJECTED: Refusal = Refusal::new(
    Status::BAD_GATEWAY,
    "the back end does not take the role of a FastCGI responder",
);
const OVERLOADED: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the application says that it is overloaded",
);

/// Appends all of a request that comes before its body.
pub fn begin<'a>(
    keeps_connection: bool,
    variables: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
    out: &mut Vec<u8>,
) {
    let flags = u8::from(keeps_connection);
    record(BEGIN_REQUEST, &[0, RESPONDER, flags, 0, 0, 0, 0, 0], out);
    let mut pairs = Vec::new();
    for (name, value) in variables {
        let start = pairs.len();
        for len in [name.len(), value.len()] {
            match len {
                0..128 => pairs.push(len as u8),
                _ => pairs.extend_from_slice(&(len as u32 | 1 << 31).to_be_bytes()),
            }
        }
        pairs.extend_from_slice(name);
        pairs.extend_from_slice(value);
        // PHP cannot read a pair that lies in two records, so only one that fits in none is split.
        if pairs.len() > MAX_CONTENT_BYTES {
            records(PARAMS, &pairs[..start], out);
            pairs.drain(..start);
        }
    }
    records(PARAMS, &pairs, out);
    record(PARAMS, b"", out);
}

/// Appends a piece of the request's body.
pub fn body(piece: &[u8], out: &mut Vec<u8>) {
    records(STDIN, piece, out);
}

/// Appends the end of the request.
pub fn end(out: &mut Vec<u8>) {
    record(STDIN, b"", out);
}

fn records(kind: u8, stream: &[u8], out: &mut Vec<u8>) {
    for content in stream.chunks(MAX_CONTENT_BYTES) {
        record(kind, content, out);
    }
}

fn record(kind: u8, content: &[u8], out: &mut Vec<u8>) {
    let [high, low] = (content.len() as u16).to_be_bytes();
    out.extend_from_slice(&[VERSION, kind, REQUEST_ID[0], REQUEST_ID[1], high, low, 0, 0]);
    out.extend_from_slice(content);
}

/// A piece of a response. `Output` and `Errors` are never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Output(&'a [u8]),
    Errors(&'a [u8]),
    End,
}

/// Reads one response, however it is split, and holds none of its content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    header: [u8; HEADER_BYTES],
    header_len: usize,
    content_left: usize,
    padding_left: usize,
    /// The `protocolStatus` of the last record.
    protocol_status: u8,
}

impl Decoder {
    /// Returns how much of `input` it consumed, at least one byte of any, and the part in it.
    /// Not to be called after [`Part::End`] or an error.
    pub fn decode<'a>(&mut self, input: &'a [u8]) -> Result<(usize, Option<Part<'a>>), Refusal> {
        let (used, mut part) = if self.header_len < HEADER_BYTES {
            (self.read_header(input)?, None)
        } else if self.content_left > 0 {
            let content = &input[..input.len().min(self.content_left)];
            (content.len(), self.read_content(content))
        } else {
            let used = input.len().min(self.padding_left);
            self.padding_left -= used;
            (used, None)
        };
        if self.header_len == HEADER_BYTES && self.content_left + self.padding_left == 0 {
            self.header_len = 0;
            if self.header[1] == END_REQUEST {
                part = match self.protocol_status {
                    0 => Some(Part::End),
                    2 => return Err(OVERLOADED),
                    _ => return Err(REJECTED),
                };
            }
        }
        Ok((used, part))
    }

    fn read_header(&mut self, input: &[u8]) -> Result<usize, Refusal> {
        let used = input.len().min(HEADER_BYTES - self.header_len);
        self.header[self.header_len..][..used].copy_from_slice(&input[..used]);
        self.header_len += used;
        let [version, kind, id @ .., high, low, padding, _] = self.header;
        if self.header_len > 0 && version != VERSION {
            return Err(NOT_FASTCGI);
        }
        if self.header_len == HEADER_BYTES {
            self.content_left = u16::from_be_bytes([high, low]).into();
            self.padding_left = padding.into();
            if id != REQUEST_ID
                || !matches!(
                    (kind, self.content_left),
                    (STDOUT | STDERR, _) | (END_REQUEST, 8)
                )
            {
                return Err(UNEXPECTED);
            }
        }
        Ok(used)
    }

    fn read_content<'a>(&mut self, content: &'a [u8]) -> Option<Part<'a>> {
        /// Only three reserved bytes follow the status.
        const STATUS_FROM_END: usize = 4;
        let status_at = self.content_left.checked_sub(STATUS_FROM_END);
        self.content_left -= content.len();
        match self.header[1] {
            _ if content.is_empty() => None,
            STDOUT => Some(Part::Output(content)),
            STDERR => Some(Part::Errors(content)),
            _ => {
                if let Some(&protocol_status) = status_at.and_then(|at| content.get(at)) {
                    self.protocol_status = protocol_status;
                }
                None
            }
        }
    }
}
