//! TUN devices: network interfaces whose packets a program reads and writes.

use std::fs::File;
use std::io;
use std::mem;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

/// The `virtio_net_hdr` that precedes every packet, in both directions.
pub const HEADER_BYTES: usize = 10;

/// Makes an interface in the calling thread's network namespace. It lasts as long as the file,
/// which does not block. With `offload`, the kernel leaves checksums to the device.
pub fn create(name: &str, offload: bool) -> io::Result<File> {
    assert!(name.len() < libc::IFNAMSIZ);
    let mut options = File::options();
    options.read(true).write(true);
    let file = (options.custom_flags(libc::O_NONBLOCK)).open("/dev/net/tun")?;

    // SAFETY: `ifreq` is plain data, and all zeroes is a valid value of it.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    // SAFETY: this request reads and writes one `ifreq`, which outlives the call.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) } == -1 {
        return Err(io::Error::last_os_error());
    }
    let features = libc::c_ulong::from(if offload { libc::TUN_F_CSUM } else { 0 });
    // SAFETY: this request takes an integer, and touches no memory of ours.
    match unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, features) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(file),
    }
}

/// Whether the kernel left the checksum of the packet behind this header to the device.
pub fn lacks_checksum(header: &[u8]) -> bool {
    const VIRTIO_NET_HDR_F_NEEDS_CSUM: u8 = 1;
    (header.first()).is_some_and(|flags| flags & VIRTIO_NET_HDR_F_NEEDS_CSUM != 0)
}
