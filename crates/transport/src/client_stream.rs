//! A byte stream over a socket, in the clear or through TLS.
//!
//! Writes are queued, and go out together when the stream is next polled. Receiving goes on while
//! a send is blocked, so a peer that answers early, or that writes before it reads, is no deadlock.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use highwater_io::{Buffer, Outgoing, Socket};

use crate::tls::Session;

pub struct ClientStream {
    socket: Socket,
    tls: Option<Box<Session>>,
    /// Unused with TLS, whose session holds the plaintext.
    input: Buffer,
    /// What waits for the socket's present send to end.
    queued: Option<Outgoing>,
}

impl ClientStream {
    pub fn plain(socket: Socket) -> Self {
        Self {
            socket,
            tls: None,
            input: Buffer::default(),
            queued: None,
        }
    }

    /// Makes the TLS handshake. An error of TLS itself has the kind `InvalidData`.
    pub async fn secure(socket: Socket, session: Box<Session>) -> io::Result<Self> {
        let mut stream = Self {
            tls: Some(session),
            ..Self::plain(socket)
        };
        while stream.tls().is_some_and(Session::is_handshaking) {
            if !poll_fn(|cx| stream.poll_fill(cx)).await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(stream)
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn tls(&self) -> Option<&Session> {
        self.tls.as_deref()
    }

    /// What has been received and not consumed.
    #[inline]
    pub fn input(&self) -> &[u8] {
        match &self.tls {
            Some(session) => session.input(),
            None => &self.input,
        }
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        match &mut self.tls {
            Some(session) => session.consume(count),
            None => self.input.consume(count),
        }
    }

    /// Consumes all of the input. Without TLS that copies nothing.
    #[inline]
    pub fn take_input(&mut self) -> Bytes {
        if self.tls.is_none() && !self.input.is_empty() {
            return Bytes::from_owner(std::mem::take(&mut self.input));
        }
        let input = Bytes::copy_from_slice(self.input());
        self.consume(input.len());
        input
    }

    /// False if a TLS peer ended without `close_notify`, so that the input may be truncated.
    pub fn ended_cleanly(&self) -> bool {
        self.tls().is_none_or(Session::peer_has_closed)
    }

    /// Appends to [`Self::output`], without a copy where that saves anything.
    pub fn push(&mut self, bytes: Bytes) {
        const COPIED: usize = 2048;
        if self.tls.is_some() || bytes.len() <= COPIED {
            self.output().extend_from_slice(&bytes);
        } else {
            self.queued.get_or_insert_default().push_shared(bytes);
        }
    }

    /// The bytes to send next. Only append to them, and not while [`Self::is_backed_up`].
    #[inline]
    pub fn output(&mut self) -> &mut Vec<u8> {
        match &mut self.tls {
            Some(session) => session.output(),
            None => self.queued.get_or_insert_with(Outgoing::new).bytes(),
        }
    }

    /// Whether the peer has stopped taking what is sent.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.socket.is_send_blocked()
    }

    /// Sends what is queued, and receives once. `false` means that the peer has finished sending.
    /// With TLS, a receive may add nothing to [`Self::input`].
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.tls().is_some_and(Session::peer_has_closed) {
            return Poll::Ready(Ok(false));
        }
        self.start_sending()?;
        if self.queued.is_some() {
            // A failed send shows on the receiving side too, after what the peer said first.
            let _ = self.poll_flush(cx);
        }
        let received = match self.socket.poll_reply(cx) {
            Poll::Pending if self.socket.is_send_blocked() => self.socket.poll_recv(cx),
            Poll::Ready(Err(_)) => self.socket.poll_recv(cx),
            other => other,
        };
        let Some(bytes) = ready!(received)? else {
            return Poll::Ready(Ok(false));
        };
        match &mut self.tls {
            Some(session) => session.decrypt(&bytes)?,
            None => self.input.append(bytes),
        }
        Poll::Ready(Ok(true))
    }

    /// Ready when the kernel has taken everything.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.start_sending()?;
            ready!(self.socket.poll_flush(cx))?;
            if self.queued.is_none() {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Flushes, then ends the sending half.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(session) = &mut self.tls {
            session.close()?;
        }
        ready!(self.poll_flush(cx))?;
        Poll::Ready(self.socket.shutdown())
    }

    #[inline]
    fn start_sending(&mut self) -> io::Result<()> {
        if let Some(session) = self.tls.as_mut().filter(|session| session.has_output()) {
            session.encrypt(self.queued.get_or_insert_with(Outgoing::new).bytes())?;
        }
        if let Some(queued) = self.queued.take_if(|_| !self.socket.is_sending()) {
            self.socket.start_send(queued);
        }
        Ok(())
    }
}
