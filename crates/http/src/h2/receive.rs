//! The frames that we receive. An `Err` is a connection error (RFC 9113 section 5.4.1): the caller
//! passes it to [`Connection::close`] and reads no more.

use std::time::Instant;

use super::frame::{self, Frame, MAX_31_BITS, MAX_PAYLOAD_BYTES, PREFACE, setting, u31};
use super::head::{Head, Kind};
use super::send::SHUTDOWN_PING;
use super::{Connection, ErrorCode, Expects, Priority, Role, Shutdown, StreamId, hpack};

const PROTOCOL_ERROR: ErrorCode = ErrorCode::PROTOCOL_ERROR;

/// What the caller must act on. `ends` says that the peer has ended its half of the stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// A request's head, or a response's interim or final one. It is in [`Scratch::head`].
    Head { id: StreamId, ends: bool },
    /// The caller must [`Connection::consume`] these bytes when it has read them.
    Data {
        id: StreamId,
        bytes: &'a [u8],
        ends: bool,
    },
    /// They are in [`Scratch::head`], and end the peer's half.
    Trailers { id: StreamId },
    /// The stream is gone, because the peer has reset it or has broken a rule on it.
    Reset { id: StreamId, code: ErrorCode },
    /// The peer wants no more streams. A server will not answer those after `last_id`.
    GoAway { last_id: StreamId, code: ErrorCode },
}

/// Space for decoding, which any number of connections can share.
#[derive(Default)]
pub struct Scratch {
    pub head: Head,
    field: Vec<u8>,
}

/// A field block that waits for CONTINUATION frames.
pub(super) struct PartialBlock {
    start: BlockStart,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
struct BlockStart {
    id: StreamId,
    ends: bool,
}

type Outcome<'a> = Result<Option<Event<'a>>, ErrorCode>;

impl<T: Default> Connection<T> {
    /// Takes frames off the front of `input`, up to the first that gives an event. `None` means
    /// that no whole frame is left.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        input: &mut &'a [u8],
        scratch: &mut Scratch,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'a> {
        if let Some(id) = self.closing_id.take() {
            self.remove(id);
        }
        if matches!(self.expects, Expects::Preface) && !self.take_preface(input)? {
            return Ok(None);
        }
        while let Some(frame) = Frame::take(input)? {
            let event = match (&self.expects, frame.kind) {
                (Expects::AnyFrame, frame::HEADERS) => self.on_headers(frame, scratch, now, out)?,
                (Expects::AnyFrame, frame::DATA) => self.on_data(frame, now, out)?,
                (Expects::AnyFrame, _) | (Expects::Settings, frame::SETTINGS) => {
                    self.on_control(frame, now, out)?
                }
                (Expects::Continuation(_), frame::CONTINUATION) => {
                    self.on_continuation(frame, scratch, now, out)?
                }
                _ => return Err(PROTOCOL_ERROR),
            };
            if event.is_some() {
                return Ok(event);
            }
        }
        // Streams that have closed may have given the connection's window back.
        self.update_window(out);
        Ok(None)
    }

    fn take_preface(&mut self, input: &mut &[u8]) -> Result<bool, ErrorCode> {
        let Some(rest) = input.strip_prefix(PREFACE) else {
            return PREFACE
                .starts_with(input)
                .then_some(false)
                .ok_or(PROTOCOL_ERROR);
        };
        (*input, self.expects) = (rest, Expects::Settings);
        Ok(true)
    }

    #[inline]
    fn on_headers(
        &mut self,
        frame: Frame<'_>,
        scratch: &mut Scratch,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        let mut block = frame.unpadded()?;
        if frame.has(frame::HAS_PRIORITY) {
            let priority = block
                .split_first_chunk()
                .ok_or(ErrorCode::FRAME_SIZE_ERROR)?;
            check_old_priority(frame.stream, *priority.0)?;
            block = priority.1;
        }
        let start = BlockStart {
            id: frame.stream,
            ends: frame.has(frame::END_STREAM),
        };
        if frame.has(frame::END_HEADERS) {
            return self.on_block(start, block, scratch, now, out);
        }
        let bytes = block.to_vec();
        self.expects = Expects::Continuation(Box::new(PartialBlock { start, bytes }));
        Ok(None)
    }

