//! A connection's streams and the frames that wait to be sent. The connection's task and the tasks
//! of its streams share them.

use std::cell::{Cell, RefCell, RefMut};
use std::mem::{replace, take};
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use highwater_http::Status;
use highwater_http::h2::{
    Connection, ErrorCode, Event, MAX_PAYLOAD_BYTES, Role, Scratch, Settings, StreamId,
};
use highwater_io::task::{self, TaskId};
use highwater_io::{Outgoing, SentFile, now};

use super::descriptors::{Descriptors, Grant};
use super::upload::{Upload, WINDOW_BYTES};
use super::{batch_size, response_head};
use crate::message::{Body, Response};
use crate::proto::Context;

const MAX_STREAMS: u32 = 100;
/// Less content than this costs less to copy into a batch than to share.
const COPIED_BYTES: usize = 1024;
/// One read of a file. The allocator would map a larger buffer afresh each time.
const MAX_READ_BYTES: u64 = 112 << 10;

pub struct Streams {
    pub context: Rc<Context>,
    connection_task: TaskId,
    state: RefCell<State>,
}

pub struct State {
    pub connection: Connection<Slot>,
    pub descriptors: Descriptors,
    output: Option<Outgoing>,
    /// The size of the last batch, up to which content is added to the output without queueing.
    batch_bytes: u64,
    /// Whether any slot may hold content.
    has_queue: bool,
    /// Content that has moved, in either direction.
    pub moved_bytes: u64,
    /// What the connection's window has been widened by, for bodies that nobody reads yet.
    pub window_growth_bytes: u32,
}

/// What the connection keeps for an open stream.
#[derive(Default)]
pub struct Slot {
    /// Bytes or a resident range of a file, which wait for a window or for their turn.
    pub content: Option<Body>,
    ends: bool,
    /// When the stream last sent anything.
    pub last_sent: Option<Instant>,
    pub channel: Option<Rc<Channel>>,
    pub grant: Option<Grant>,
}

/// What a stream's task shares with the connection. It outlives the stream.
#[derive(Default)]
pub struct Channel {
    /// The task, while it waits for the connection.
    pub task: Cell<Option<TaskId>>,
    pub is_closed: Cell<bool>,
    /// Whether flow control or the memory limit holds the task back.
    pub is_held: Cell<bool>,
    pub sent_bytes: Cell<u64>,
    pub upload: RefCell<Upload>,
}

impl Streams {
    pub fn new(context: &Rc<Context>) -> Self {
        let settings = Settings {
            max_streams: MAX_STREAMS,
            max_head_bytes: (context.limits.get().head_bytes.try_into()).unwrap_or(u32::MAX),
            window_bytes: WINDOW_BYTES,
        };
        let mut output = Outgoing::new();
        Self {
            context: Rc::clone(context),
            connection_task: task::current(),
            state: RefCell::new(State {
                connection: Connection::new(Role::Server, settings, now(), output.bytes()),
                descriptors: Descriptors::default(),
                output: Some(output),
                batch_bytes: batch_size::INITIAL_BYTES,
                has_queue: false,
                moved_bytes: 0,
                window_growth_bytes: 0,
            }),
        }
    }

    #[inline]
    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// A stream's task calls this when it has added output, or changed what it waits for.
    pub fn wake_connection(&self) {
        self.connection_task.wake();
    }

    /// Calls a method of the connection that may write frames.
    #[inline]
    pub fn write<T>(&self, call: impl FnOnce(&mut Connection<Slot>, &mut Vec<u8>) -> T) -> T {
        let state = &mut *self.state();
        call(
            &mut state.connection,
            state.output.get_or_insert_default().bytes(),
        )
    }

