//! The schedule, on a clock that jumps to the next packet.

use super::Direction::{Down, Up};
use super::*;

const FIN: u8 = 1;
const SYN: u8 = 2;
const ACK: u8 = 16;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn link(spec: &str) -> Emulator {
    Emulator::new(spec.parse().unwrap(), 1)
}

/// A TCP packet of `bytes` bytes, on the connection from `port`.
fn frame(direction: Direction, port: u16, flags: u8, sequence: u32, bytes: usize) -> Vec<u8> {
    let mut frame = vec![0; tun::HEADER_BYTES + bytes];
    let packet = &mut frame[tun::HEADER_BYTES..];
    (packet[0], packet[9], packet[32], packet[33]) = (0x45, 6, 0x50, flags);
    packet[20 + 2 * direction as usize..][..2].copy_from_slice(&port.to_be_bytes());
    packet[24..28].copy_from_slice(&sequence.to_be_bytes());
    frame
}

#[test]
fn each_direction_comes_out_in_order_of_time_and_apart_from_the_other() {
    let mut link = link("50% rtt=3ms jitter=2ms, 50% modem reorder=10%");
    for number in 0..2000 {
        let way = [Up, Down][number as usize % 2];
        let now = Duration::from_micros(37) * number;
        link.admit(
            now,
            way,
            &mut frame(way, number as u16 % 101, ACK, number, 500),
        );
    }
    for way in [Down, Up] {
        let out: Vec<Delayed> = std::iter::from_fn(|| link.release(ms(60_000), &[way])).collect();
        assert!(out.is_sorted() && out.iter().all(|delayed| delayed.direction == way));
        assert_eq!(out.len(), 1000);
    }
}

struct Arrival {
    at: Duration,
    port: u16,
    number: u32,
}

/// Sends `count` packets of 500 bytes on each connection, `gap` apart.
fn cross(
    link: &mut Emulator,
    way: Direction,
    ports: u16,
    count: u32,
    gap: Duration,
) -> Vec<Arrival> {
    for number in 0..count {
        for port in 0..ports {
            link.admit(gap * number, way, &mut frame(way, port, ACK, number, 500));
        }
    }
    let next = || {
        let at = link.next_due(Direction::BOTH)?;
        assert!(
            at.is_zero()
                || link
                    .release(at - Duration::from_nanos(1), Direction::BOTH)
                    .is_none()
        );
        let packet = Packet::parse(&link.release(at, Direction::BOTH)?.frame[tun::HEADER_BYTES..])?;
        let (port, end) = (
            packet.source.port() + packet.destination.port(),
            packet.segment?.end()?,
        );
        Some(Arrival {
            at,
            port,
            number: end - 460,
        })
    };
    std::iter::from_fn(next).collect()
}

fn numbers(arrivals: &[Arrival]) -> Vec<u32> {
    arrivals.iter().map(|arrival| arrival.number).collect()
}

#[test]
fn each_of_5000_connections_has_its_own_bandwidth_in_each_direction() {
    for (way, sending) in [(Down, ms(1)), (Up, ms(10))] {
        let mut link = link("rtt=200ms down=4Mbit up=400kbit");
        let arrivals = cross(&mut link, way, 5000, 4, ms(0));
        assert_eq!((arrivals.len(), link.queued_bytes), (20_000, 0));
        for Arrival { at, number, .. } in arrivals {
            assert_eq!(at, ms(100) + sending * (number + 1));
        }
    }
}

#[test]
fn a_shared_bottleneck_holds_the_sum() {
    let arrivals = cross(&mut link("down=4Mbit shared=400kbit"), Down, 10, 10, ms(0));
    assert_eq!(arrivals[99].at, ms(1001));
}

#[test]
fn a_full_queue_drops_the_tail() {
    let mut link = link("down=4Mbit queue=2200");
    assert_eq!(
        numbers(&cross(&mut link, Down, 1, 20, ms(0))),
        [0, 1, 2, 3, 4]
    );
    assert_eq!(link.counters.queue_drops, 15);
}

#[test]
fn nothing_over_the_mtu_passes() {
    let mut link = link("mtu=499");
    assert!(cross(&mut link, Up, 1, 3, ms(0)).is_empty());
    assert_eq!(link.counters.too_large, 3);
}

