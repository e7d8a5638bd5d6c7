//! A connected stream socket. Operations belong to the socket and not to a future, so dropping a
//! future loses no bytes, and a receive and a send can overlap, from one task or from two.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::task::{Context, Poll};

use socket2::SockAddr;

use crate::driver::{self, Token};
use crate::{Buffer, Outgoing};

/// Dropping it closes the descriptor, and abandons what [`Socket::flush`] has not confirmed.
pub struct Socket {
    token: Token,
    fd: RawFd,
}

impl Socket {
    /// Takes over a connected socket, which must be non-blocking.
    pub fn new(fd: OwnedFd) -> Self {
        Self {
            fd: fd.as_raw_fd(),
            token: driver::with(|driver| driver.adopt(fd)),
        }
    }

    /// Connects a non-blocking socket that the caller has made, and perhaps bound.
    pub async fn connect(socket: socket2::Socket, address: &SockAddr) -> io::Result<Self> {
        let pending = match socket.connect(address) {
            Ok(()) => false,
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => true,
            Err(error) => return Err(error),
        };
        let socket = Self::new(socket.into());
        driver::with(|driver| driver.mark_outbound(socket.token, pending));
        poll_fn(|cx| driver::with(|driver| driver.poll_connected(socket.token, cx))).await?;
        Ok(socket)
    }

    /// The next bytes, at least one, or `None` once the peer has finished sending.
    #[inline]
    pub fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Buffer>>> {
        driver::with(|driver| driver.poll_recv(self.token, cx))
    }

    pub async fn recv(&self) -> io::Result<Option<Buffer>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Begins a send. It is sure to go on only while [`Self::poll_flush`] or
    /// [`Self::poll_reply`] is polled, and those report its failure.
    ///
    /// # Panics
    /// If [`Self::is_sending`].
    #[inline]
    pub fn start_send(&self, outgoing: Outgoing) {
        driver::with(|driver| driver.start_send(self.token, outgoing));
    }

    /// Sends what the kernel takes of `bytes` at once, and says how much. A failure is left for the
    /// next flush. `has_more` promises that another send or the FIN follows without delay.
    ///
    /// # Panics
    /// If [`Self::is_sending`].
    pub fn try_send(&self, bytes: &[u8], has_more: bool) -> usize {
        driver::with(|driver| driver.try_send(self.token, bytes, has_more))
    }

    /// Has the next receive make its system call at once, unless the driver is receiving already.
    pub fn expect_input(&self) {
        driver::with(|driver| driver.expect_input(self.token));
    }

    /// Makes receives use a large buffer, until one of them is short.
    pub fn expect_bulk(&self) {
        driver::with(|driver| driver.expect_bulk(self.token));
    }

    /// Whether the kernel has yet to take some of the last send.
    pub fn is_sending(&self) -> bool {
        driver::with(|driver| driver.is_sending(self.token))
    }

    /// Ready when the kernel has taken all of the last send.
    pub fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        driver::with(|driver| driver.poll_flush(self.token, cx))
    }

    pub async fn flush(&self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Sends all of `outgoing`, after any earlier send.
    pub async fn send(&self, outgoing: Outgoing) -> io::Result<()> {
        self.flush().await?;
        self.start_send(outgoing);
        self.flush().await
    }

    /// A flush and then a receive, with no wake-up between them when the send goes through at once.
    /// This is the cheapest way to alternate requests and replies: one poll for each exchange.
    #[inline]
    pub fn poll_reply(&self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Buffer>>> {
        driver::with(|driver| driver.poll_reply(self.token, cx))
    }

    /// Whether the last send met a full socket, and waits for the peer to read.
    #[inline]
    pub fn is_send_blocked(&self) -> bool {
        driver::with(|driver| driver.is_send_blocked(self.token))
    }

    /// Whether the loop knows of input that has not been received yet.
    pub fn has_input(&self) -> bool {
        driver::with(|driver| driver.has_input(self.token))
    }

    /// All the bytes that the kernel has taken for sending.
    pub fn bytes_sent(&self) -> u64 {
        driver::with(|driver| driver.bytes_sent(self.token))
    }

    /// What the kernel has yet to take of the last send.
    pub fn bytes_unsent(&self) -> u64 {
        driver::with(|driver| driver.bytes_unsent(self.token))
    }

    /// Whether the loop knows that the peer has closed its side, even with input still to receive.
    pub fn peer_has_closed(&self) -> bool {
        driver::with(|driver| driver.peer_has_closed(self.token))
    }

    /// Sends the FIN. Flush first.
    pub fn shutdown(&self) -> io::Result<()> {
        Ok(rustix::net::shutdown(self, rustix::net::Shutdown::Write)?)
    }

    /// Closes with a reset: the kernel drops what it holds, and leaves no TIME_WAIT.
    pub fn reset(self) {
        self.reset_on_close();
    }

    /// Makes dropping the socket the same as [`Self::reset`].
    pub fn reset_on_close(&self) {
        // If this fails, the socket just closes in the ordinary way.
        let _ = rustix::net::sockopt::set_socket_linger(self, Some(std::time::Duration::ZERO));
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the driver closes the descriptor only when this socket is dropped.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        driver::with(|driver| driver.close(self.token));
    }
}
