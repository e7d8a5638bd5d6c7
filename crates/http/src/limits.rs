//! How large a message may be.

/// The bounds on one message. A message exactly at a bound is accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The whole head, through its final blank line. Values above 4 GiB act as 4 GiB.
    pub head_bytes: usize,
    /// Field lines in the head. Values above 65,535 act as 65,535.
    pub fields: usize,
    /// The request target.
    pub target_bytes: usize,
    /// A request's body, without its chunk framing.
    pub body_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            head_bytes: 64 << 10,
            fields: 200,
            target_bytes: 16 << 10,
            body_bytes: 1 << 30,
        }
    }
}
