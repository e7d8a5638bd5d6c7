//! No bytes make the link's packet parser panic, and clamping a SYN changes nothing that it reads.
#![no_main]

use highwater_lab::link::packet::Packet;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(packet) = Packet::parse(bytes) {
        let mut clamped = bytes.to_vec();
        packet.clamp_segment_size(&mut clamped, 536, true);
        assert_eq!(Packet::parse(&clamped), Some(packet));
    }
});
