//! The flags that choose how events are learnt of and how work is ordered.

use std::num::NonZeroUsize;

use highwater_io::DriverKind;

use crate::config::{AcceptLimit, Dispatch};

#[derive(clap::Args)]
#[command(next_help_heading = "Dispatch (for experiments; the defaults need no tuning)")]
pub struct DispatchArgs {
    /// How a worker learns of events; auto takes uring where it is allowed, else epoll
    #[arg(long, value_enum, default_value = "auto")]
    driver: Driver,
    /// Worker threads [default: the CPUs that this process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    workers: Option<u16>,
    /// The most connections that a worker accepts in one turn; 0 is no limit
    #[arg(long, value_name = "N", default_value = "64")]
    accept_count: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Driver {
    Auto,
    Uring,
    Epoll,
}

impl DispatchArgs {
    pub fn into_config(self) -> Dispatch {
        let cpus = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Dispatch {
            driver: match self.driver {
                Driver::Auto => None,
                Driver::Uring => Some(DriverKind::Uring),
                Driver::Epoll => Some(DriverKind::Epoll),
            },
            workers: self
                .workers
                .and_then(|count| NonZeroUsize::new(count.into()))
                .unwrap_or_else(cpus),
            accept_limit: NonZeroUsize::new(self.accept_count)
                .map_or(AcceptLimit::Unlimited, AcceptLimit::AtMost),
        }
    }
}