    #[inline]
    pub fn receive<'a>(
        &self,
        input: &mut &'a [u8],
        scratch: &mut Scratch,
    ) -> Result<Option<Event<'a>>, ErrorCode> {
        self.write(|connection, out| connection.receive(input, scratch, now(), out))
    }

    /// Sends a response whose body is bytes or a resident range of a file.
    #[inline]
    pub fn respond(&self, id: StreamId, response: Response, has_content: bool) {
        let len = response.body.len();
        let has_content = has_content && len > 0;
        self.send_head(
            id,
            response.status,
            &response.fields,
            Some(len),
            !has_content,
        );
        if has_content {
            self.send_content(id, response.body, true);
        }
    }

    #[inline]
    pub fn send_head(
        &self,
        id: StreamId,
        status: Status,
        lines: &[u8],
        len: Option<u64>,
        ends: bool,
    ) {
        let encode = |out: &mut _| response_head::encode(status, lines, len, &self.context, out);
        self.write(|connection, out| {
            connection.send_head(id, ends, out, encode);
            if let Some(stream) = connection.stream(id) {
                stream.data.last_sent = Some(now());
            }
        });
    }

    /// Adds content to the output if nothing is ahead of it, and otherwise queues it.
    #[inline]
    pub fn send_content(&self, id: StreamId, content: Body, ends: bool) {
        let state = &mut *self.state();
        let (len, capacity) = (content.len(), state.connection.capacity(id) as u64);
        let is_next =
            !state.has_queue && len <= capacity && state.output_len() + len <= state.batch_bytes;
        let Some(stream) = state.connection.stream(id) else {
            return;
        };
        match content {
            Body::Bytes(bytes) | Body::Refusal(bytes) if is_next || len == 0 => {
                state.write_data(id, bytes, ends)
            }
            content => {
                let slot = &mut stream.data;
                (slot.content, slot.ends, slot.last_sent) = (Some(content), ends, Some(now()));
                state.has_queue = true;
            }
        }
    }

    pub fn reset(&self, id: StreamId, code: ErrorCode) {
        self.write(|connection, out| connection.reset(id, code, out));
    }

    pub fn go_away(&self) {
        self.write(Connection::go_away);
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.state().connection.is_finished()
    }

    /// Whether so many frames are unsent that the client's next ones must wait.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.state().output_len() > batch_size::MAX_BYTES
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        let state = &mut *self.state();
        state.output.take_if(|output| output.is_empty());
        state.output.is_some() || state.next_sender().is_some()
    }

    /// How many streams have content that waits to be sent.
    #[inline]
    pub fn queued_streams(&self) -> usize {
        let state = self.state();
        let streams = if state.has_queue {
            state.connection.streams()
        } else {
            &[]
        };
        streams
            .iter()
            .filter(|it| it.data.content.is_some())
            .count()
    }

    /// The frames to send, with queued content up to about `bytes`, and whether content is left.
    #[inline]
    pub fn take_batch(&self, bytes: u64) -> (Outgoing, bool) {
        let state = &mut *self.state();
        state.batch_bytes = bytes;
        let mut is_full = false;
        while let Some(id) = state.next_sender() {
            let room = bytes.saturating_sub(state.output_len());
            is_full = room == 0;
            if is_full {
                break;
            }
            state.dequeue(id, room.next_multiple_of(MAX_PAYLOAD_BYTES as u64));
        }
        state.connection.shrink();
        self.restore_window(state);
        if state.connection.is_finished() {
            self.wake_connection();
        }
        (state.output.take().unwrap_or_default(), is_full)
    }

    /// Ends every stream, and returns the last frames: with a GOAWAY, if there is a `code`.
    pub fn close(&self, code: Option<ErrorCode>) -> Outgoing {
        self.write(|connection, out| {
            code.into_iter()
                .for_each(|code| connection.close(code, out));
            connection.abandon_streams();
        });
        self.restore_window(&mut self.state());
        self.state().output.take().unwrap_or_default()
    }
}

impl State {
    /// The content in memory that waits in the slots.
    pub fn queued_bytes(&self) -> u64 {
        let queued = self
            .connection
            .streams()
            .iter()
            .filter_map(|it| it.data.content.as_ref());
        queued
            .filter(|it| !matches!(it, Body::File(..)))
            .map(Body::len)
            .sum()
    }

    #[inline]
    fn output_len(&self) -> u64 {
        self.output.as_ref().map_or(0, Outgoing::len)
    }

    #[inline]
    fn next_sender(&mut self) -> Option<StreamId> {
        if !self.has_queue {
            return None;
        }
        let has_content = |slot: &Slot| slot.content.is_some();
        let next = self.connection.next_sender(has_content);
        self.has_queue = next.is_some()
            || self
                .connection
                .streams()
                .iter()
                .any(|it| has_content(&it.data));
        next
    }

    /// Moves up to `room` bytes of a stream's queued content to the output.
    fn dequeue(&mut self, id: StreamId, room: u64) {
        let room = room.min(self.connection.capacity(id) as u64);
        let slot = &mut self.connection.stream(id).expect("it was just chosen").data;
        let piece = match &mut slot.content {
            Some(Body::Bytes(bytes) | Body::Refusal(bytes)) => {
                Some(bytes.split_to(bytes.len().min(room as usize)))
            }
            Some(Body::File(file, range)) => {
                let end = range.end.min(range.start + room.min(MAX_READ_BYTES));
                (file.read(range.start..end))
                    .inspect(|piece| range.start += piece.len() as u64)
                    .filter(|_| !range.is_empty() || file.is_intact())
            }
            _ => None,
        };
        let Some(piece) = piece else {
            let out = self.output.get_or_insert_default().bytes();
            return self.connection.reset(id, ErrorCode::INTERNAL_ERROR, out);
        };
        let is_emptied = slot.content.take_if(|rest| rest.len() == 0).is_some();
        if let Some(channel) = slot.channel.as_ref().filter(|_| is_emptied) {
            channel.wake();
        }
        let ends = is_emptied && take(&mut slot.ends);
        self.write_data(id, piece, ends);
    }

    #[inline]
    fn write_data(&mut self, id: StreamId, mut bytes: Bytes, ends: bool) {
        self.moved_bytes += bytes.len() as u64;
        let slot = &mut self.connection.stream(id).expect("the stream is open").data;
        slot.last_sent = Some(now());
        if let Some(channel) = &slot.channel {
            channel.sent_bytes.update(|sent| sent + bytes.len() as u64);
        }
        let output = self.output.get_or_insert_default();
        while bytes.len() > MAX_PAYLOAD_BYTES {
            output.bytes().extend_from_slice(&self.connection.send_data(
                id,
                MAX_PAYLOAD_BYTES,
                false,
            ));
            let rest = bytes.split_off(MAX_PAYLOAD_BYTES);
            output.push_shared(replace(&mut bytes, rest));
        }
        output
            .bytes()
            .extend_from_slice(&self.connection.send_data(id, bytes.len(), ends));
        match bytes.len() {
            ..COPIED_BYTES => output.bytes().extend_from_slice(&bytes),
            _ => output.push_shared(bytes),
        }
    }
}

impl Channel {
    pub fn wake(&self) {
        self.task.get().into_iter().for_each(TaskId::wake);
    }
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        if let Some(channel) = &self.channel {
            channel.is_closed.set(true);
            channel.wake();
            channel.upload.borrow_mut().wake_reader();
        }
    }
}
