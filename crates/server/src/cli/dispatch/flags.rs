//! The dispatch flags as they were given. `None` leaves the choice to a preset or a default.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use highwater_io::{DriverKind, Eagerness, SendMethod};

use super::preset::Preset;
use crate::cli::values;
use crate::config::{AcceptLimit, Model, WorkOrder};
use crate::telemetry::tuning;

/// The words that a flag takes, each with its meaning.
pub type Words<T> = &'static [(&'static str, T)];

/// `None` is `auto`. Under its own name, clap would take it for a flag whose value is optional.
type DriverChoice = Option<DriverKind>;

pub const SWITCH: Words<bool> = &[("on", true), ("off", false)];
pub const ADMISSION: Words<bool> = &[("auto", true), ("off", false)];
pub const EAGERNESS: Words<Eagerness> = &[
    ("auto", Eagerness::Auto),
    ("on", Eagerness::On),
    ("off", Eagerness::Off),
];
pub const DRIVERS: Words<DriverChoice> = &[
    ("auto", None),
    ("uring", Some(DriverKind::Uring)),
    ("epoll", Some(DriverKind::Epoll)),
    ("epoll-level", Some(DriverKind::EpollLevel)),
    ("poll", Some(DriverKind::Poll)),
    ("select", Some(DriverKind::Select)),
    ("rtsig", Some(DriverKind::Rtsig)),
    ("hybrid", Some(DriverKind::Hybrid)),
];
pub const SEND_METHODS: Words<SendMethod> = &[
    ("auto", SendMethod::Auto),
    ("copy", SendMethod::Copy),
    ("writev", SendMethod::Writev),
    ("mmap", SendMethod::Mmap),
    ("sendfile", SendMethod::Sendfile),
    ("splice", SendMethod::Splice),
];

#[derive(clap::Args)]
#[command(next_help_heading = "Capacity")]
pub struct Capacity {
    /// Worker threads [default: the CPUs that this process may use]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    pub workers: Option<NonZeroUsize>,
    /// The most open connections, all workers together [default: what the descriptor limit allows]
    #[arg(long, value_name = "N", value_parser = count(u32::MAX))]
    pub max_conns: Option<NonZeroUsize>,
    /// The most open connections from one address [default: no limit]
    #[arg(long, value_name = "N", value_parser = count(u32::MAX))]
    pub max_conns_per_client: Option<NonZeroUsize>,
    /// Under overload, refuse the excess early so that the rest is served promptly [default: auto]
    #[arg(long, value_name = "MODE", value_parser = one_of(ADMISSION))]
    pub admission: Option<bool>,
    /// The time in the queue that admission control aims to stay under [default: 30ms]
    #[arg(long, value_name = "TIME", value_parser = tuning::target_delay)]
    pub target_delay: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Dispatch (for experiments; the defaults need no tuning)")]
pub struct Strategy {
    /// Begin from the settings of a published server; other flags override them
    #[arg(long, value_enum, value_name = "NAME")]
    pub preset: Option<Preset>,
    /// Print the dispatch settings that would be in force, and exit
    #[arg(long)]
    pub print_config: bool,
    /// Who serves a connection; --workers sizes a pool, which has 64 by default [default: event]
    #[arg(long, value_enum)]
    pub model: Option<Model>,
    /// How a worker learns of events; auto takes uring where it is allowed, else epoll
    /// [default: auto]
    #[arg(long, value_parser = one_of(DRIVERS))]
    pub driver: Option<DriverChoice>,
    /// Have a kernel thread take io_uring's submissions
    #[arg(long, value_name = "WHEN", value_parser = one_of(SWITCH))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub sqpoll: Option<bool>,
    /// The most signals that rtsig or hybrid takes in one turn [default: 1]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    pub signal_batch: Option<NonZeroUsize>,
    /// The most connections that a worker accepts in one turn; 0 is no limit [default: auto]
    #[arg(long, value_name = "N|auto")]
    pub accept_count: Option<AcceptLimit>,
    /// Accept again whenever a connection closes
    #[arg(long, value_name = "WHEN", value_parser = one_of(SWITCH))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub accept_on_close: Option<bool>,
    /// Read a connection as it is accepted; off waits for an event first [default: auto]
    #[arg(long, value_name = "WHEN", value_parser = one_of(EAGERNESS))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub eager_read: Option<Eagerness>,
    /// Write a response as soon as it is made; off waits for an event first [default: auto]
    #[arg(long, value_name = "WHEN", value_parser = one_of(EAGERNESS))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub eager_write: Option<Eagerness>,
    /// Go on reading a connection until a read would block
    #[arg(long, value_name = "WHEN", value_parser = one_of(SWITCH))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub full_read: Option<bool>,
    /// The order of work in a turn [default: ready]
    #[arg(long, value_enum)]
    pub order: Option<WorkOrder>,
    /// The length of each listen queue [default: net.core.somaxconn]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub listenq: Option<u32>,
    /// How a file's bytes reach the socket [default: auto]
    #[arg(long, value_name = "METHOD", value_parser = one_of(SEND_METHODS))]
    pub send: Option<SendMethod>,
    /// Hold a partial segment back when more is about to follow [default: on]
    #[arg(long, value_name = "WHEN", value_parser = one_of(SWITCH))]
    pub cork: Option<bool>,
    /// Turn Nagle's algorithm off [default: on]
    #[arg(long, value_name = "WHEN", value_parser = one_of(SWITCH))]
    pub nodelay: Option<bool>,
    /// Each connection's send buffer [default: sized by the kernel]
    #[arg(long, value_name = "SIZE", value_parser = values::buffer_size)]
    pub send_buffer: Option<usize>,
}

fn one_of<T: Copy + Send + Sync>(words: Words<T>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().map(|(word, _)| word)).map(move |given| {
        let found = words.iter().find(|(word, _)| *word == given);
        found.expect("one of the possible values").1
    })
}

fn count(most: u32) -> impl TypedValueParser<Value = NonZeroUsize> {
    value_parser!(u32)
        .range(1..=most.into())
        .try_map(|count| NonZeroUsize::try_from(count as usize))
}
