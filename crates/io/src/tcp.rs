//! What the kernel knows about a TCP socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

pub use crate::steering::{steer, stop_steering};

const CLOSE: u8 = 7;
const CLOSE_WAIT: u8 = 8;

/// A reading of `TCP_INFO`.
pub struct Info(libc::tcp_info);

impl Info {
    /// Fails on a socket that is not TCP.
    pub fn of(socket: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: `tcp_info` is plain C data, for which all zeroes is valid.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let mut len = size_of_val(&info) as libc::socklen_t;
        let (fd, into) = (socket.as_raw_fd(), (&raw mut info).cast());
        // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
        match unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut len) } {
            0 => Ok(Self(info)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Of a listener: the connections that wait to be accepted.
    pub fn listen_queue(&self) -> u32 {
        self.0.tcpi_unacked
    }

    /// Of a listener: how many may wait, after the kernel's own limit.
    pub fn listen_queue_size(&self) -> u32 {
        self.0.tcpi_sacked
    }

    /// Of a connection that has sent nothing yet: the time since its handshake ended. The kernel
    /// counts it in ticks of 1 to 10 ms.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.0.tcpi_last_data_sent.into())
    }

    /// The smoothed round-trip time. Of a new connection, that of its handshake.
    pub fn round_trip(&self) -> Duration {
        Duration::from_micros(self.0.tcpi_rtt.into())
    }

    /// The peer has closed, or has shut down its sending half: TCP cannot tell which.
    pub fn peer_finished(&self) -> bool {
        self.0.tcpi_state == CLOSE_WAIT
    }

    /// How long after its last data the peer sent its last packet, such as a FIN.
    pub fn silence_after_data(&self) -> Duration {
        let millis = (self.0.tcpi_last_data_recv).saturating_sub(self.0.tcpi_last_ack_recv);
        Duration::from_millis(millis.into())
    }

    pub fn was_reset(&self) -> bool {
        self.0.tcpi_state == CLOSE
    }
}

/// The bytes that the kernel holds for sending, unsent or unacknowledged (`SIOCOUTQ`).
pub fn send_queue(socket: BorrowedFd<'_>) -> io::Result<u32> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } {
        0 => Ok(bytes as u32),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes a listener hold each connection back until its first bytes arrive, or `limit` has passed.
pub fn defer_accept(listener: BorrowedFd<'_>, limit: Duration) -> io::Result<()> {
    set_option(
        listener,
        libc::IPPROTO_TCP,
        libc::TCP_DEFER_ACCEPT,
        limit.as_secs() as libc::c_int,
    )
}

/// Has sends block while `bytes` are unsent, however large the send buffer. 0 restores the default.
pub fn limit_unsent(socket: BorrowedFd<'_>, bytes: u32) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes)
}

/// Has a listener drop and count, without a reply, every packet whose hop limit (TTL) is under 255,
/// which in practice is all of them.
pub fn drop_everything(listener: BorrowedFd<'_>, is_ipv6: bool) -> io::Result<()> {
    const MAX_HOP_LIMIT: libc::c_int = 255;
    if is_ipv6 {
        set_option(
            listener,
            libc::IPPROTO_IPV6,
            libc::IPV6_MINHOPCOUNT,
            MAX_HOP_LIMIT,
        )?;
    }
    set_option(listener, libc::IPPROTO_IP, libc::IP_MINTTL, MAX_HOP_LIMIT)
}

/// Whether a request is acknowledged at once, or by the first packet of its reply. Connections
/// inherit this from a listener, which forgets it when it begins to listen.
pub fn set_quick_ack(socket: BorrowedFd<'_>, is_quick: bool) -> io::Result<()> {
    set_option(
        socket,
        libc::IPPROTO_TCP,
        libc::TCP_QUICKACK,
        libc::c_int::from(is_quick),
    )
}

/// Leaves the choice of a port to `connect`, which can share one among destinations and so finds
/// it sooner than `bind`.
pub fn bind_address_no_port(socket: BorrowedFd<'_>) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)
}

/// Of a listener: the packets that it has dropped, which are mostly SYNs that met a full queue.
pub fn drops(listener: BorrowedFd<'_>) -> io::Result<u32> {
    let mut figures = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&figures) as libc::socklen_t;
    let (fd, into) = (listener.as_raw_fd(), figures.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `figures`.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, into, &mut len) } {
        0 => Ok(figures[libc::SK_MEMINFO_DROPS as usize]),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn set_option<T>(
    socket: BorrowedFd<'_>,
    level: libc::c_int,
    name: libc::c_int,
    value: T,
) -> io::Result<()> {
    let (from, len) = (
        (&raw const value).cast(),
        size_of_val(&value) as libc::socklen_t,
    );
    // SAFETY: the kernel reads `len` bytes, which is the size of `value`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, from, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
