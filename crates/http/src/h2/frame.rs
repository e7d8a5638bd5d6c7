//! The layout of frames (RFC 9113 sections 4 and 6).

/// What a client sends before its first frame (section 3.4).
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The largest payload that every peer takes. We neither ask for nor send a larger one.
pub const MAX_PAYLOAD_BYTES: usize = 16_384;
pub const HEADER_BYTES: usize = 9;

pub const DATA: u8 = 0x0;
pub const HEADERS: u8 = 0x1;
pub const PRIORITY: u8 = 0x2;
pub const RST_STREAM: u8 = 0x3;
pub const SETTINGS: u8 = 0x4;
pub const PUSH_PROMISE: u8 = 0x5;
pub const PING: u8 = 0x6;
pub const GOAWAY: u8 = 0x7;
pub const WINDOW_UPDATE: u8 = 0x8;
pub const CONTINUATION: u8 = 0x9;
/// RFC 9218 section 7.1.
pub const PRIORITY_UPDATE: u8 = 0x10;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
pub const HAS_PRIORITY: u8 = 0x20;

pub mod setting {
    pub const HEADER_TABLE_SIZE: u16 = 0x1;
    pub const ENABLE_PUSH: u16 = 0x2;
    pub const MAX_CONCURRENT_STREAMS: u16 = 0x3;
    pub const INITIAL_WINDOW_SIZE: u16 = 0x4;
    pub const MAX_FRAME_SIZE: u16 = 0x5;
    pub const MAX_HEADER_LIST_SIZE: u16 = 0x6;
    /// RFC 8441 section 3.
    pub const ENABLE_CONNECT_PROTOCOL: u16 = 0x8;
    /// RFC 9218 section 2.1.
    pub const NO_RFC7540_PRIORITIES: u16 = 0x9;
}

pub type StreamId = u32;
/// The largest stream id, and the largest flow-control window.
pub const MAX_31_BITS: u32 = (1 << 31) - 1;

/// Why a stream or a connection ends (section 7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorCode(pub u32);

impl ErrorCode {
    pub const NO_ERROR: Self = Self(0x0);
    pub const PROTOCOL_ERROR: Self = Self(0x1);
    pub const INTERNAL_ERROR: Self = Self(0x2);
    pub const FLOW_CONTROL_ERROR: Self = Self(0x3);
    pub const STREAM_CLOSED: Self = Self(0x5);
    pub const FRAME_SIZE_ERROR: Self = Self(0x6);
    pub const REFUSED_STREAM: Self = Self(0x7);
    pub const CANCEL: Self = Self(0x8);
    pub const COMPRESSION_ERROR: Self = Self(0x9);
    pub const ENHANCE_YOUR_CALM: Self = Self(0xb);
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: StreamId,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes a frame off the front of `input`, if all of it is there.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, ErrorCode> {
        let Some((&[high, middle, low, kind, flags, ref id @ ..], rest)) =
            input.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let len = u32::from_be_bytes([0, high, middle, low]) as usize;
        if len > MAX_PAYLOAD_BYTES {
            return Err(ErrorCode::FRAME_SIZE_ERROR);
        }
        Ok(rest.split_at_checked(len).map(|(payload, rest)| {
            *input = rest;
            Self {
                kind,
                flags,
                stream: u31(*id),
                payload,
            }
        }))
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of a DATA or HEADERS frame, without its padding.
    #[inline]
    pub fn unpadded(&self) -> Result<&'a [u8], ErrorCode> {
        if !self.has(PADDED) {
            return Ok(self.payload);
        }
        let (&padding, rest) = (self.payload.split_first()).ok_or(ErrorCode::FRAME_SIZE_ERROR)?;
        let len = rest.len().checked_sub(padding.into());
        Ok(&rest[..len.ok_or(ErrorCode::PROTOCOL_ERROR)?])
    }

    /// The payload of a frame that has a fixed size.
    pub fn fixed<const N: usize>(&self) -> Result<[u8; N], ErrorCode> {
        self.payload.try_into().or(Err(ErrorCode::FRAME_SIZE_ERROR))
    }
}

/// A number whose top bit is reserved.
#[inline]
pub fn u31(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & MAX_31_BITS
}

#[inline]
pub fn header(kind: u8, flags: u8, stream: StreamId, len: usize) -> [u8; HEADER_BYTES] {
    let ([_, high, middle, low], id) = ((len as u32).to_be_bytes(), stream.to_be_bytes());
    [high, middle, low, kind, flags, id[0], id[1], id[2], id[3]]
}

pub fn write(kind: u8, flags: u8, stream: StreamId, payload: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&header(kind, flags, stream, payload.len()));
    out.extend_from_slice(payload);
}