    #[cold]
    fn on_continuation(
        &mut self,
        frame: Frame<'_>,
        scratch: &mut Scratch,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        self.flood_guard.charge(now)?;
        let Expects::Continuation(mut partial) =
            std::mem::replace(&mut self.expects, Expects::AnyFrame)
        else {
            return Err(PROTOCOL_ERROR);
        };
        partial.bytes.extend_from_slice(frame.payload);
        // A head that is somewhat too large is decoded, so that it can be answered with 431.
        let max_bytes = 2 * self.settings.max_head_bytes as usize + MAX_PAYLOAD_BYTES;
        if frame.stream != partial.start.id {
            Err(PROTOCOL_ERROR)
        } else if partial.bytes.len() > max_bytes {
            Err(ErrorCode::ENHANCE_YOUR_CALM)
        } else if frame.has(frame::END_HEADERS) {
            self.on_block(partial.start, &partial.bytes, scratch, now, out)
        } else {
            self.expects = Expects::Continuation(partial);
            Ok(None)
        }
    }

    /// Every block is decoded, also for a stream that is refused, because it can change the table.
    #[inline]
    fn on_block(
        &mut self,
        start: BlockStart,
        block: &[u8],
        scratch: &mut Scratch,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        let (BlockStart { id, ends }, Scratch { head, field }) = (start, scratch);
        head.begin(self.settings.max_head_bytes as usize);
        let decoded = (self.decoder).decode(block, field, |name, value| head.push(name, value));
        decoded.or(Err(ErrorCode::COMPRESSION_ERROR))?;
        if id > self.last_id && id % 2 == 1 && self.role == Role::Server {
            return self.on_request(start, head, now, out);
        }
        let Some(at) = self.find(id)? else {
            self.flood_guard.charge(now)?;
            return (id <= self.last_reset_id)
                .then_some(None)
                .ok_or(ErrorCode::STREAM_CLOSED);
        };
        let stream = &mut self.streams[at];
        let kind = if stream.has_head {
            Kind::Trailers
        } else {
            Kind::Response
        };
        let is_well_formed = head.finish(kind);
        let is_interim = head.status().is_some_and(|status| status.is_interim());
        stream.has_head = !is_interim;
        let is_misplaced = match kind {
            Kind::Trailers => !ends || stream.expected_bytes.is_some_and(|left| left > 0),
            _ => ends && is_interim,
        };
        if stream.is_received {
            return self.stream_error(id, ErrorCode::STREAM_CLOSED, now, out);
        } else if !is_well_formed || is_misplaced {
            return self.stream_error(id, PROTOCOL_ERROR, now, out);
        }
        self.note_received(at, ends);
        Ok(Some(match kind {
            Kind::Trailers => Event::Trailers { id },
            _ => Event::Head { id, ends },
        }))
    }

    #[inline]
    fn on_request(
        &mut self,
        BlockStart { id, ends }: BlockStart,
        head: &mut Head,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        self.last_id = id;
        let is_too_late = matches!(self.shutdown, Shutdown::After(_));
        if is_too_late || self.streams.len() >= self.settings.max_streams as usize {
            return self.stream_error(id, ErrorCode::REFUSED_STREAM, now, out);
        }
        let lacks_content = ends && head.content_length.is_some_and(|len| len > 0);
        if !head.finish(Kind::Request) || lacks_content {
            return self.stream_error(id, PROTOCOL_ERROR, now, out);
        }
        let stream = self.add_stream(id);
        stream.priority = head.priority.unwrap_or(Priority::UNSPECIFIED);
        stream.expected_bytes = head.content_length;
        (stream.has_head, stream.is_received) = (true, ends);
        Ok(Some(Event::Head { id, ends }))
    }

