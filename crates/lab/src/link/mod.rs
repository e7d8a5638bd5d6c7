//! A wide-area network between two network namespaces, with a path of its own for each connection.
//!
//! ```text
//! client -> end -> forward (emulator) -> end -> the server, or a gateway to it
//! ```
//!
//! Namespaces and devices belong to descriptors and threads of this process, so nothing is left
//! of them when it ends, however it ends.

pub mod command;
mod emulator;
mod end;
mod forward;
mod gateway;
mod netlink;
pub mod packet;
mod receive;
mod spec;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use emulator::{Direction, Emulator};
use end::End;
pub use end::{NAMESPACE_ADVICE, ServerEnd};
use forward::{Forwarder, lock};
use gateway::PortForwarder;
use receive::Meter;

use crate::results::{LinkCounters, LinkStats};
pub use spec::Spec;

/// A running link. It stops soon after its last copy is dropped.
#[derive(Clone)]
pub struct Link {
    spec: String,
    relayed: bool,
    emulator: Arc<Mutex<Emulator>>,
}

/// Whether to measure the server's receive work, which slows the link.
#[derive(Clone, Copy, PartialEq)]
pub enum Metering {
    On,
    Off,
}

impl Link {
    /// Puts the calling thread, and all that it starts, behind a link to the network that it was
    /// in. The process must have no other thread.
    pub fn to_this_machine(spec: &Spec, seed: u64, metering: Metering) -> Result<Self> {
        end::gain_capabilities()?;
        let (server, ports) = gateway::start(spec)?;
        Self::start(spec, seed, server, Some(ports), metering)
    }

    /// Puts the calling thread, and all that it starts, behind a link to a server's namespace.
    pub fn to_server(spec: &Spec, seed: u64, server: ServerEnd) -> Result<Self> {
        Self::start(spec, seed, server, None, Metering::On)
    }

    /// The running totals.
    pub fn counters(&self) -> LinkCounters {
        lock(&self.emulator).counters
    }

    /// The link's settings with these counters, as a result saves them.
    pub fn stats(&self, counters: LinkCounters) -> LinkStats {
        LinkStats {
            spec: self.spec.clone(),
            relayed: self.relayed,
            counters,
        }
    }

    fn has_packets_in_flight(&self) -> bool {
        lock(&self.emulator).next_due(Direction::BOTH).is_some()
    }

    fn start(
        spec: &Spec,
        seed: u64,
        server: ServerEnd,
        mut ports: Option<PortForwarder>,
        metering: Metering,
    ) -> Result<Self> {
        let link = Self {
            spec: spec.to_string(),
            relayed: ports.is_some(),
            emulator: Arc::new(Mutex::new(Emulator::new(spec.clone(), seed))),
        };
        let (ends, epoch) = (
            Arc::new([End::for_client(spec)?, server.end]),
            Instant::now(),
        );
        let mut meter = (metering == Metering::On).then(|| Meter::new(server.sockets));
        let threads: &[(&str, &'static [Direction])] = match thread::available_parallelism() {
            Ok(cores) if cores.get() > 1 => &[
                ("link-up", &[Direction::Up]),
                ("link-down", &[Direction::Down]),
            ],
            _ => &[("link", Direction::BOTH)],
        };
        for &(name, directions) in threads {
            let forwarder = Forwarder {
                directions,
                ends: Arc::clone(&ends),
                meter: meter.take(),
                ports: ports.take(),
                epoch,
            };
            let emulator = Arc::downgrade(&link.emulator);
            let forward = move || {
                if let Err(error) = forwarder.run(emulator) {
                    eprintln!("The link stopped: {error}");
                }
            };
            let thread = thread::Builder::new().name(name.into());
            thread.spawn(forward).context("cannot start a thread")?;
        }
        Ok(link)
    }
}
