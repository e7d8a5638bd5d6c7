//! Message bodies: where one ends, and which of its bytes are content (RFC 9112 sections 6 and 7).
//!
//! The decoder keeps no input, so a caller can drop whatever it reports as consumed.

use crate::syntax::{TOKEN, hex_digit, is_text};
use crate::{Refusal, Status};

pub const BODY_TOO_LARGE: Refusal = Refusal::new(
    Status::CONTENT_TOO_LARGE,
    "the body is larger than the body size limit",
);

/// The most chunk framing (sizes, extensions and trailers) that may arrive ahead of content. Each
/// content byte lowers the count again, so every chunk may carry a signature, but a body cannot be
/// mostly padding.
const MAX_OVERHEAD_BYTES: u16 = 16 << 10;
/// The framing that each chunk is allowed for free: enough for a zero-padded size and two CRLFs.
const OVERHEAD_BYTES_PER_CHUNK: u64 = 20;

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// There is no body, or its length is zero.
    None,
    Length(u64),
    Chunked,
    /// The body ends with the connection. Only a response can be framed so.
    UntilClose,
}

/// Takes a body's content out of the bytes that follow its head.
#[derive(Clone, Copy, Debug)]
pub struct BodyDecoder {
    /// Content still to come in this body or chunk, or the chunk size read so far.
    remaining: u64,
    /// Content that the limit still allows.
    allowed: u64,
    overhead: u16,
    state: State,
    /// Accepts a bare LF for CRLF, and white space after a chunk size.
    is_lenient: bool,
}

/// What the next byte should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Sized,
    UntilClose,
    SizeStart,
    Size,
    SpaceAfterSize,
    Extension,
    Quoted,
    Escaped,
    SizeLf,
    Chunk,
    ChunkCr,
    ChunkLf,
    TrailerStart,
    TrailerName,
    TrailerValue,
    TrailerLf,
    LastLf,
    Done,
}

impl BodyDecoder {
    pub fn new(framing: Framing, max_bytes: u64) -> Self {
        let (state, remaining) = match framing {
            Framing::None | Framing::Length(0) => (State::Done, 0),
            Framing::Length(len) => (State::Sized, len),
            Framing::Chunked => (State::SizeStart, 0),
            Framing::UntilClose => (State::UntilClose, 0),
        };
        Self {
            remaining,
            allowed: max_bytes,
            overhead: 0,
            state,
            is_lenient: false,
        }
    }

    /// A decoder for a response. It also accepts malformed framing that is unambiguous.
    pub fn for_response(framing: Framing) -> Self {
        Self {
            is_lenient: true,
            ..Self::new(framing, u64::MAX)
        }
    }

