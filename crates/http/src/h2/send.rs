//! The frames that we send. A method does nothing for a stream that has closed.

use super::frame::{self, HEADER_BYTES, MAX_31_BITS, MAX_PAYLOAD_BYTES};
use super::{Connection, ErrorCode, Role, Shutdown, Stream, StreamId, hpack};

/// The payload of the PING that follows a first GOAWAY.
pub(super) const SHUTDOWN_PING: [u8; 8] = *b"shutdown";

impl<T: Default> Connection<T> {
    /// Sends a head or trailers. `encode` appends the fields, by the functions of [`hpack`].
    #[inline]
    pub fn send_head(
        &mut self,
        id: StreamId,
        ends: bool,
        out: &mut Vec<u8>,
        encode: impl FnOnce(&mut Vec<u8>),
    ) {
        let Some(at) = self.position(id).filter(|&at| !self.streams[at].is_sent) else {
            return;
        };
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        if std::mem::take(&mut self.owes_table_size) {
            out.push(hpack::NO_DYNAMIC_TABLE);
        }
        encode(out);
        let len = out.len() - start - HEADER_BYTES;
        let mut flags = if ends { frame::END_STREAM } else { 0 };
        match len <= MAX_PAYLOAD_BYTES {
            true => flags |= frame::END_HEADERS,
            false => continue_block(id, start + HEADER_BYTES + MAX_PAYLOAD_BYTES, out),
        }
        let header = frame::header(frame::HEADERS, flags, id, len.min(MAX_PAYLOAD_BYTES));
        out[start..start + HEADER_BYTES].copy_from_slice(&header);
        self.note_sent(at, 0, ends);
    }

    /// How much content the windows let a stream send now.
    #[inline]
    pub fn capacity(&self, id: StreamId) -> usize {
        let window = self
            .position(id)
            .map_or(0, |at| self.streams[at].send_window);
        window.min(self.send_window).max(0) as usize
    }

    /// The header of a DATA frame, which the caller sends with `len` bytes behind it.
    ///
    /// # Panics
    /// If the stream is closed, or `len` is over its [`Self::capacity`] or [`MAX_PAYLOAD_BYTES`].
    #[inline]
    pub fn send_data(&mut self, id: StreamId, len: usize, ends: bool) -> [u8; HEADER_BYTES] {
        assert!(len <= self.capacity(id).min(MAX_PAYLOAD_BYTES));
        let at = self.position(id).expect("the stream is open");
        self.streams[at].send_window -= len as i64;
        self.send_window -= len as i64;
        self.last_sender_id = id;
        self.note_sent(at, len, ends);
        frame::header(
            frame::DATA,
            if ends { frame::END_STREAM } else { 0 },
            id,
            len,
        )
    }

    /// Of the streams that have content and a window for it, the one that goes next: the most
    /// urgent, then one that is not incremental by its id, then the others in turn.
    #[inline]
    pub fn next_sender(&self, has_content: impl Fn(&T) -> bool) -> Option<StreamId> {
        let rank = |stream: &&Stream<T>| {
            let (priority, id) = (stream.priority, stream.id);
            let has_had_turn = priority.is_incremental && id <= self.last_sender_id;
            (priority.urgency, priority.is_incremental, has_had_turn, id)
        };
        let streams = self.streams.iter().filter(|_| self.send_window > 0);
        let ready = streams.filter(|stream| stream.has_window() && has_content(&stream.data));
        ready.min_by_key(rank).map(Stream::id)
    }

    /// Says that the reader has consumed content, so that the peer may send as much again.
    pub fn consume(&mut self, id: StreamId, len: usize, out: &mut Vec<u8>) {
        let Some(stream) = self.stream(id) else {
            return;
        };
        stream.receive_window.held -= len as u32;
        if !stream.is_received
            && let Some(increment) = stream.receive_window.take_update()
        {
            frame::write(frame::WINDOW_UPDATE, 0, id, &increment.to_be_bytes(), out);
        }
        self.receive_window.held -= len as u32;
        self.update_window(out);
    }

