//! One HTTP/2 connection (RFC 9113), as a server or as a client.
//!
//! [`Connection::receive`] turns input into [`Event`]s. Every method that has something to send
//! appends frames to a buffer of the caller's. The connection holds no content: it tells the caller
//! which stream is next and how much that may send, and the caller adds the bytes.

mod flood;
mod frame;
mod head;
pub mod hpack;
mod preview;
mod priority;
mod receive;
mod send;
mod window;

use std::time::Instant;

use flood::FloodGuard;
pub use frame::{ErrorCode, MAX_PAYLOAD_BYTES, PREFACE, StreamId};
use frame::{MAX_31_BITS, setting};
pub use head::{Head, is_connection_specific};
pub use priority::Priority;
pub use receive::{Event, Scratch};
use window::ReceiveWindow;
pub use window::{INITIAL_BYTES as INITIAL_WINDOW_BYTES, WindowGrowth};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    Client,
}

/// What we allow the peer.
#[derive(Clone, Copy)]
pub struct Settings {
    /// A client opens no more than this itself.
    pub max_streams: u32,
    /// Counted as HTTP/2 does: 32 bytes more for each field.
    pub max_head_bytes: u32,
    /// Content that may wait unread on all streams together.
    pub window_bytes: u32,
}

/// `T` is what the caller keeps for a stream. It is dropped when the stream closes or is reset.
pub struct Connection<T> {
    role: Role,
    settings: Settings,
    peer: PeerSettings,
    expects: Expects,
    decoder: hpack::Decoder,
    /// The open streams, in the order of their ids.
    streams: Vec<Stream<T>>,
    /// The highest id that the client has used.
    last_id: StreamId,
    /// The highest id that we have reset. The peer's frames for it may still be on their way.
    last_reset_id: StreamId,
    /// The stream that the last event closed. It stays until the caller has handled that event.
    closing_id: Option<StreamId>,
    /// The stream that last sent content, after which the next turn begins.
    last_sender_id: StreamId,
    send_window: i64,
    receive_window: ReceiveWindow,
    shutdown: Shutdown,
    /// Whether the next field block must acknowledge a smaller HPACK table.
    owes_table_size: bool,
    flood_guard: FloodGuard,
}

pub struct Stream<T> {
    pub data: T,
    id: StreamId,
    priority: Priority,
    /// Negative if the peer has lowered its initial window.
    send_window: i64,
    receive_window: ReceiveWindow,
    /// How much more content the request's Content-Length promises.
    expected_bytes: Option<u64>,
    /// Whether the peer's final head has arrived.
    has_head: bool,
    is_sent: bool,
    is_received: bool,
}

struct PeerSettings {
    max_streams: u32,
    initial_window: u32,
}