    fn on_data<'a>(&mut self, frame: Frame<'a>, now: Instant, out: &mut Vec<u8>) -> Outcome<'a> {
        let (id, bytes, ends) = (
            frame.stream,
            frame.unpadded()?,
            frame.has(frame::END_STREAM),
        );
        let (at, len) = (self.find(id)?, frame.payload.len() as u32);
        if bytes.is_empty() && !(ends && at.is_some()) {
            self.flood_guard.charge(now)?;
        }
        if !self.receive_window.receive(len) {
            return Err(ErrorCode::FLOW_CONTROL_ERROR);
        }
        let fault = match at.map(|at| &mut self.streams[at]) {
            Some(stream) if !stream.is_received => {
                let left = stream
                    .expected_bytes
                    .map(|left| left.checked_sub(bytes.len() as u64));
                stream.expected_bytes = left.flatten();
                if !stream.has_head
                    || left.is_some_and(|left| left.is_none_or(|left| ends && left > 0))
                {
                    Some(PROTOCOL_ERROR)
                } else {
                    (!stream.receive_window.receive(len)).then_some(ErrorCode::FLOW_CONTROL_ERROR)
                }
            }
            _ => Some(ErrorCode::STREAM_CLOSED),
        };
        if let (Some(at), None) = (at, fault) {
            self.flood_guard.note_received(bytes.len());
            self.note_received(at, ends);
            self.consume(id, len as usize - bytes.len(), out);
            return Ok(Some(Event::Data { id, bytes, ends }));
        }
        self.receive_window.held -= len;
        match fault.filter(|_| at.is_some() || id > self.last_reset_id) {
            Some(code) => self.stream_error(id, code, now, out),
            None => Ok(None),
        }
    }

    fn on_control(
        &mut self,
        frame: Frame<'_>,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        match frame.kind {
            frame::RST_STREAM => self.flood_guard.charge_reset(now)?,
            _ => self.flood_guard.charge(now)?,
        }
        match (frame.kind, frame.stream) {
            (frame::SETTINGS, 0) => self.on_settings(frame, out)?,
            (frame::PING, 0) => {
                let payload = frame.fixed()?;
                if !frame.has(frame::ACK) {
                    frame::write(frame::PING, frame::ACK, 0, &payload, out);
                } else if payload == SHUTDOWN_PING && self.shutdown == Shutdown::Announced {
                    self.close(ErrorCode::NO_ERROR, out);
                }
            }
            (frame::GOAWAY, 0) => return self.on_go_away(frame),
            (frame::WINDOW_UPDATE, id) => {
                return self.on_window_update(id, u31(frame.fixed()?), now, out);
            }
            (frame::RST_STREAM, id) => {
                let code = ErrorCode(u32::from_be_bytes(frame.fixed()?));
                let event = self.find(id)?.map(|_| Event::Reset { id, code });
                self.remove(id);
                return Ok(event);
            }
            (frame::PRIORITY, id @ 1..) => check_old_priority(id, frame.fixed()?)?,
            (frame::PRIORITY_UPDATE, 0) if self.role == Role::Server => {
                let (id, value) =
                    (frame.payload.split_first_chunk()).ok_or(ErrorCode::FRAME_SIZE_ERROR)?;
                if let Some(stream) = self.stream(u31(*id)) {
                    stream.priority = Priority::parse(value);
                }
            }
            (
                frame::SETTINGS
                | frame::PING
                | frame::GOAWAY
                | frame::PRIORITY
                | frame::PRIORITY_UPDATE
                | frame::PUSH_PROMISE
                | frame::CONTINUATION,
                _,
            ) => return Err(PROTOCOL_ERROR),
            _ => {}
        }
        Ok(None)
    }

    fn on_settings(&mut self, frame: Frame<'_>, out: &mut Vec<u8>) -> Result<(), ErrorCode> {
        let (entries, rest) = frame.payload.as_chunks::<6>();
        if !rest.is_empty() || (frame.has(frame::ACK) && !entries.is_empty()) {
            return Err(ErrorCode::FRAME_SIZE_ERROR);
        } else if frame.has(frame::ACK) {
            return matches!(self.expects, Expects::AnyFrame)
                .then_some(())
                .ok_or(PROTOCOL_ERROR);
        }
        let old_window = self.peer.initial_window;
        for &[high, low, ref value @ ..] in entries {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes(*value)) {
                (setting::HEADER_TABLE_SIZE, size) => {
                    self.owes_table_size |= (size as usize) < hpack::MAX_TABLE_SIZE
                }
                (setting::MAX_CONCURRENT_STREAMS, count) => self.peer.max_streams = count,
                (setting::INITIAL_WINDOW_SIZE, size @ ..=MAX_31_BITS) => {
                    self.peer.initial_window = size
                }
                (setting::INITIAL_WINDOW_SIZE, _) => return Err(ErrorCode::FLOW_CONTROL_ERROR),
                (setting::MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..)
                | (
                    setting::ENABLE_PUSH
                    | setting::ENABLE_CONNECT_PROTOCOL
                    | setting::NO_RFC7540_PRIORITIES,
                    2..,
                ) => return Err(PROTOCOL_ERROR),
                _ => {}
            }
        }
        for stream in &mut self.streams {
            stream.send_window += i64::from(self.peer.initial_window) - i64::from(old_window);
            if stream.send_window > MAX_31_BITS.into() {
                return Err(ErrorCode::FLOW_CONTROL_ERROR);
            }
        }
        self.expects = Expects::AnyFrame;
        frame::write(frame::SETTINGS, frame::ACK, 0, &[], out);
        Ok(())
    }

    fn on_window_update(
        &mut self,
        id: StreamId,
        increment: u32,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        let window = match id {
            0 => &mut self.send_window,
            _ => match self.find(id)? {
                Some(at) => &mut self.streams[at].send_window,
                None => return Ok(None),
            },
        };
        *window += i64::from(increment);
        let code = match increment {
            0 => PROTOCOL_ERROR,
            _ if *window > MAX_31_BITS.into() => ErrorCode::FLOW_CONTROL_ERROR,
            _ => return Ok(None),
        };
        match id {
            0 => Err(code),
            _ => self.stream_error(id, code, now, out),
        }
    }

    fn on_go_away(&mut self, frame: Frame<'_>) -> Outcome<'static> {
        let &[last_id, code, ..] = frame.payload.as_chunks().0 else {
            return Err(ErrorCode::FRAME_SIZE_ERROR);
        };
        if !matches!(self.shutdown, Shutdown::After(_)) {
            self.shutdown = Shutdown::After(self.last_id);
        }
        let (last_id, code) = (u31(last_id), ErrorCode(u32::from_be_bytes(code)));
        Ok(Some(Event::GoAway { last_id, code }))
    }

    /// An open stream's position, or `None` for a closed one. One that was never opened is an error.
    fn find(&self, id: StreamId) -> Result<Option<usize>, ErrorCode> {
        let was_opened = id % 2 == 1 && id <= self.last_id;
        was_opened.then(|| self.position(id)).ok_or(PROTOCOL_ERROR)
    }

    fn note_received(&mut self, at: usize, ends: bool) {
        let stream = &mut self.streams[at];
        stream.is_received = ends;
        self.closing_id = (ends && stream.is_sent).then_some(stream.id);
    }

    /// Section 5.4.2. A peer that makes us reset streams is charged as if it had reset them.
    #[cold]
    fn stream_error(
        &mut self,
        id: StreamId,
        code: ErrorCode,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Outcome<'static> {
        self.flood_guard.charge_reset(now)?;
        self.send_reset(id, code, out);
        Ok(Some(Event::Reset { id, code }))
    }
}

/// RFC 7540's priorities are ignored, but for its rule that a stream cannot depend on itself.
fn check_old_priority(id: StreamId, [parent @ .., _weight]: [u8; 5]) -> Result<(), ErrorCode> {
    (u31(parent) != id).then_some(()).ok_or(PROTOCOL_ERROR)
}
