//! Where HTTP/2's frames begin, and of what kind they are (RFC 9113 section 4.1).
//!
//! That is enough to meter what a client sends before anything is spent on it. Payloads are skipped.

/// A client's connection preface (RFC 9113 section 3.4).
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const HEADER_BYTES: usize = 9;
const END_HEADERS: u8 = 0x4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Data,
    /// HEADERS or CONTINUATION.
    Head,
    Reset,
    /// Any other, known or not.
    Control,
}

/// Follows what a client sends, from the preface on, however it is split.
#[derive(Clone, Copy, Debug)]
pub struct Walker {
    header: [u8; HEADER_BYTES],
    header_len: usize,
    payload_left: usize,
    /// Whether the last frame was part of a head, and if so whether another must follow it.
    head_continues: Option<bool>,
}

impl Default for Walker {
    fn default() -> Self {
        Self {
            header: [0; HEADER_BYTES],
            header_len: 0,
            payload_left: PREFACE.len(),
            head_continues: None,
        }
    }
}

impl Walker {
    /// Calls `on_frame` for each frame whose header ends in `input`.
    pub fn walk(&mut self, mut input: &[u8], mut on_frame: impl FnMut(Kind)) {
        loop {
            let skipped = self.payload_left.min(input.len());
            self.payload_left -= skipped;
            input = &input[skipped..];
            let taken = input.len().min(HEADER_BYTES - self.header_len);
            self.header[self.header_len..][..taken].copy_from_slice(&input[..taken]);
            self.header_len += taken;
            input = &input[taken..];
            if self.header_len < HEADER_BYTES {
                return;
            }
            let [high, middle, low, code, flags, ..] = self.header;
            let kind = match code {
                0x0 => Kind::Data,
                0x1 | 0x9 => Kind::Head,
                0x3 => Kind::Reset,
                _ => Kind::Control,
            };
            self.header_len = 0;
            self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
            self.head_continues = (kind == Kind::Head).then_some(flags & END_HEADERS == 0);
            on_frame(kind);
        }
    }

    /// Whether a head has begun and is not yet whole.
    pub fn is_in_head(&self) -> bool {
        self.head_continues
            .is_some_and(|continues| continues || self.payload_left > 0)
    }
}