    /// Content that has arrived on all streams, and has not been consumed.
    pub fn unread_bytes(&self) -> u32 {
        self.receive_window.held
    }

    /// Lets this many more bytes wait unread on a stream, and on the connection while it is open.
    /// The next [`Self::consume`] tells the peer.
    pub fn widen_window(&mut self, id: StreamId, bytes: u32) {
        if let Some(stream) = self.stream(id) {
            stream.receive_window.size += bytes;
            self.receive_window.size += bytes;
        }
    }

    /// How much more content may wait unread on all streams together.
    pub fn window_room(&self) -> u32 {
        (self.receive_window.size).saturating_sub(self.receive_window.held)
    }

    /// Changes [`Settings::window_bytes`](super::Settings). The next [`Self::receive`] tells the peer.
    pub fn set_window_bytes(&mut self, bytes: u32) {
        self.receive_window.size = self.receive_window.size + bytes - self.settings.window_bytes;
        self.settings.window_bytes = bytes;
    }

    pub fn reset(&mut self, id: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
        if self.position(id).is_some() {
            self.send_reset(id, code, out);
        }
    }

    /// Turns a request away for want of time. Its client may have cancelled it meanwhile, and that
    /// is no flood.
    pub fn refuse(&mut self, id: StreamId, out: &mut Vec<u8>) {
        self.flood_guard.note_refused();
        self.reset(id, ErrorCode::REFUSED_STREAM, out);
    }

    /// Asks the peer to open no more streams. Those that are open or on their way are still served.
    pub fn go_away(&mut self, out: &mut Vec<u8>) {
        if self.shutdown == Shutdown::NotBegun {
            self.shutdown = Shutdown::Announced;
            write_go_away(MAX_31_BITS, ErrorCode::NO_ERROR, out);
            frame::write(frame::PING, 0, 0, &SHUTDOWN_PING, out);
        }
    }

    /// The last GOAWAY, which names the last stream that may have been served.
    pub fn close(&mut self, code: ErrorCode, out: &mut Vec<u8>) {
        let last_id = match self.shutdown {
            Shutdown::After(id) => id.min(self.last_id),
            _ => self.last_id,
        };
        self.shutdown = Shutdown::After(last_id);
        // A server opens no streams.
        write_go_away(
            if self.role == Role::Server {
                last_id
            } else {
                0
            },
            code,
            out,
        );
    }

    pub(super) fn send_reset(&mut self, id: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
        frame::write(frame::RST_STREAM, 0, id, &code.0.to_be_bytes(), out);
        self.last_reset_id = self.last_reset_id.max(id);
        self.remove(id);
        self.update_window(out);
    }

    #[inline]
    pub(super) fn update_window(&mut self, out: &mut Vec<u8>) {
        if let Some(increment) = self.receive_window.take_update() {
            frame::write(frame::WINDOW_UPDATE, 0, 0, &increment.to_be_bytes(), out);
        }
    }

    #[inline]
    fn note_sent(&mut self, at: usize, content_bytes: usize, ends: bool) {
        self.flood_guard.note_sent(content_bytes, ends);
        let stream = &mut self.streams[at];
        stream.is_sent = ends;
        if ends && stream.is_received {
            let id = stream.id;
            self.remove(id);
        }
    }
}

/// Puts what `out` holds from `start` on into CONTINUATION frames.
#[cold]
fn continue_block(id: StreamId, start: usize, out: &mut Vec<u8>) {
    let rest = out.split_off(start);
    let mut pieces = rest.chunks(MAX_PAYLOAD_BYTES);
    while let Some(piece) = pieces.next() {
        let flags = if pieces.len() == 0 {
            frame::END_HEADERS
        } else {
            0
        };
        frame::write(frame::CONTINUATION, flags, id, piece, out);
    }
}

fn write_go_away(last_id: StreamId, code: ErrorCode, out: &mut Vec<u8>) {
    let payload = [last_id.to_be_bytes(), code.0.to_be_bytes()];
    frame::write(frame::GOAWAY, 0, 0, payload.as_flattened(), out);
}
