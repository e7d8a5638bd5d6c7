//! Encrypts a send into TLS records.
//!
//! A short send is sealed whole, and joins the loop's next batch of sends. A long one is sealed a
//! piece at a time in a thread-local buffer, and written from there. So a slow reader holds no more
//! than the rest of one piece.

use std::cell::RefCell;
use std::io::{self, IoSliceMut};
use std::task::{Context, Poll, ready};

use highwater_io::{Outgoing, Socket};

use crate::tls::{MAX_PLAINTEXT, Records};

/// This much, with a session ticket and an alert, still fits a pooled [`Outgoing`].
const SHORT_SEND: u64 = 15 * 1024;
const PIECE_RECORDS: usize = 8;
const PIECE_BYTES: usize = PIECE_RECORDS * MAX_PLAINTEXT;
/// One poll seals no more than this many pieces: about 0.2 ms of work.
const PIECES_AT_ONCE: usize = 4;

thread_local! {
    static PIECE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Sealer {
    unsealed: Option<Outgoing>,
    /// Records that go before the next data.
    first: Vec<u8>,
    sealed_bytes: u64,
    /// The plaintext bytes in the socket's last send.
    last_bytes: u64,
    has_failed: bool,
}

impl Sealer {
    pub fn put_first(&mut self, records: &[u8]) {
        self.first.extend_from_slice(records);
    }

    #[inline]
    pub fn unsealed(&self) -> u64 {
        self.unsealed.as_ref().map_or(0, Outgoing::len)
    }

    #[inline]
    pub fn needs_flush(&self) -> bool {
        self.unsealed.is_some() || self.has_failed
    }

    pub fn bytes_sent(&self, socket: &Socket) -> u64 {
        self.sealed_bytes - socket.bytes_unsent().min(self.last_bytes)
    }

    /// Stops sending, without `close_notify`, so the client can tell that the data is truncated.
    pub fn abandon(&mut self) {
        (self.unsealed, self.has_failed) = (None, true);
    }

    pub fn start(&mut self, mut data: Outgoing, records: &mut Records, socket: &Socket) {
        assert!(self.unsealed.is_none(), "one send at a time");
        if self.has_failed || data.is_empty() {
            return;
        } else if data.len() > SHORT_SEND {
            self.unsealed = Some(data);
            return;
        }
        let mut sealed = Outgoing::new();
        if data.is_last() {
            sealed.mark_last();
        }
        match self.seal(&mut data, records, sealed.bytes()) {
            Ok(len) => {
                sealed.bytes().truncate(len);
                socket.start_send(sealed);
            }
            Err(_) => self.abandon(),
        }
    }

    pub fn poll_flush(
        &mut self,
        records: &mut Records,
        socket: &Socket,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_failed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        for _ in 0..PIECES_AT_ONCE {
            ready!(socket.poll_flush(cx))?;
            let Some(data) = self.unsealed.take() else {
                return Poll::Ready(Ok(()));
            };
            PIECE
                .with_borrow_mut(|piece| self.send_piece(data, records, socket, piece))
                .inspect_err(|_| self.abandon())?;
        }
        if self.unsealed.is_none() {
            return socket.poll_flush(cx);
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Sends the closing alert, if the socket takes it at once. The FIN follows.
    pub fn close(&mut self, records: &mut Records, socket: &Socket) {
        let mut alert = std::mem::take(&mut self.first);
        let is_whole = !self.needs_flush() && !socket.is_sending();
        if is_whole && records.close(&mut alert).is_ok() && !alert.is_empty() {
            socket.try_send(&alert, true);
        }
    }

    fn send_piece(
        &mut self,
        mut data: Outgoing,
        records: &mut Records,
        socket: &Socket,
        piece: &mut Vec<u8>,
    ) -> io::Result<()> {
        let len = self.seal(&mut data, records, piece)?;
        let taken = socket.try_send(&piece[..len], !data.is_empty() || data.is_last());
        if taken < len {
            socket.start_send(Outgoing::from(&piece[taken..len]));
        }
        self.unsealed = (!data.is_empty()).then_some(data);
        Ok(())
    }

    /// Seals the next piece of `data` at the start of `out`, and returns its sealed length.
    /// `out` is never shortened, so it need not be zeroed again.
    fn seal(
        &mut self,
        data: &mut Outgoing,
        records: &mut Records,
        out: &mut Vec<u8>,
    ) -> io::Result<usize> {
        let (mut before, mut after) = (std::mem::take(&mut self.first), Vec::new());
        records.prepare(&mut before)?;
        let len = data.len().min(PIECE_BYTES as u64) as usize;
        let count = len.div_ceil(MAX_PLAINTEXT);
        let end = before.len() + len + count * records.overhead();
        lengthen(out, end);
        let (front, body) = out[..end].split_at_mut(before.len());
        front.copy_from_slice(&before);

        let record_len = MAX_PLAINTEXT + records.overhead();
        let mut slices = body.chunks_mut(record_len);
        let mut slices: [_; PIECE_RECORDS] = std::array::from_fn(|_| {
            IoSliceMut::new(slices.next().map_or(&mut [], |one| records.data_of(one)))
        });
        data.take_into(&mut slices[..count])?;
        for record in body.chunks_mut(record_len) {
            records.seal(record)?;
        }
        self.sealed_bytes += len as u64;
        self.last_bytes = len as u64;

        if data.is_last() && data.is_empty() {
            records.close(&mut after)?;
            lengthen(out, end + after.len());
            out[end..][..after.len()].copy_from_slice(&after);
        }
        Ok(end + after.len())
    }
}

#[inline]
fn lengthen(bytes: &mut Vec<u8>, len: usize) {
    if let Some(more @ 1..) = len.checked_sub(bytes.len()) {
        bytes.reserve_exact(more);
        bytes.resize(len, 0);
    }
}