#[test]
fn loss_has_its_share_and_its_bursts() {
    for (spec, burst) in [("loss=5%", 1.0 / 0.95), ("loss=5% loss-burst=4", 4.0)] {
        let arrived = numbers(&cross(&mut link(spec), Down, 1, 100_000, ms(0)));
        let lost = 100_000.0 - arrived.len() as f64;
        let bursts = arrived
            .windows(2)
            .filter(|pair| pair[1] > pair[0] + 1)
            .count();
        assert!((lost / 5000.0 - 1.0).abs() < 0.1, "{spec}: {lost}");
        assert!(
            (lost / bursts as f64 / burst - 1.0).abs() < 0.1,
            "{spec}: {bursts}"
        );
    }
}

#[test]
fn the_seed_decides_what_is_lost() {
    let arrived = |seed| {
        let mut link = Emulator::new("loss=20%".parse().unwrap(), seed);
        numbers(&cross(&mut link, Down, 3, 100, ms(0)))
    };
    assert_eq!(arrived(7), arrived(7));
    assert_ne!(arrived(7), arrived(8));
}

#[test]
fn jitter_spreads_the_delay_and_keeps_the_order() {
    let spec = "rtt=100ms jitter=20ms";
    let apart = cross(&mut link(spec), Down, 1, 1000, ms(100));
    let mut delays: Vec<_> = apart
        .iter()
        .map(|a| (a.at - ms(100) * a.number).as_millis())
        .collect();
    delays.sort();
    assert_eq!([delays[0], delays[999]], [40, 59]);
    assert!(numbers(&cross(&mut link(spec), Down, 1, 1000, ms(1))).is_sorted());
}

#[test]
fn a_share_of_packets_is_overtaken() {
    let arrived = numbers(&cross(
        &mut link("rtt=8ms reorder=2%"),
        Down,
        1,
        20_000,
        ms(1) * 3 / 4,
    ));
    let overtaken = arrived.windows(2).filter(|pair| pair[1] < pair[0]).count();
    assert_eq!(arrived.len(), 20_000);
    assert!((340..460).contains(&overtaken), "{overtaken}");
}

#[test]
fn a_connection_keeps_its_kind_in_a_mix() {
    let arrivals = cross(
        &mut link("70% rtt=10ms, 30% rtt=200ms"),
        Down,
        5000,
        2,
        ms(0),
    );
    let mut slow_packets = [0; 5000];
    for arrival in arrivals.iter().filter(|arrival| arrival.at == ms(100)) {
        slow_packets[usize::from(arrival.port)] += 1;
    }
    assert!(!slow_packets.contains(&1));
    let slow = slow_packets.iter().filter(|&&count| count == 2).count();
    assert!((1400..1600).contains(&slow), "{slow}");
}

#[test]
fn coalescing_batches_only_what_the_server_receives() {
    let times = |way| -> Vec<u128> {
        let arrivals = cross(&mut link("rtt=2ms coalesce=3ms"), way, 1, 4, ms(1));
        arrivals
            .iter()
            .map(|arrival| arrival.at.as_millis())
            .collect()
    };
    assert_eq!([times(Up), times(Down)], [[3, 3, 3, 6], [1, 2, 3, 4]]);
}

#[test]
fn lateness_and_retransmissions_are_counted() {
    let mut link = link("rtt=200ms");
    for sequence in [u32::MAX - 99, 0, u32::MAX - 99, 100] {
        link.admit(ms(0), Down, &mut frame(Down, 1, ACK, sequence, 140));
    }
    for now in [100, 104, 105, 150] {
        link.release(ms(now), Direction::BOTH).unwrap();
    }
    assert_eq!((link.counters.retransmissions, link.counters.late), (1, 2));
}

#[test]
fn only_open_connections_are_remembered() {
    let mut link = link("4g");
    let whole = [(Up, SYN), (Down, SYN | ACK), (Down, FIN), (Up, FIN)];
    for (port, packets) in [(1, &whole[..]), (2, &whole[..2]), (3, &whole[..1])] {
        for &(way, flags) in packets {
            link.admit(ms(0), way, &mut frame(way, port, flags, 0, 40));
        }
    }
    link.forget_stale_flows(ms(10_000));
    assert_eq!(link.flows.len(), 1);
}
