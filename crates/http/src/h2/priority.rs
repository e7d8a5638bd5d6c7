//! Which response goes first (RFC 9218).

use crate::list;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priority {
    /// From 0, which goes first, to 7.
    pub urgency: u8,
    /// Whether the stream takes turns with others of its urgency, or is sent whole in id order.
    pub is_incremental: bool,
}

impl Priority {
    /// A client that gives no priority may be a proxy that carries many users' requests, so its
    /// streams take turns and no download holds up the rest (section 13.1).
    pub const UNSPECIFIED: Self = Self {
        urgency: 3,
        is_incremental: true,
    };

    /// The value of a Priority field or a PRIORITY_UPDATE frame. Unknown members are ignored.
    pub fn parse(value: &[u8]) -> Self {
        let mut priority = Self {
            is_incremental: false,
            ..Self::UNSPECIFIED
        };
        for member in list(value) {
            match member.split(|&byte| byte == b';').next() {
                Some([b'u', b'=', digit @ b'0'..=b'7']) => priority.urgency = digit - b'0',
                Some(b"i" | b"i=?1") => priority.is_incremental = true,
                Some(b"i=?0") => priority.is_incremental = false,
                _ => {}
            }
        }
        priority
    }
}
