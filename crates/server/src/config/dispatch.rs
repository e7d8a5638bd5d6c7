//! The event driver, the order of work, and the concurrency model.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use highwater_io::{DriverKind, Eagerness, Options, SendMethod};

#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    pub model: Model,
    /// `None` takes io_uring where it is allowed, and epoll elsewhere.
    pub driver: Option<DriverKind>,
    pub sqpoll: bool,
    pub signal_batch: NonZeroUsize,
    /// Loops, or the size of a pool. 1 in a model that starts something for each connection.
    pub workers: NonZeroUsize,
    pub accept_limit: AcceptLimit,
    pub accept_on_close: bool,
    pub eager_read: Eagerness,
    pub eager_write: Eagerness,
    pub full_read: bool,
    pub order: WorkOrder,
    /// For all workers together. The descriptor limit applies as well.
    pub max_connections: Option<NonZeroUsize>,
    pub max_connections_per_client: Option<NonZeroUsize>,
    /// For each listening socket. `None` is as long as the kernel allows.
    pub listen_queue: Option<u32>,
    pub send: SendMethod,
    pub cork: bool,
    pub nodelay: bool,
    /// `None` lets the kernel size it.
    pub send_buffer: Option<usize>,
    /// The queue delay that admission control aims for. `None` admits everyone.
    pub admission: Option<Duration>,
}

impl Dispatch {
    pub fn io_options(&self) -> Options {
        let defaults = Options::default();
        Options {
            driver: self.driver.unwrap_or(defaults.driver),
            sqpoll: self.sqpoll,
            signal_batch: self.signal_batch,
            shared_listeners: self.model != Model::Event,
            eager_read: self.eager_read,
            eager_write: self.eager_write,
            full_read: self.full_read,
            send: self.send,
            cork: self.cork,
            ..defaults
        }
    }

    /// Whether a connection is first served inside the accept phase.
    pub fn reads_at_accept(&self) -> bool {
        self.eager_read == Eagerness::On
    }

    /// Whether a small file may be held as bytes. The other methods begin from a descriptor.
    pub fn keeps_files_in_memory(&self) -> bool {
        matches!(self.send, SendMethod::Auto | SendMethod::Writev)
    }

    /// Whether a small body may be copied behind its head.
    pub fn copies_small_bodies(&self) -> bool {
        self.send == SendMethod::Auto
    }
}

/// How many connections a listener may give in one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptLimit {
    /// Follows the load.
    Auto,
    AtMost(NonZeroUsize),
    /// Accept until the queue is found empty.
    Unlimited,
}

impl AcceptLimit {
    /// 0 is no limit.
    #[inline]
    pub fn fixed(count: usize) -> Self {
        NonZeroUsize::new(count).map_or(Self::Unlimited, Self::AtMost)
    }
}

impl FromStr for AcceptLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse::<u32>() {
            Ok(count) if count != u32::MAX => Ok(Self::fixed(count as usize)),
            _ if text == "auto" => Ok(Self::Auto),
            _ => Err("give a number, 0 for no limit, or auto"),
        }
    }
}

impl fmt::Display for AcceptLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Unlimited => f.write_str("0"),
            Self::AtMost(count) => count.fmt(f),
        }
    }
}

/// Which of the ready connections is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum WorkOrder {
    /// As the driver reported them
    Ready,
    /// The oldest connection first
    Fifo,
    /// The newest connection first
    Lifo,
    /// The shortest remaining response first, with ageing
    Srpt,
}

/// Who runs a loop, and how many connections each loop holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Model {
    /// Each worker serves many connections at once
    Event,
    /// Each thread of a pool accepts, and serves what it took to the end
    ThreadPool,
    /// One acceptor, and a new thread for each connection
    ThreadPerConn,
    /// Each process of a pool serves one connection at a time
    Prefork,
    /// One acceptor, and a new process for each connection
    Fork,
    /// One connection, on standard input
    Inetd,
}