/// What the input must go on with.
enum Expects {
    Preface,
    Settings,
    AnyFrame,
    Continuation(Box<receive::PartialBlock>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shutdown {
    NotBegun,
    /// We have sent a first GOAWAY, and take new streams until the peer has seen it (section 6.8).
    Announced,
    /// No stream after this one is served.
    After(StreamId),
}

impl<T: Default> Connection<T> {
    /// Writes our preface.
    pub fn new(role: Role, settings: Settings, now: Instant, out: &mut Vec<u8>) -> Self {
        let mut payload = Vec::new();
        let own: &[(u16, u32)] = match role {
            Role::Server => &[
                (setting::MAX_CONCURRENT_STREAMS, settings.max_streams),
                (setting::ENABLE_CONNECT_PROTOCOL, 1),
                (setting::NO_RFC7540_PRIORITIES, 1),
            ],
            Role::Client => {
                out.extend_from_slice(PREFACE);
                &[(setting::ENABLE_PUSH, 0)]
            }
        };
        for (id, value) in [(setting::MAX_HEADER_LIST_SIZE, settings.max_head_bytes)]
            .iter()
            .chain(own)
        {
            payload.extend(id.to_be_bytes());
            payload.extend(value.to_be_bytes());
        }
        frame::write(frame::SETTINGS, 0, 0, &payload, out);
        let mut connection = Self {
            role,
            settings,
            peer: PeerSettings {
                // The least that section 6.5.2 recommends, until the peer says.
                max_streams: 100,
                initial_window: window::INITIAL_BYTES,
            },
            expects: match role {
                Role::Server => Expects::Preface,
                Role::Client => Expects::Settings,
            },
            decoder: hpack::Decoder::default(),
            streams: Vec::new(),
            last_id: 0,
            last_reset_id: 0,
            closing_id: None,
            last_sender_id: 0,
            send_window: window::INITIAL_BYTES.into(),
            receive_window: ReceiveWindow::INITIAL,
            shutdown: Shutdown::NotBegun,
            owes_table_size: false,
            flood_guard: FloodGuard::new(role, now),
        };
        connection.receive_window.size = settings.window_bytes;
        connection.update_window(out);
        connection
    }

    /// A client's next stream, whose head must be sent at once. `None` if the server allows none now.
    pub fn open(&mut self) -> Option<StreamId> {
        self.can_open().then(|| {
            self.last_id = (self.last_id + 1) | 1;
            self.add_stream(self.last_id).id
        })
    }

    pub fn can_open(&self) -> bool {
        let max_streams = self.peer.max_streams.min(self.settings.max_streams);
        let has_room = self.streams.len() < max_streams as usize && self.last_id < MAX_31_BITS;
        self.role == Role::Client && has_room && self.shutdown == Shutdown::NotBegun
    }

    pub fn has_peer_settings(&self) -> bool {
        !matches!(self.expects, Expects::Preface | Expects::Settings)
    }

    #[inline]
    pub fn stream(&mut self, id: StreamId) -> Option<&mut Stream<T>> {
        let at = self.position(id)?;
        Some(&mut self.streams[at])
    }

    #[inline]
    pub fn streams(&self) -> &[Stream<T>] {
        &self.streams
    }

    /// Whether a GOAWAY has been settled and no stream is left.
    #[inline]
    pub fn is_finished(&self) -> bool {
        matches!(self.shutdown, Shutdown::After(_)) && self.streams.is_empty()
    }

    /// Whether the peer has begun a preface or a head, and not finished it. `input` is what
    /// [`Self::receive`] left.
    #[inline]
    pub fn is_in_head(&self, input: &[u8]) -> bool {
        !matches!(self.expects, Expects::AnyFrame) || input.get(3) == Some(&frame::HEADERS)
    }

    /// Drops every stream without a word, because the connection is ending.
    pub fn abandon_streams(&mut self) {
        self.streams.clear();
    }

    /// Frees the room that a burst of streams has left, for a connection that may now stay idle.
    #[inline]
    pub fn shrink(&mut self) {
        const KEPT_STREAMS: usize = 4;
        if self.streams.is_empty() && self.streams.capacity() > KEPT_STREAMS {
            self.streams = Vec::new();
        }
    }

    #[inline]
    fn add_stream(&mut self, id: StreamId) -> &mut Stream<T> {
        self.streams.push(Stream {
            data: T::default(),
            id,
            priority: Priority::UNSPECIFIED,
            send_window: self.peer.initial_window.into(),
            receive_window: ReceiveWindow::INITIAL,
            expected_bytes: None,
            has_head: false,
            is_sent: false,
            is_received: false,
        });
        self.streams.last_mut().expect("it was just added")
    }

    #[inline]
    fn position(&self, id: StreamId) -> Option<usize> {
        match self.streams.last()?.id == id {
            true => Some(self.streams.len() - 1),
            false => self.streams.binary_search_by_key(&id, |it| it.id).ok(),
        }
    }

    /// Gives the connection's window what the stream held of it, and takes back what it had added.
    #[inline]
    fn remove(&mut self, id: StreamId) {
        if let Some(at) = self.position(id) {
            let window = self.streams.remove(at).receive_window;
            self.receive_window.held -= window.held;
            self.receive_window.size -= window.size - window::INITIAL_BYTES;
        }
    }
}

impl<T> Stream<T> {
    #[inline]
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// Whether we have ended our half.
    pub fn is_sent(&self) -> bool {
        self.is_sent
    }

    /// Whether the stream's own window lets it send.
    #[inline]
    pub fn has_window(&self) -> bool {
        self.send_window > 0
    }
}
