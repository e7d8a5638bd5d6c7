//! The choices that a loop is made with.

use std::fmt;
use std::num::NonZeroUsize;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub driver: DriverKind,
    /// The most bytes that one receive takes.
    pub receive_size: usize,
    /// On io_uring, a kernel thread takes the submissions.
    pub sqpoll: bool,
    /// The most signals that one turn takes, on the drivers that use them.
    pub signal_batch: NonZeroUsize,
    /// Other loops watch the same TCP listeners. That is always assumed of a Unix one.
    pub shared_listeners: bool,
    /// For the first receive of an accepted socket.
    pub eager_read: Eagerness,
    /// For the beginning of each send.
    pub eager_write: Eagerness,
    /// Reads until `EAGAIN`, although a short read already shows that the socket is drained.
    pub full_read: bool,
    pub send: SendMethod,
    /// Sets `MSG_MORE` on a write that another is known to follow.
    pub cork: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            driver: DriverKind::Uring,
            receive_size: 4096,
            sqpoll: false,
            signal_batch: NonZeroUsize::MIN,
            shared_listeners: false,
            eager_read: Eagerness::Auto,
            eager_write: Eagerness::Auto,
            full_read: false,
            send: SendMethod::Auto,
            cork: true,
        }
    }
}

/// How a loop learns of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverKind {
    Uring,
    /// Edge-triggered.
    Epoll,
    EpollLevel,
    Poll,
    Select,
    /// Real-time signals.
    Rtsig,
    /// Signals under light load, and polling under heavy load.
    Hybrid,
}

impl DriverKind {
    pub fn uses_signals(self) -> bool {
        matches!(self, Self::Rtsig | Self::Hybrid)
    }
}

impl fmt::Display for DriverKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uring => "uring",
            Self::Epoll => "epoll",
            Self::EpollLevel => "epoll-level",
            Self::Poll => "poll",
            Self::Select => "select",
            Self::Rtsig => "rtsig",
            Self::Hybrid => "hybrid",
        })
    }
}

/// Whether an operation tries first or waits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eagerness {
    /// Joins the turn's batch where the driver has one, and otherwise tries first.
    Auto,
    /// Makes its system call at once.
    On,
    /// Waits for the driver to say that the socket is ready.
    Off,
}

/// How a file's bytes reach a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMethod {
    /// The caller keeps small files in memory, and the rest go by `sendfile`.
    Auto,
    /// Read into a buffer, which is written by itself.
    Copy,
    /// Read into a buffer, which is written in one call with the bytes before it.
    Writev,
    /// Mapped, and written in one call with the bytes before it.
    Mmap,
    Sendfile,
    /// Spliced into a pipe, and from there into the socket.
    Splice,
}
