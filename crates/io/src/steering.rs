//! A classic BPF program that chooses the listener of a `SO_REUSEPORT` group for each SYN.

use std::io;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_MISC,
    BPF_MOD, BPF_RET, BPF_RSH, BPF_TAX, BPF_TXA, sock_filter,
};

use crate::tcp::set_option;

/// Spreads the SYNs of `member`'s group evenly over its first listeners, one for each of `shares`.
/// Each keeps that share of them, and all from the `exempt` networks, which are given with their
/// prefix lengths. The rest go to the listener that joined next.
pub fn steer(member: BorrowedFd<'_>, shares: &[f64], exempt: &[(IpAddr, u8)]) -> io::Result<()> {
    let random = (libc::SKF_AD_OFF + libc::SKF_AD_RANDOM) as u32;
    let (draw, count) = (op(BPF_LD | BPF_ABS, random, 0), shares.len() as u32);
    let thinned = (0..).zip(shares).filter(|(_, share)| **share < 1.0);
    let mut program = vec![
        draw,
        op(BPF_ALU | BPF_MOD, count, 0),
        op(BPF_MISC | BPF_TAX, 0, 0),
    ];
    let mut jumps = Vec::new();
    for (index, share) in thinned {
        program.extend([
            op(BPF_JMP | BPF_JEQ, index, 4),
            draw,
            op(BPF_JMP | BPF_JGT, (share * f64::from(u32::MAX)) as u32, 1),
            op(BPF_JMP | BPF_JA, 0, 0),
            op(BPF_RET, index, 0),
        ]);
        jumps.push(program.len() - 2);
    }
    program.push(op(BPF_RET | BPF_A, 0, 0));
    for jump in jumps {
        program[jump].k = (program.len() - jump - 1) as u32;
    }
    program.extend(exempt.iter().flat_map(|&(network, len)| keep(network, len)));
    program.push(op(BPF_RET, count, 0));
    let program = libc::sock_fprog {
        len: program.len().try_into().map_err(io::Error::other)?,
        filter: program.as_mut_ptr(),
    };
    let name = libc::SO_ATTACH_REUSEPORT_CBPF;
    set_option(member, libc::SOL_SOCKET, name, program)
}

/// Returns `member`'s group to choosing a listener by the client's address and port.
pub fn stop_steering(member: BorrowedFd<'_>) -> io::Result<()> {
    set_option(member, libc::SOL_SOCKET, libc::SO_DETACH_REUSEPORT_BPF, 0)
}

/// Instructions that return the listener in register X if the packet comes from the network.
fn keep(network: IpAddr, prefix_len: u8) -> Vec<sock_filter> {
    let ip_header = libc::SKF_NET_OFF as u32;
    let (version, source_offset, bits) = match network {
        IpAddr::V4(address) => (4, 12, u128::from(address.to_bits()) << 96),
        IpAddr::V6(address) => (6, 8, address.to_bits()),
    };
    let mut block = vec![
        op(BPF_LD | BPF_B | BPF_ABS, ip_header, 0),
        op(BPF_ALU | BPF_RSH, 4, 0),
        op(BPF_JMP | BPF_JEQ, version, 0),
    ];
    let mask = !u128::MAX.checked_shr(prefix_len.into()).unwrap_or(0);
    for word in 0..u32::from(prefix_len).div_ceil(32) {
        let part = |bits: u128| (bits >> (96 - 32 * word)) as u32;
        block.extend([
            op(BPF_LD | BPF_ABS, ip_header + source_offset + 4 * word, 0),
            op(BPF_ALU | BPF_AND, part(mask), 0),
            op(BPF_JMP | BPF_JEQ, part(bits & mask), 0),
        ]);
    }
    block.extend([op(BPF_MISC | BPF_TXA, 0, 0), op(BPF_RET | BPF_A, 0, 0)]);
    // Every third instruction is a test, which leaves the block when it fails.
    for test in (2..block.len() - 2).step_by(3) {
        block[test].jf = (block.len() - test - 1) as u8;
    }
    block
}

/// An instruction. A jump whose test fails skips `jf` more.
fn op(code: u32, k: u32, jf: u8) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    }
}
