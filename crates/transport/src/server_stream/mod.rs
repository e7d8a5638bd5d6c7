//! A server's end of a connection: a [`Socket`], with or without TLS.
//!
//! Each method behaves as the [`Socket`] method of the same name, and counts plaintext bytes. So a
//! protocol is the same code with and without TLS, and without TLS it pays one branch.

mod opener;
mod sealer;

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll, ready};

use highwater_io::{Buffer, Outgoing, Socket};

use crate::tls::{Established, Protocol, Records};
use opener::Opener;
use sealer::Sealer;

/// Dropping it sends `close_notify`, unless a send is unfinished or a reset was asked for.
pub struct ServerStream {
    socket: Socket,
    tls: Option<Box<RefCell<Tls>>>,
}

struct Tls {
    records: Records,
    opener: Opener,
    sealer: Sealer,
    alpn: Option<Protocol>,
}

impl ServerStream {
    #[inline]
    pub fn new(socket: Socket) -> Self {
        Self { socket, tls: None }
    }

    /// Switches to TLS. `reply` is the handshake's last flight, and `input` followed the handshake.
    pub fn secure(&mut self, established: Established, mut reply: Outgoing, input: Buffer) {
        let Established { records, alpn } = established;
        let mut sealer = Sealer::default();
        // In TLS 1.3 the reply is only a ticket, which can share a packet with the first response.
        if records.is_tls13() && !input.is_empty() {
            sealer.put_first(reply.bytes());
        } else {
            self.socket.start_send(reply);
        }
        self.tls = Some(Box::new(RefCell::new(Tls {
            records,
            opener: Opener::new(input),
            sealer,
            alpn,
        })));
    }

    /// What ALPN chose, or `None` without TLS.
    pub fn alpn(&self) -> Option<Protocol> {
        self.tls.as_ref().and_then(|tls| tls.borrow().alpn)
    }

    #[inline]
    pub fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Buffer>>> {
        match &self.tls {
            None => self.socket.poll_recv(cx),
            Some(tls) => tls.borrow_mut().poll_open(|| self.socket.poll_recv(cx)),
        }
    }

    #[inline]
    pub fn poll_reply(&self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Buffer>>> {
        match &self.tls {
            None => self.socket.poll_reply(cx),
            Some(tls) => tls.borrow_mut().poll_reply(&self.socket, cx),
        }
    }

    /// Under TLS, file ranges are read and sealed a piece at a time, as the socket takes them.
    #[inline]
    pub fn start_send(&self, outgoing: Outgoing) {
        let Some(tls) = &self.tls else {
            return self.socket.start_send(outgoing);
        };
        let tls = &mut *tls.borrow_mut();
        tls.sealer.start(outgoing, &mut tls.records, &self.socket);
    }

    pub fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(tls) = &self.tls else {
            return self.socket.poll_flush(cx);
        };
        let tls = &mut *tls.borrow_mut();
        tls.sealer.poll_flush(&mut tls.records, &self.socket, cx)
    }

    pub fn is_sending(&self) -> bool {
        self.socket.is_sending() || self.unsealed() > 0
    }

    #[inline]
    pub fn is_send_blocked(&self) -> bool {
        self.socket.is_send_blocked() || self.unsealed() > 0
    }

    pub fn bytes_sent(&self) -> u64 {
        match &self.tls {
            None => self.socket.bytes_sent(),
            Some(tls) => tls.borrow().sealer.bytes_sent(&self.socket),
        }
    }

    pub fn bytes_unsent(&self) -> u64 {
        self.socket.bytes_unsent() + self.unsealed()
    }

    pub fn expect_input(&self) {
        self.socket.expect_input();
    }

    pub fn expect_bulk(&self) {
        self.socket.expect_bulk();
    }

    pub fn has_input(&self) -> bool {
        self.socket.has_input() || self.tls_is(|tls| tls.opener.has_input())
    }

    pub fn peer_has_closed(&self) -> bool {
        self.socket.peer_has_closed() || self.tls_is(|tls| tls.opener.is_closed())
    }

    pub fn shutdown(&self) -> io::Result<()> {
        self.send_closing_alert();
        self.socket.shutdown()
    }

    pub fn reset_on_close(&self) {
        if let Some(tls) = &self.tls {
            tls.borrow_mut().sealer.abandon();
        }
        self.socket.reset_on_close();
    }

    #[inline]
    fn unsealed(&self) -> u64 {
        (self.tls.as_ref()).map_or(0, |tls| tls.borrow().sealer.unsealed())
    }

    fn tls_is(&self, test: impl FnOnce(&Tls) -> bool) -> bool {
        self.tls.as_ref().is_some_and(|tls| test(&tls.borrow()))
    }

    fn send_closing_alert(&self) {
        if let Some(tls) = &self.tls {
            let tls = &mut *tls.borrow_mut();
            tls.sealer.close(&mut tls.records, &self.socket);
        }
    }
}

impl Tls {
    fn poll_reply(
        &mut self,
        socket: &Socket,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        // `Socket::poll_reply` flushes before it receives, but in these cases it is not called or
        // does not have all of the data.
        if self.sealer.needs_flush() || self.opener.has_input() || self.opener.is_closed() {
            ready!(self.sealer.poll_flush(&mut self.records, socket, cx))?;
        }
        self.poll_open(|| socket.poll_reply(cx))
    }

    fn poll_open(
        &mut self,
        mut receive: impl FnMut() -> Poll<io::Result<Option<Buffer>>>,
    ) -> Poll<io::Result<Option<Buffer>>> {
        loop {
            if let Some(data) = self.opener.open(&mut self.records)? {
                return Poll::Ready(Ok(Some(data)));
            } else if self.opener.is_closed() {
                return Poll::Ready(Ok(None));
            }
            match ready!(receive())? {
                Some(bytes) => self.opener.push(bytes),
                None => return Poll::Ready(Ok(None)),
            }
        }
    }
}

impl AsFd for ServerStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for ServerStream {
    #[inline]
    fn drop(&mut self) {
        // A client that has closed would only answer with a reset.
        if self.tls.is_some() && !self.socket.peer_has_closed() {
            self.send_closing_alert();
        }
    }
}
