//! The settings that flags override: our own, or those of a published server.

use std::num::NonZeroUsize;
use std::time::Duration;

use highwater_io::{DriverKind, Eagerness, Options};

use crate::config::{AcceptLimit, Dispatch, Model, WorkOrder};

pub const TARGET_DELAY: Duration = Duration::from_millis(30);
/// The longest listen queue of the kernels that the papers ran on.
const PAPERS_LISTEN_QUEUE: u32 = 128;
const BRECHT_OSTROWSKI_CONNECTIONS: usize = 15_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Preset {
    /// One select loop that accepts one connection a turn
    Accept1,
    /// The same, with up to 25 a turn
    Accept25,
    /// The same, with no limit
    AcceptInf,
    /// accept-inf with --eager-read and --eager-write
    Eager,
    /// eager with --full-read
    EagerFull,
    /// eager with --accept-on-close
    EagerClose,
    /// eager with both: Chandra and Mosberger's server
    Cm,
    /// A thread for each connection
    KnotA,
    /// A pool of threads that each accept one connection at a time
    KnotC,
}

pub fn defaults() -> Dispatch {
    let io = Options::default();
    Dispatch {
        model: Model::Event,
        driver: None,
        sqpoll: io.sqpoll,
        signal_batch: io.signal_batch,
        workers: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
        accept_limit: AcceptLimit::Auto,
        accept_on_close: false,
        eager_read: io.eager_read,
        eager_write: io.eager_write,
        full_read: io.full_read,
        order: WorkOrder::Ready,
        max_connections: None,
        max_connections_per_client: None,
        listen_queue: None,
        send: io.send,
        cork: io.cork,
        nodelay: true,
        send_buffer: None,
        admission: Some(TARGET_DELAY),
    }
}

impl Preset {
    pub fn settings(self) -> Dispatch {
        let published = Dispatch {
            listen_queue: Some(PAPERS_LISTEN_QUEUE),
            admission: None,
            ..defaults()
        };
        let accepting = |count| Dispatch {
            driver: Some(DriverKind::Select),
            workers: NonZeroUsize::MIN,
            accept_limit: NonZeroUsize::new(count)
                .map_or(AcceptLimit::Unlimited, AcceptLimit::AtMost),
            eager_read: Eagerness::Off,
            eager_write: Eagerness::Off,
            max_connections: NonZeroUsize::new(BRECHT_OSTROWSKI_CONNECTIONS),
            ..published
        };
        let eager = Dispatch {
            eager_read: Eagerness::On,
            eager_write: Eagerness::On,
            full_read: matches!(self, Self::EagerFull | Self::Cm),
            accept_on_close: matches!(self, Self::EagerClose | Self::Cm),
            ..accepting(0)
        };
        let knot = |model| Dispatch { model, ..published };
        match self {
            Self::Accept1 => accepting(1),
            Self::Accept25 => accepting(25),
            Self::AcceptInf => accepting(0),
            Self::Eager | Self::EagerFull | Self::EagerClose | Self::Cm => eager,
            Self::KnotA => knot(Model::ThreadPerConn),
            Self::KnotC => knot(Model::ThreadPool),
        }
    }

    pub fn caches(self) -> bool {
        matches!(self, Self::KnotA | Self::KnotC)
    }
}
