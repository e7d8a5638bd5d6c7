//! Flow control for what we receive (RFC 9113 section 6.9).

/// Every window's size at the start.
pub const INITIAL_BYTES: u32 = 65_535;

/// The peer may send `size` bytes that the reader has not yet consumed.
#[derive(Clone, Copy)]
pub struct ReceiveWindow {
    pub size: u32,
    /// What the peer may still send.
    available: u32,
    /// Received and not yet consumed.
    pub held: u32,
}

impl ReceiveWindow {
    pub const INITIAL: Self = Self {
        size: INITIAL_BYTES,
        available: INITIAL_BYTES,
        held: 0,
    };

    /// False if the peer has sent more than it may.
    pub fn receive(&mut self, len: u32) -> bool {
        let Some(available) = self.available.checked_sub(len) else {
            return false;
        };
        (self.available, self.held) = (available, self.held + len);
        true
    }

    /// The increment to send, once it is worth a frame.
    pub fn take_update(&mut self) -> Option<u32> {
        let increment = self.size.saturating_sub(self.available + self.held);
        (increment > self.available / 2).then(|| {
            self.available += increment;
            increment
        })
    }
}
