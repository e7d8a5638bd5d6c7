//! The few fields of an IP packet that the link needs. No input makes it panic.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

const TCP_HEADER_BYTES: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub protocol: u8,
    /// The ports are 0 in fragments, and in protocols other than TCP and UDP.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub segment: Option<Segment>,
}

/// A TCP header.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    sequence: u32,
    flags: u8,
    payload_bytes: usize,
    /// Where the header lies in the packet, with its options.
    header: Range<usize>,
}

impl Packet {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (source, destination, protocol, start, whole): (IpAddr, IpAddr, _, _, _) =
            match bytes.first()? >> 4 {
                4 => (
                    array::<4>(bytes, 12)?.into(),
                    array::<4>(bytes, 16)?.into(),
                    bytes[9],
                    Some(usize::from(bytes[0] & 15) * 4).filter(|&length| length >= 20)?,
                    word(bytes, 6)? & 0x3fff == 0,
                ),
                6 => (
                    array::<16>(bytes, 8)?.into(),
                    array::<16>(bytes, 24)?.into(),
                    bytes[6],
                    40,
                    true,
                ),
                _ => return None,
            };
        let ports = match protocol {
            TCP | UDP if whole => (word(bytes, start)?, word(bytes, start + 2)?),
            _ => (0, 0),
        };
        let segment = match protocol {
            TCP if whole => Some(Segment::parse(bytes, start)?),
            _ => None,
        };
        Some(Self {
            protocol,
            source: (source, ports.0).into(),
            destination: (destination, ports.1).into(),
            segment,
        })
    }

    /// Lowers the segment size that a SYN offers, so that its peer's packets fit `mtu`, as a
    /// router before a narrow link does. A checksum that is not yet computed is left alone.
    pub fn clamp_segment_size(&self, bytes: &mut [u8], mtu: u16, has_checksum: bool) {
        let Some(syn) = self.segment.as_ref().filter(|segment| segment.is_syn()) else {
            return;
        };
        let header = &mut bytes[syn.header.clone()];
        let largest = mtu.saturating_sub(if self.source.is_ipv4() { 40 } else { 60 });
        let Some((at, offered)) = find_segment_size(header).filter(|found| found.1 > largest)
        else {
            return;
        };
        header[at..at + 2].copy_from_slice(&largest.to_be_bytes());
        if has_checksum {
            // RFC 1624, section 3. At an odd offset a value enters the sum with its bytes swapped.
            let aligned = |value: u16| value.rotate_left(at as u32 % 2 * 8);
            let old = u16::from_be_bytes([header[16], header[17]]);
            let sum = add(add(!old, !aligned(offered)), aligned(largest));
            header[16..18].copy_from_slice(&(!sum).to_be_bytes());
        }
    }
}

impl Segment {
    fn parse(bytes: &[u8], start: usize) -> Option<Self> {
        let fixed = array::<TCP_HEADER_BYTES>(bytes, start)?;
        let length = usize::from(fixed[12] >> 4) * 4;
        (length >= TCP_HEADER_BYTES).then_some(Self {
            sequence: u32::from_be_bytes(array(&fixed, 4)?),
            flags: fixed[13],
            payload_bytes: bytes.len().checked_sub(start + length)?,
            header: start..start + length,
        })
    }

    pub fn is_fin(&self) -> bool {
        self.flags & 0x01 != 0
    }

    pub fn is_syn(&self) -> bool {
        self.flags & 0x02 != 0
    }

    pub fn is_reset(&self) -> bool {
        self.flags & 0x04 != 0
    }

    /// The sequence number after this segment, unless it takes up none.
    pub fn end(&self) -> Option<u32> {
        let length = self.payload_bytes as u32 + u32::from(self.is_syn() || self.is_fin());
        (length > 0).then(|| self.sequence.wrapping_add(length))
    }
}

/// The offset and the value of the maximum-segment-size option.
fn find_segment_size(header: &[u8]) -> Option<(usize, u16)> {
    let mut at = TCP_HEADER_BYTES;
    loop {
        match header.get(at..)? {
            [1, ..] => at += 1,
            [2, 4, ..] => return Some((at + 2, word(header, at + 2)?)),
            [3..=255, length @ 2..=255, ..] => at += usize::from(*length),
            _ => return None,
        }
    }
}

/// One's complement addition.
fn add(a: u16, b: u16) -> u16 {
    let (sum, carry) = a.overflowing_add(b);
    sum + u16::from(carry)
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(u16::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn sum(bytes: &[u8]) -> u16 {
        let words = (0..bytes.len()).step_by(2).filter_map(|at| word(bytes, at));
        words.fold(0, add) % 0xffff
    }

    proptest! {
        #[test]
        fn no_bytes_make_it_panic(
            first in prop_oneof![Just(0x45), Just(0x60), any::<u8>()],
            mut bytes in vec(prop_oneof![0..8u8, any::<u8>()], 10..120),
        ) {
            (bytes[0], bytes[9]) = (first, TCP);
            (bytes[6], bytes[7]) = (if first == 0x60 { TCP } else { 0 }, 0);
            if let Some(packet) = Packet::parse(&bytes) {
                packet.clamp_segment_size(&mut bytes, 536, true);
                prop_assert_eq!(Packet::parse(&bytes), Some(packet));
            }
        }

        #[test]
        fn clamping_keeps_the_checksum_right(
            padding in 0..4usize, offered: u16, checksum: u16, mtu in 256..9000u16,
        ) {
            let mut syn = [1; 48];
            (syn[0], syn[6], syn[7], syn[9], syn[32], syn[33]) = (0x45, 0, 0, TCP, 0x70, 2);
            syn[36..38].copy_from_slice(&checksum.to_be_bytes());
            syn[40 + padding..][..4].copy_from_slice(&[[2, 4], offered.to_be_bytes()].concat());
            let before = sum(&syn);
            Packet::parse(&syn).unwrap().clamp_segment_size(&mut syn, mtu, true);
            prop_assert_eq!(word(&syn, 42 + padding), Some(offered.min(mtu - 40)));
            prop_assert_eq!(sum(&syn), before);
        }
    }
}