    /// Returns how much of `input` it consumed, and the content in that part, which may be empty.
    ///
    /// It consumes at least one byte of any input until the body is done, and none after that.
    /// Trailers are checked and dropped.
    pub fn decode<'a>(&mut self, input: &'a [u8]) -> Result<(usize, &'a [u8]), Refusal> {
        self.decode_with(input, |_| {})
    }

    /// Like [`Self::decode`], and appends to `trailers`, which are whole lines once it is done.
    pub fn decode_with_trailers<'a>(
        &mut self,
        input: &'a [u8],
        trailers: &mut Vec<u8>,
    ) -> Result<(usize, &'a [u8]), Refusal> {
        self.decode_with(input, |byte| trailers.push(byte))
    }

    fn decode_with<'a>(
        &mut self,
        input: &'a [u8],
        mut on_trailer: impl FnMut(u8),
    ) -> Result<(usize, &'a [u8]), Refusal> {
        for (at, &byte) in input.iter().enumerate() {
            match self.state {
                State::Done => return Ok((at, &[])),
                State::Sized | State::Chunk | State::UntilClose => {
                    let content = self.content(&input[at..])?;
                    return Ok((at + content.len(), content));
                }
                State::SizeLf | State::ChunkLf | State::TrailerLf | State::LastLf => {
                    self.step(byte, &mut on_trailer)?
                }
                _ => {
                    if byte == b'\n' && self.is_lenient {
                        self.step(b'\r', &mut on_trailer)?;
                    }
                    self.step(byte, &mut on_trailer)?;
                }
            }
        }
        Ok((input.len(), &[]))
    }

    /// Takes one byte of chunk framing.
    fn step(&mut self, byte: u8, on_trailer: &mut impl FnMut(u8)) -> Result<(), Refusal> {
        use State::{TrailerLf, TrailerName, TrailerValue};
        let was_in_trailer = matches!(self.state, TrailerName | TrailerValue | TrailerLf);
        self.state = self.after_framing(byte)?;
        if was_in_trailer || self.state == TrailerName {
            on_trailer(byte);
        }
        Ok(())
    }

    /// Whether the whole body has been consumed. Never true for [`Framing::UntilClose`].
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    fn content<'a>(&mut self, input: &'a [u8]) -> Result<&'a [u8], Refusal> {
        if self.remaining > self.allowed || self.allowed == 0 {
            return Err(BODY_TOO_LARGE);
        }
        let mut len = self.allowed.min(input.len() as u64);
        if self.state != State::UntilClose {
            len = len.min(self.remaining);
            self.remaining -= len;
        }
        self.allowed -= len;
        self.state = match (self.state, self.remaining) {
            (State::Sized, 0) => State::Done,
            (State::Chunk, 0) => State::ChunkCr,
            (state, _) => state,
        };
        Ok(&input[..len as usize])
    }

    /// The state after one byte of chunk framing.
    fn after_framing(&mut self, byte: u8) -> Result<State, Refusal> {
        use State::*;

        if self.overhead == MAX_OVERHEAD_BYTES {
            return Err(match self.state {
                TrailerStart | TrailerName | TrailerValue | TrailerLf | LastLf => {
                    Refusal::new(Status::FIELDS_TOO_LARGE, "trailers are larger than 16 KiB")
                }
                _ => Refusal::malformed("chunk extensions are larger than 16 KiB"),
            });
        }
        self.overhead += 1;

        if let (SizeStart | Size, Some(digit)) = (self.state, hex_digit(byte)) {
            let shifted = self.remaining.checked_mul(16);
            self.remaining = shifted.ok_or(Refusal::malformed("a chunk size overflows"))?;
            self.remaining += u64::from(digit);
            return Ok(Size);
        }
        Ok(match (self.state, byte) {
            (Size | Extension, b'\r') => SizeLf,
            (SpaceAfterSize, b'\r') if self.is_lenient => SizeLf,
            (Size | SpaceAfterSize, b' ' | b'\t') => SpaceAfterSize,
            (Size | SpaceAfterSize, b';') => Extension,
            (SizeStart | Size | SpaceAfterSize, _) => {
                return Err(Refusal::malformed("malformed chunk size"));
            }

            // Quotes are followed because parsers disagree on a line end inside them.
            (Extension, b'"') => Quoted,
            (Extension, _) if is_text(byte) => Extension,
            (Quoted, b'"') => Extension,
            (Quoted, b'\\') => Escaped,
            (Quoted | Escaped, _) if is_text(byte) => Quoted,
            (Extension | Quoted | Escaped, _) => {
                return Err(Refusal::malformed("malformed chunk extension"));
            }

            (SizeLf, b'\n') => self.begin_chunk()?,
            (ChunkCr, b'\r') => ChunkLf,
            (ChunkLf, b'\n') => SizeStart,
            (SizeLf | ChunkCr | ChunkLf, _) => {
                return Err(Refusal::malformed("a chunk or its size lacks a CRLF"));
            }

            (TrailerStart, b'\r') => LastLf,
            (TrailerStart | TrailerName, _) if TOKEN.contains(byte) => TrailerName,
            (TrailerName, b':') => TrailerValue,
            (TrailerValue, b'\r') => TrailerLf,
            (TrailerValue, _) if is_text(byte) => TrailerValue,
            (TrailerLf, b'\n') => TrailerStart,
            (LastLf, b'\n') => Done,
            _ => return Err(Refusal::malformed("malformed trailer")),
        })
    }

    fn begin_chunk(&mut self) -> Result<State, Refusal> {
        if self.remaining > self.allowed {
            return Err(BODY_TOO_LARGE);
        }
        if self.remaining == 0 {
            self.overhead = 0;
            return Ok(State::TrailerStart);
        }
        let earned = self.remaining.saturating_add(OVERHEAD_BYTES_PER_CHUNK);
        self.overhead = u64::from(self.overhead).saturating_sub(earned) as u16;
        Ok(State::Chunk)
    }
}
